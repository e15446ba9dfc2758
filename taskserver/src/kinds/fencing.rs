//! Raising an attempt's fence through an outage, for the kinds that keep marks.

use std::time::{Duration, Instant};

use rowcall_store::Error;
use rowcall_store::source::{Fencing, MarkKey, Session};
use tokio::time::sleep;

use crate::attempt::Attempt;
use crate::backoff::Backoff;

/// How long a source may be out of reach: enough for a restart or a failover.
const PATIENCE_LEASES: u32 = 6;
const LEAST_PATIENCE: Duration = Duration::from_secs(10);

/// Why a mark could not be read.
pub(crate) enum Unread {
    /// The attempt was ended first.
    Ended,
    Failed(Error),
}

/// Raises the fence and reads the mark.
///
/// If the attempt's own SQL may be running or in doubt, this goes on for a lease after the attempt
/// is ended: it is what cancels that SQL.
pub(crate) async fn raise(
    session: &mut Session,
    key: &MarkKey,
    attempt: &Attempt,
    has_worked: bool,
) -> Result<Fencing, Unread> {
    let lease = attempt.membership.server.lease;
    let give_up = async {
        attempt.end.cancelled().await;
        if has_worked {
            sleep(lease).await;
        }
    };
    let persist = async {
        let patience = (lease * PATIENCE_LEASES).max(LEAST_PATIENCE);
        let mut backoff = Backoff::up_to(lease / 10);
        let mut since = Instant::now();
        loop {
            let error = match session.raise_fence(key, attempt.task.turn.attempt).await {
                Err(error) if error.is_transient() => error,
                fencing => return fencing,
            };
            // While Rowcall's own database is away too, giving up would help nobody.
            if !attempt.membership.is_confirmed() {
                since = Instant::now();
            } else if since.elapsed() > patience {
                return Err(error);
            }
            sleep(backoff.pause()).await;
        }
    };
    tokio::select! {
        biased;
        () = give_up => Err(Unread::Ended),
        fencing = persist => fencing.map_err(Unread::Failed),
    }
}
