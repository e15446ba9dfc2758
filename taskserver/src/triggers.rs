//! Watches for the files of the triggers whose file waits this server defines.
//!
//! All such servers look, and none leads: the queue keeps each file once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rowcall_common::limits::outage_limit;
use rowcall_common::retry::{Backoff, Outage};
use rowcall_common::text::{self, quoted};
use rowcall_common::trigger::{Look, Watch};
use rowcall_common::{Params, Text};
use rowcall_store::Channel;
use tokio::sync::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::kinds::{Arrivals, FileWait};
use crate::secrets::ServerMask;

/// The triggers are read this often in a lease.
const READINGS_PER_LEASE: u32 = 5;

/// A look that has found nothing new is stored at most this often.
const QUIET_LOOKS: Duration = Duration::from_secs(1);

pub(crate) struct Watcher {
    /// Each of the server's tasks, with its file wait if it is one.
    pub tasks: BTreeMap<Text, Option<FileWait>>,
    pub channel: Mutex<Channel>,
    pub server: Text,
    pub lease: Duration,
    pub mask: Arc<ServerMask>,
}

impl Watcher {
    /// Keeps a watch running for each enabled trigger, until the future is dropped.
    pub async fn run(self: Arc<Self>) {
        let mut running = Vec::<(Watch, DropGuard)>::new();
        let mut outage = Outage::of("reading the triggers");
        loop {
            let read = self.channel.lock().await.watches().await;
            match read {
                Ok(mut watches) => {
                    outage.succeeded();
                    running.retain(|(watch, _)| watches.contains(watch));
                    watches.retain(|it| !running.iter().any(|(watch, _)| watch == it));
                    for watch in watches.into_iter().filter(|it| self.tasks.contains_key(&it.task))
                    {
                        let end = CancellationToken::new();
                        tokio::spawn(self.clone().watch(watch.clone(), end.clone()));
                        running.push((watch, end.drop_guard()));
                    }
                }
                Err(error) => outage.failed(&error),
            }
            tokio::time::sleep(self.lease / READINGS_PER_LEASE).await;
        }
    }

    async fn watch(self: Arc<Self>, watch: Watch, end: CancellationToken) {
        let Watch { triggerid, task, params } = watch;
        let wait = self.tasks.get(&task).cloned().flatten();
        let wait = wait.ok_or_else(|| format!("{} is no wait with a file", quoted(&task)));
        let params = params.parse::<Params>().map_err(|error| format!("params: {error}"));
        let mut arrivals = wait.and_then(|wait| Ok(Arrivals::new(wait, params?, end.clone())));
        let (mut outage, mut stored) = (Outage::of("a trigger's look for files"), None::<Instant>);
        // A server may lock an account that keeps trying a wrong password.
        let mut backoff = Backoff::up_to(outage_limit(self.lease));
        while !end.is_cancelled() {
            let looking = tokio::task::spawn_blocking(move || {
                (arrivals.as_mut().map_err(|it| it.clone()).and_then(Arrivals::look), arrivals)
            });
            let Some(Ok((found, back))) = end.run_until_cancelled(looking).await else { return };
            arrivals = back;
            let shown = |text: String| text::message(&self.mask.apply(&text));
            let ((new, waiting), fault) = match found {
                Ok(found) => (found, None),
                Err(cause) => (Default::default(), Some(shown(cause))),
            };
            let (triggerid, server) = (triggerid.clone(), self.server.clone());
            let look =
                Look { triggerid, server, arrivals: new, waiting: waiting.map(shown), fault };
            let mut pause = arrivals.as_ref().map_or(self.lease, Arrivals::pause);
            if !look.arrivals.is_empty() || stored.is_none_or(|at| at.elapsed() >= QUIET_LOOKS) {
                let result = self.channel.lock().await.store_look(&look).await;
                stored = Some(Instant::now());
                if let (Ok(()), Ok(arrivals)) = (&result, &mut arrivals) {
                    arrivals.note_told(&look.arrivals);
                }
                match result.err().map(|it| it.to_string().into()).or(look.fault) {
                    None => {
                        outage.succeeded();
                        backoff.reset();
                    }
                    Some(cause) => {
                        outage.failed(&format!("{}: {cause}", quoted(&look.triggerid)));
                        pause = pause.max(QUIET_LOOKS).max(backoff.pause());
                    }
                }
            }
            end.run_until_cancelled(tokio::time::sleep(pause)).await;
        }
    }
}
