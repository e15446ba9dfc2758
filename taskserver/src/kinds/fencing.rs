//! Raising an attempt's fence through an outage, for the kinds that keep marks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rowcall_common::task::{Effect, Outcome};
use rowcall_store::source::{Fence, Fencing, MarkKey, Session, Source};
use rowcall_store::{Dialect, Error};
use tokio::time::{sleep, timeout};

use crate::attempt::{Attempt, Ending};
use crate::backoff::Backoff;

/// How long a source may be out of reach: enough for a restart or a failover.
const PATIENCE_LEASES: u32 = 6;
const LEAST_PATIENCE: Duration = Duration::from_secs(10);

/// A statement that has been silent for this many leases is looked for on the server.
const SILENT_LEASES: u32 = 3;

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

/// The ending of an attempt that finds a later one's fence.
pub(crate) fn superseded() -> Ending {
    Ending::new(Outcome::Lost, Effect::Unsettled).saying("a later attempt has taken the task over")
}

/// Returns once the server has twice shown nobody at work under the fence. The driver would wait
/// for ever on a connection whose other end vanished without a word.
pub(crate) async fn desertion(source: &Arc<Source>, fence: &Fence, attempt: &Attempt) -> Error {
    let period = attempt.membership.server.lease * SILENT_LEASES;
    let mut was_deserted = false;
    loop {
        sleep(period).await;
        let Some(mut session) = source.spare_session() else { continue };
        let is_deserted = session.is_deserted(fence).await.unwrap_or(false);
        if std::mem::replace(&mut was_deserted, is_deserted) && is_deserted {
            return Error::Silent(period);
        }
    }
}

/// Ends a query on the server. If that fails, it only runs on unheard.
pub(crate) async fn cancel_query(
    source: &Source,
    session: &mut Session,
    fence: &Fence,
    attempt: &Attempt,
) {
    if source.database().dialect() != Dialect::Sqlite {
        let _ = timeout(attempt.membership.server.lease, session.end_holder(fence)).await;
    }
}
