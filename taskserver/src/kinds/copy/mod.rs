//! The kind `copy`: copies or moves files, within a location or between two.
//!
//! An attempt first stages all files, so that nobody sees them, and then claims the task with their
//! list. Every attempt publishes the list that won, and a staged file can be published only once. So
//! each file appears once, and the outputs are the same whichever attempt ends the task.

mod reservations;
mod transfer;

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;
use rowcall_chunk::BlockingSession;
use rowcall_chunk::config::PathConfig;
use rowcall_common::limits::outage_limit;
use rowcall_common::retry::Backoff;
use rowcall_common::task::{Effect, Task};
use rowcall_common::text::quoted;
use rowcall_common::{Params, params};
use rowcall_config::FileError;
use rowcall_datasource::{CommitKey, DataSource, Error, Session};
use rowcall_location::PathTemplate;
use rowcall_record::{Fault, Result};
use serde::Deserialize;

use self::transfer::{Manifest, Transfer};
use super::chunk::run_blocking;
use super::{ServerContext, TaskKind};
use crate::attempt::{Attempt, AttemptResult};
use crate::definitions::Definition;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CopyConfig {
    from: PathConfig,
    to: PathConfig,
    #[serde(default, rename = "move")]
    moves: bool,
    replace: Option<bool>,
    root: Option<String>,
}

#[derive(Clone)]
struct CopyTask {
    from: PathTemplate,
    to: PathTemplate,
    moves: bool,
    /// Whether a file with other content may be replaced.
    replaces: bool,
    /// The source that keeps the claims.
    source: Arc<DataSource>,
}

pub(super) fn build(definition: &Definition<'_>) -> Result<Arc<dyn TaskKind>, FileError> {
    let CopyConfig { from, to, moves, replace, root } = definition.parse()?;
    let source = definition.sources.get("default");
    Ok(Arc::new(CopyTask {
        from: definition.located(&from, root.as_deref())?,
        to: definition.located(&to, root.as_deref())?,
        moves,
        // What an earlier move has left there is the only copy of it.
        replaces: replace.unwrap_or(!moves),
        source: source.map_err(|cause| definition.fault(definition.span(), cause))?.clone(),
    }))
}

impl TaskKind for CopyTask {
    fn effect(&self) -> Effect {
        Effect::Harmless
    }

    fn run<'a>(
        &'a self,
        attempt: &'a Arc<Attempt>,
        host: &'a ServerContext,
    ) -> BoxFuture<'a, AttemptResult> {
        Box::pin(async move {
            let (task, own) = (self.clone(), attempt.clone());
            let result = match run_blocking(&host.user_runtime, move || task.copy(&own)).await {
                Ok(outputs) => AttemptResult::completed(outputs),
                Err(_) if attempt.end.is_cancelled() => AttemptResult::stopped(Effect::Harmless),
                Err(fault) => AttemptResult::failed(Effect::Harmless, fault),
            };
            AttemptResult { source: Some(self.source.name().clone()), ..result }
        })
    }
}

fn key(task: &Task, what: &str, generation: u32) -> CommitKey {
    CommitKey::of_claim(task, &format!("copy {what} {generation} {}", task.path()))
}

impl CopyTask {
    fn copy(&self, attempt: &Arc<Attempt>) -> Result<Params> {
        let (task, transfer) = (&attempt.task, Transfer::new(self, attempt)?);
        let [staged, published] =
            ["staged", "published"].map(|it| key(task, it, task.spec.generation));
        let earlier = (1..task.spec.generation).rev().map(|it| key(task, "staged", it));
        let keys: Vec<_> = [staged.clone(), published.clone()].into_iter().chain(earlier).collect();
        let mut claims =
            self.ask(attempt, async |it| it.owners(&Vec::from_iter(&keys)).await)?.into_iter();
        let (stored, is_published) = (claims.next().flatten(), claims.next().flatten().is_some());
        let stored = match stored {
            Some(stored) => stored,
            None => {
                let earlier =
                    claims.flatten().next().map(|it| serde_json::from_str(&it)).transpose()?;
                let manifest = match transfer.stage(earlier)? {
                    Ok(manifest) => manifest,
                    Err(already_moved) => return outputs(&already_moved),
                };
                outputs(&manifest).inspect_err(|_| transfer.discard(&manifest.files))?;
                let own = serde_json::to_string(&manifest)?;
                let winner = self.ask(attempt, async |it| it.claim(&staged, &own).await)?;
                if winner != own {
                    transfer.discard(&manifest.files);
                }
                winner
            }
        };
        let manifest: Manifest = serde_json::from_str(&stored)?;
        if !is_published {
            let targets = transfer.targets(&manifest)?;
            self.refuse_shared_targets(attempt, &targets).and_then(|()| {
                self.while_reserved(attempt, &targets, || transfer.publish(&manifest))
            })?;
            self.ask(attempt, async |it| it.claim(&published, "").await)?;
        }
        if self.moves {
            transfer.remove_originals(&manifest)?;
        }
        outputs(&manifest)
    }

    /// Repeats a request while the source is away. No connection is held during a transfer.
    fn ask<T>(
        &self,
        attempt: &Arc<Attempt>,
        request: impl AsyncFn(&mut Session) -> Result<T, Error>,
    ) -> Result<T> {
        let (runtime, lease) = (tokio::runtime::Handle::current(), attempt.membership.server.lease);
        let (since, mut backoff) = (Instant::now(), Backoff::up_to(lease / 10));
        loop {
            let session = runtime.block_on(attempt.end.run_until_cancelled(self.source.session()));
            let session = session.ok_or_else(|| Fault::fatal("the task was ended"))?;
            match BlockingSession::for_reading(&self.source, session, attempt.clone())
                .call(&request)
            {
                Err(Fault::Transient(_)) if since.elapsed() < outage_limit(lease) => {
                    std::thread::sleep(backoff.pause());
                }
                answer => {
                    let name = quoted(self.source.name());
                    let cause = |it: &str| {
                        format!(
                            "the source {name}, whose table bt_marks notes what is copied: {it}"
                        )
                    };
                    return answer.map_err(|fault| fault.map_message(cause));
                }
            }
        }
    }
}

fn outputs(Manifest { files, .. }: &Manifest) -> Result<Params> {
    let names = params::list("files", files.iter().map(|it| &it.to))?;
    let bytes: u64 = files.iter().map(|it| it.length).sum();
    let counts = [("count", files.len() as u64), ("bytes", bytes)]
        .map(|(name, it)| (name, it.to_string().into()));
    let outputs: Params = counts.into_iter().chain([("files", names)]).collect();
    outputs.validate()?;
    Ok(outputs)
}
