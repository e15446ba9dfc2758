//! Raising an attempt's fence through an outage, for the kinds that keep marks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rowcall_chunk::START_OVER;
use rowcall_common::task::{Effect, Outcome};
use rowcall_common::text::quoted;
use rowcall_store::source::{Fence, Fencing, MarkKey, Presence, Session, Source};
use rowcall_store::{Dialect, Error};
use tokio::time::{sleep, timeout};

use crate::attempt::{Attempt, Ending};
use crate::backoff::Backoff;

/// How long a source may be out of reach: enough for a restart or a failover.
const PATIENCE_LEASES: u32 = 6;
const LEAST_PATIENCE: Duration = Duration::from_secs(10);

/// A statement that has been silent for this many leases is looked for on the server.
const SILENT_LEASES: u32 = 3;

/// A server counts as gone once this many connections in a row have led to other servers. That
/// happens after a failover, and next to never behind a balancer that still uses it.
const MISSES: usize = 64;

/// Why a mark could not be read.
pub(crate) enum Unread {
    /// The attempt was ended first.
    Ended,
    Failed(Error),
}

/// Why a mark no longer says what its task has committed.
pub(crate) enum MarkLoss {
    Missing,
    Damaged(String),
    /// It shows this many commits, which is fewer than the task is known to have made.
    Behind(u64),
}

impl MarkLoss {
    /// Fails the attempt, and with it every later one until the task is new work or its mark is back.
    pub fn ending(self, source: &Source, attempt: &Attempt) -> Ending {
        // The commit that was under way when the mark was lost may have been the first.
        attempt.note_commits(1);
        let cause = match self {
            Self::Missing => "is missing".to_owned(),
            Self::Damaged(cause) => format!("is damaged ({cause})"),
            Self::Behind(shown) => {
                format!("is behind (it shows {shown} of {} commits)", attempt.commits())
            }
        };
        let message = format!(
            "the task's mark in the table bt_marks of the source {} {cause}, so going on could do \
             its work twice. To run it anew, {START_OVER}",
            quoted(source.name())
        );
        Ending::failed(Effect::Possible, message)
    }
}

/// Raises the fence and reads the mark. It waits for a source that is away or read-only.
///
/// If the attempt's own SQL may be running or in doubt, this goes on for a lease after the attempt
/// is ended: it is what cancels that SQL.
pub(crate) async fn raise(
    session: &mut Session,
    key: &MarkKey,
    attempt: &Attempt,
    has_worked: bool,
) -> Result<Fencing, Unread> {
    raise_through(Error::is_transient_for_writes, session, key, attempt, has_worked).await
}

/// The same, but it waits only after the errors for which `may_pass` holds.
pub(crate) async fn raise_through(
    may_pass: fn(&Error) -> bool,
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
    let had_mark = has_worked || attempt.commits() > 0;
    let persist = async {
        let patience = (lease * PATIENCE_LEASES).max(LEAST_PATIENCE);
        let mut backoff = Backoff::up_to(lease / 10);
        let (mut since, mut is_waiting) = (Instant::now(), false);
        loop {
            let error = match session.raise_fence(key, attempt.task.turn.attempt, had_mark).await {
                Err(error) if may_pass(&error) => error,
                fencing => {
                    session.park();
                    return fencing;
                }
            };
            session.abandon_work();
            if error.is_read_only() && !std::mem::replace(&mut is_waiting, true) {
                attempt.print(&format!("waiting for the source to accept writes: {error}\n"));
            }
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

/// Returns once the work's own server has twice shown nobody at work under the fence, or is gone.
/// The driver would wait for ever on a connection whose other end vanished without a word.
pub(crate) async fn desertion(source: &Arc<Source>, fence: &Fence, attempt: &Attempt) -> Error {
    let period = attempt.membership.server.lease * SILENT_LEASES;
    let (mut absences, mut misses) = (0, 0);
    while absences < 2 && misses < MISSES {
        sleep(period).await;
        match Box::pin(source.look_for(fence)).await {
            Presence::Working => (absences, misses) = (0, 0),
            Presence::Gone => absences += 1,
            // A balancer that counts connections sends a single one away from the busy server.
            Presence::Unreached(0 | 1) => {}
            Presence::Unreached(connections) => misses += connections,
        }
    }
    Error::Silent(period)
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
