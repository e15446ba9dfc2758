//! Builds a task server from its settings, and starts its threads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, rlim_t, setrlimit};
use rowcall_chunk::peek::Peek;
use rowcall_common::exchange::{Role, Server};
use rowcall_common::text::quoted;
use rowcall_common::{Params, Text, pool};
use rowcall_config::{FileError, Settings};
use rowcall_datasource::Sources;
use rowcall_location::LogFiles;
use rowcall_store::{BackgroundRuntime, Error, Transport, default_name, default_timeout, hostname};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::exchange::ExchangeLoop;
use crate::job::Artifacts;
use crate::kinds::{Processes, ServerContext, TaskKind};
use crate::launch::Launcher;
use crate::membership::Membership;
use crate::secrets::Secrets;
use crate::triggers::Watcher;
use crate::{Registry, catalog};
use rowcall_common::retry::Outage;

/// The commit records and whole logs of purged events are deleted once in this many leases.
const LEASES_PER_CLEANING: u32 = 3;

/// Runs the tasks that it has definitions for.
pub struct TaskServer {
    transport: Arc<dyn Transport>,
    profile: Server,
    kinds: BTreeMap<Text, Arc<dyn TaskKind>>,
    artifacts: Arc<Artifacts>,
    sources: Sources,
    secrets: Secrets,
    logs: Arc<LogFiles>,
    grace: Duration,
    has_own_tasks: bool,
    async_runtime: Option<Handle>,
}

impl TaskServer {
    /// Loads the task definitions that the settings name, and connects to nothing.
    ///
    /// # Errors
    /// Every fault in the definitions.
    pub fn new(
        transport: Arc<dyn Transport>,
        settings: &Settings,
        registry: Registry,
    ) -> Result<Self, Vec<FileError>> {
        let sources = Sources::new(settings);
        let has_own_tasks = !registry.is_empty();
        let (kinds, artifacts, secrets) = catalog::load(settings, &sources, registry)?;
        let name = settings.taskserver.name.clone();
        let pools: Vec<_> = settings.taskserver.pools.iter().map(Text::from).collect();
        let queues = || {
            let pools = || pools.iter().map(Some).chain([None]);
            let all = kinds.iter().flat_map(move |(name, kind)| {
                pools().map(move |it| (pool::queue_name(name, it), kind))
            });
            all.filter(|(name, _)| pool::fits(name))
        };
        let profile = Server {
            id: Text::default(),
            name: name.map_or_else(default_name, Text::from),
            role: Role::TaskServer,
            capacity: settings.taskserver.capacity.get(),
            lease: settings.lease.0,
            catalog: queues().map(|(name, kind)| (name, kind.effect())).collect(),
            only_event: None,
            weightless: queues().filter(|it| it.1.only_waits()).map(|it| it.0).collect(),
            is_relayed: transport.is_relayed(),
            undos: sources.declared_undos(settings),
        };
        let grace = settings.taskserver.grace.0;
        Ok(Self {
            transport,
            profile,
            kinds,
            artifacts: artifacts.into(),
            sources,
            secrets,
            logs: LogFiles::new(settings).into(),
            grace,
            has_own_tasks,
            async_runtime: None,
        })
    }

    /// Makes it claim the tasks of this event and no others.
    pub fn only_event(mut self, eventid: impl Into<Text>) -> Self {
        self.profile.only_event = Some(eventid.into());
        self
    }

    /// Runs the registry's async tasks on this runtime, and not on threads of the server's own.
    pub fn async_tasks_on(self, runtime: Handle) -> Self {
        Self { async_runtime: Some(runtime), ..self }
    }

