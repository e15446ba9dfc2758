//! Waiting between tries.

use std::time::{Duration, Instant};

use crate::{Error, Result};

const SHORTEST: Duration = Duration::from_millis(2);

/// A lasting outage is logged again after this long.
const REMINDER: Duration = Duration::from_secs(60);

/// Pauses that double up to a limit.
pub struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    pub fn up_to(longest: Duration) -> Self {
        Self { next: SHORTEST, longest }
    }

    pub fn reset(&mut self) {
        self.next = SHORTEST;
    }

    /// The next pause, with jitter, so that those who collided do not collide again.
    pub fn pause(&mut self) -> Duration {
        let pause = self.next;
        self.next = (pause * 2).min(self.longest);
        pause.mul_f32(0.5 + fastrand::f32() / 2.0)
    }
}

/// Logs a run of failures when it starts, once a minute, and when it ends.
pub struct Outage {
    activity: &'static str,
    last_logged: Option<Instant>,
}

impl Outage {
    pub fn of(activity: &'static str) -> Self {
        Self { activity, last_logged: None }
    }

    pub fn failed(&mut self, error: &dyn std::fmt::Display) {
        if self.last_logged.is_none_or(|at| at.elapsed() > REMINDER) {
            self.last_logged = Some(Instant::now());
            tracing::warn!("{} failed, and will be tried again: {error}", self.activity);
        }
    }

    pub fn succeeded(&mut self) {
        if self.last_logged.take().is_some() {
            tracing::info!("{} works again", self.activity);
        }
    }
}

/// Repeats a request whose commit was not confirmed, in order to learn whether it is stored. The
/// request must be harmless to repeat.
#[derive(Default)]
pub struct Doubt {
    /// Why the commit is in doubt, and how often the request has been repeated.
    open: Option<(Box<Error>, u32)>,
}

impl Doubt {
    /// A person is waiting for the answer, so this outlasts a cut connection but not an outage.
    const REPEATS: u32 = 4;
    const PAUSE: Duration = Duration::from_millis(200);

    /// Whether an earlier try may have stored the request.
    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// Returns when the request is to be repeated after this error, and otherwise fails. Once a
    /// commit is in doubt, it fails only with [`Error::InDoubt`].
    pub async fn repeat_after(&mut self, error: Error) -> Result<()> {
        let is_silent = matches!(error, Error::Silent(_));
        let (cause, repeats) = match (self.open.take(), error) {
            (Some(open), _) => open,
            (None, Error::InDoubt(cause)) => (cause, 0),
            (None, error) => return Err(error),
        };
        if is_silent || repeats == Self::REPEATS {
            return Err(Error::InDoubt(cause));
        }
        tokio::time::sleep(Self::PAUSE * repeats).await;
        self.open = Some((cause, repeats + 1));
        Ok(())
    }
}
