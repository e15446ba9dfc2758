//! SIGINT, SIGTERM and SIGHUP.

use anyhow::{Context, Result};
use tokio::signal::unix::{self, SignalKind, signal};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    Interrupt,
    Terminate,
}

/// Once this exists, none of the three signals ends the process by itself.
pub struct Signals {
    interrupt: unix::Signal,
    terminate: unix::Signal,
}

impl Signals {
    pub fn catch() -> Result<Self> {
        let catch = |kind| signal(kind).context("cannot listen for signals");
        // A closed terminal or a rotation of logs must not end running work. The signal is caught
        // and not ignored, because the tasks' programs would inherit that it is ignored.
        let mut hangup = catch(SignalKind::hangup())?;
        tokio::spawn(async move {
            while hangup.recv().await.is_some() {
                tracing::info!("going on after SIGHUP; settings are read only at the start");
            }
        });
        Ok(Self {
            interrupt: catch(SignalKind::interrupt())?,
            terminate: catch(SignalKind::terminate())?,
        })
    }

    /// It is safe to cancel.
    pub async fn next(&mut self) -> Signal {
        tokio::select! {
            _ = self.interrupt.recv() => Signal::Interrupt,
            _ = self.terminate.recv() => Signal::Terminate,
        }
    }
}