    /// The names of the tasks that it can run, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.kinds.keys().map(Text::as_str)
    }

    /// The names of what it has for job XML beside its tasks.
    pub fn artifact_names(&self) -> impl Iterator<Item = &str> {
        self.artifacts.names()
    }

    /// Shows the first records of a chunk task and, with `is_whole`, checks the rest. It writes nothing.
    ///
    /// # Errors
    /// It is no chunk task, or its parts cannot be made.
    pub async fn peek(
        &self,
        name: &str,
        params: Params,
        shown: usize,
        is_whole: bool,
    ) -> rowcall_record::Result<Peek> {
        let Some(task) = self.kinds.get(name).and_then(|it| it.as_chunk()) else {
            rowcall_record::fail!("{} is no chunk task, so it has no records", quoted(name));
        };
        let (mask, never) = (&self.secrets.mask, &CancellationToken::new());
        let membership = Arc::new(Membership::new(
            self.profile.clone(),
            mask.clone(),
            self.logs.clone(),
            never,
            never,
        ));
        let peek = task.peek((name, params), (shown, is_whole), &membership).await;
        let mut peek = peek.map_err(|fault| fault.map_message(|it| mask.apply(it).into()))?;
        for message in peek.failure.iter_mut().chain(&mut peek.bad_records).chain(&mut peek.notes) {
            *message = mask.apply(message).into();
        }
        Ok(peek)
    }

    /// Serves until it is told to stop, riding out any outage of the database or the broker.
    ///
    /// After `drain` it claims nothing more, lets running tasks finish or pause, hands in their
    /// reports and leaves. `end` does the same, but ends the running tasks.
    ///
    /// # Errors
    /// The database is out of reach for a lease when the server is to end.
    pub async fn run(self, drain: CancellationToken, end: CancellationToken) -> Result<(), Error> {
        let Self { transport, profile, kinds, artifacts, sources, secrets, logs, grace, .. } = self;
        allow_open_files(profile.capacity);
        let heartbeat = BackgroundRuntime::start("rowcall-heartbeat", Some(1), profile.capacity);
        let tasks = BackgroundRuntime::start("rowcall-task", None, profile.capacity);
        let users = self
            .has_own_tasks
            .then(|| BackgroundRuntime::start("rowcall-user", None, profile.capacity));
        let watcher = (!profile.weightless.is_empty())
            .then(|| BackgroundRuntime::start("rowcall-wait", Some(1), profile.capacity));
        let user_runtime = users.as_ref().unwrap_or(&tasks).handle.clone();
        let host = ServerContext {
            grace,
            // A dead server's commands must be gone before their tasks can start elsewhere.
            processes: Processes::new(grace, grace.min(profile.lease / 2)),
            secrets,
            logs: logs.clone(),
            clock: transport.clock().clone(),
            queue: transport.channel(default_timeout(profile.lease)).into(),
            file_runtime: watcher.as_ref().unwrap_or(&tasks).handle.clone(),
            async_runtime: self.async_runtime.unwrap_or_else(|| user_runtime.clone()),
            user_runtime,
        };
        tasks.handle.spawn(clean_up(sources, logs, transport.clone(), profile.lease));
        if kinds.values().any(|it| it.as_file_wait().is_some()) && profile.only_event.is_none() {
            let watcher = Watcher {
                tasks: kinds
                    .iter()
                    .map(|(name, it)| (name.clone(), it.as_file_wait().cloned()))
                    .collect(),
                channel: transport.channel(default_timeout(profile.lease)).into(),
                server: profile.name.clone(),
                lease: profile.lease,
                mask: host.secrets.mask.clone(),
            };
            tasks.handle.spawn(Arc::new(watcher).run());
        }
        let (sender, finished) = tokio::sync::mpsc::unbounded_channel();
        let launcher = Launcher { kinds, artifacts, host, finished: sender };
        let drain = drain.child_token();
        let exchanges = ExchangeLoop {
            line: transport.channel(default_timeout(profile.lease)),
            waiter: transport.task_waiter(),
            transport,
            launcher: Arc::new(launcher),
            finished,
            task_runtime: tasks.handle.clone(),
            heartbeat_runtime: heartbeat.handle.clone(),
            drain: drain.clone(),
            end: end.clone(),
            outage: Outage::of("the exchange of tasks"),
            load: 0,
            running: 0,
        };
        let drain_at_end = async {
            end.cancelled().await;
            drain.cancel();
            std::future::pending().await
        };
        tokio::select! {
            biased;
            never = drain_at_end => never,
            served = exchanges.run(profile) => served,
        }
    }
}

/// The usual limit of 1,024 would fail tasks on a large server. It is raised no further than
/// needed, since commands inherit it.
fn allow_open_files(capacity: u32) {
    const PER_TASK: rlim_t = 4;
    const SPARE: rlim_t = 256;
    let needed = rlim_t::from(capacity) * PER_TASK + SPARE;
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE)
        && soft < needed
    {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, needed.min(hard), hard);
    }
}

async fn clean_up(
    sources: Sources,
    logs: Arc<LogFiles>,
    transport: Arc<dyn Transport>,
    lease: Duration,
) {
    let mut outage = Outage::of("deleting the commit records and logs of purged events");
    let host = hostname();
    loop {
        tokio::time::sleep(lease * LEASES_PER_CLEANING).await;
        sources.close_idle();
        let queue = &mut transport.channel(default_timeout(lease));
        let deleted = sources.delete_purged_records(
            queue,
            |queue, source, done| Box::pin(queue.next_purges(source, done)),
            |purge| &purge.runkey,
        );
        let deleted = deleted.await.map_err(|error| error.to_string());
        let of_logs = logs.delete_purged(
            queue,
            &host,
            |queue, source, done| Box::pin(queue.next_purges(source, done)),
            |purge| &purge.runkey,
        );
        match deleted.and(of_logs.await) {
            Ok(()) => outage.succeeded(),
            Err(error) => outage.failed(&error),
        }
    }
}
