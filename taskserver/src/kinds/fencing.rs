//! Raising an attempt's fence through an outage, for the kinds that keep commit records.

use std::time::Instant;

use rowcall_chunk::START_OVER;
use rowcall_common::limits::outage_limit;
use rowcall_common::retry::Backoff;
use rowcall_common::task::{Effect, Outcome};
use rowcall_common::text::quoted;
use rowcall_datasource::{Classify, CommitKey, DataSource, Error, Fencing, Session};
use tokio::time::sleep;

use crate::attempt::{Attempt, AttemptResult};

/// Why a fence could not be raised.
pub(crate) enum RaiseError {
    /// The attempt was ended first.
    Ended,
    Failed(Error),
}

/// Why a commit record no longer says what its task has committed.
pub(crate) enum RecordLoss {
    Missing,
    Damaged(String),
    /// It shows this many commits, which is fewer than the task is known to have made.
    Behind(u64),
}

impl RecordLoss {
    /// Fails the attempt. Later ones fail too, until the record is back or the task is new work.
    pub fn ending(self, source: &DataSource, attempt: &Attempt) -> AttemptResult {
        // The commit that was under way when the record was lost may have been the first.
        attempt.note_commits(1);
        let cause = match self {
            Self::Missing => "is missing".to_owned(),
            Self::Damaged(cause) => format!("is damaged ({cause})"),
            Self::Behind(shown) => {
                format!("is behind (it shows {shown} of {} commits)", attempt.commits())
            }
        };
        let message = format!(
            "the task's commit record in the table bt_marks of the source {} {cause}, so going on \
             could do its work twice. To run it anew, {START_OVER}",
            quoted(source.name())
        );
        AttemptResult::failed(Effect::Possible, message)
    }
}

/// Raises the fence and reads the commit record. It waits for a source that is away or read-only.
///
/// If the attempt's own SQL may be running or in doubt, this goes on for a lease after the attempt
/// is ended, because raising the fence is what cancels that SQL.
pub(crate) async fn raise(
    session: &mut Session,
    key: &CommitKey,
    attempt: &Attempt,
    has_worked: bool,
) -> Result<Fencing, RaiseError> {
    let may_pass = Error::is_transient_for_writes;
    raise_despite(may_pass, session, key, attempt, has_worked, has_worked).await
}

/// The same, but it waits only after the errors for which `may_pass` holds. A first try has
/// worked although it has no fence, and so may have left no record.
pub(crate) async fn raise_despite(
    may_pass: fn(&Error) -> bool,
    session: &mut Session,
    key: &CommitKey,
    attempt: &Attempt,
    has_worked: bool,
    had_fence: bool,
) -> Result<Fencing, RaiseError> {
    let lease = attempt.membership.server.lease;
    let give_up = async {
        attempt.end.cancelled().await;
        if has_worked {
            sleep(lease).await;
        }
    };
    let had_record = had_fence || attempt.commits() > 0;
    let persist = async {
        let limit = outage_limit(lease);
        let mut backoff = Backoff::up_to(lease / 10);
        let (mut since, mut is_waiting) = (Instant::now(), false);
        loop {
            let error = match session.raise_fence(key, attempt.task.spec.attempt, had_record).await
            {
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
            } else if since.elapsed() > limit {
                return Err(error);
            }
            sleep(backoff.pause()).await;
        }
    };
    tokio::select! {
        biased;
        () = give_up => Err(RaiseError::Ended),
        fencing = persist => fencing.map_err(RaiseError::Failed),
    }
}

/// The ending of an attempt that finds a later one's fence.
pub(crate) fn superseded() -> AttemptResult {
    AttemptResult::new(Outcome::Lost, Effect::Unsettled)
        .with_message("a later attempt has taken the task over")
}
