//! Finding the time zone and date style that the server gives a session by itself.
//!
//! sqlx always names its own in the startup message. Those then count as the session's defaults,
//! and only a superuser may read the server's files. So a short connection goes through a tunnel
//! that takes the two out of that message.

use std::io;
use std::time::{Duration, Instant};

use rowcall_common::lock;
use sqlx::{ConnectOptions, Connection, Executor, Row};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Host;

/// Connections that are made within this time share one answer.
const KEPT_FOR: Duration = Duration::from_secs(10);

/// The settings that psql would have, where the driver sets others.
#[derive(Clone, Debug)]
pub struct ServerDefaults {
    pub time_zone: String,
    pub date_style: String,
}

impl Host {
    pub(super) async fn defaults(&self) -> sqlx::Result<ServerDefaults> {
        let recent = lock(&self.defaults).clone().filter(|(at, _)| at.elapsed() < KEPT_FOR);
        if let Some((_, defaults)) = recent {
            return Ok(defaults);
        }
        let defaults = self.ask_for_defaults().await?;
        *lock(&self.defaults) = Some((Instant::now(), defaults.clone()));
        Ok(defaults)
    }

    async fn ask_for_defaults(&self) -> sqlx::Result<ServerDefaults> {
        let (mut server, socket, options) = self.open_tunnel().await?;
        let relay = async {
            let mut driver = socket.accept().await?;
            let mut startup = vec![0; (driver.read_u32().await? as usize).saturating_sub(4)];
            driver.read_exact(&mut startup).await?;
            server.write_all(&without_driver_settings(&startup)?).await?;
            server.flush().await?;
            // This lasts until the server has closed its end, and so has room for the next
            // connection. The driver reports any error.
            let _ = tokio::io::copy_bidirectional(&mut driver, &mut server).await;
            Ok::<_, sqlx::Error>(())
        };
        let ask = async {
            let mut connection = options.connect().await?;
            let sql = "SELECT current_setting('TimeZone'), current_setting('DateStyle')";
            let row = connection.fetch_one(sqlx::raw_sql(sql)).await?;
            connection.close().await?;
            Ok(ServerDefaults { time_zone: row.try_get(0)?, date_style: row.try_get(1)? })
        };
        Ok(tokio::try_join!(relay, ask)?.1)
    }
}

/// The whole startup message, given its body: the protocol's version, and then names and values
/// that each end in NUL.
fn without_driver_settings(body: &[u8]) -> io::Result<Vec<u8>> {
    let (version, pairs) = body.split_at_checked(4).ok_or(io::ErrorKind::InvalidData)?;
    let texts: Vec<_> = pairs.split_inclusive(|byte| *byte == 0).collect();
    let kept = texts.chunks(2).filter(|pair| !matches!(pair[0], b"TimeZone\0" | b"DateStyle\0"));
    let pairs: Vec<u8> = kept.flat_map(|pair| pair.concat()).collect();
    Ok([&(pairs.len() as u32 + 8).to_be_bytes()[..], version, &pairs].concat())
}
