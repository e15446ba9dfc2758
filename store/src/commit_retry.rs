//! Finding out whether a commit that was not confirmed has happened.

use std::time::Duration;

use crate::{Error, Result};

/// Repeats a request whose commit was not confirmed, in order to learn whether it is stored. The
/// request must be harmless to repeat.
#[derive(Default)]
pub struct CommitRetry {
    /// Why the commit is in doubt, and how often the request has been repeated.
    open: Option<(Box<Error>, u32)>,
}

impl CommitRetry {
    /// A person is waiting, so the retries outlast a lost connection but not an outage.
    const REPEATS: u32 = 4;
    const PAUSE: Duration = Duration::from_millis(200);

    /// Whether an earlier try may have stored the request.
    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// Pauses and returns `Ok` if the request should be repeated after this error. Once a commit is
    /// in doubt, the only error that it returns is [`Error::InDoubt`].
    pub async fn repeat_after(&mut self, error: Error) -> Result<()> {
        let is_timeout = matches!(error, Error::Timeout(_));
        let (cause, repeats) = match (self.open.take(), error) {
            (Some(open), _) => open,
            (None, Error::InDoubt(cause)) => (cause, 0),
            (None, error) => return Err(error),
        };
        if is_timeout || repeats == Self::REPEATS {
            return Err(Error::InDoubt(cause));
        }
        tokio::time::sleep(Self::PAUSE * repeats).await;
        self.open = Some((cause, repeats + 1));
        Ok(())
    }
}
