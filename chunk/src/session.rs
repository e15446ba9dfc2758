//! A session in a user's database, for the loop's blocking threads.

use std::sync::Arc;
use std::time::Duration;

use rowcall_common::path;
use rowcall_datasource::{CommitKey, DataSource, Error, Fence, Session, with_notices};
use rowcall_record::Category;
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{Fault, Result, TaskContext};

/// How long a statement has to end by itself once its task is being ended.
const STOP_GRACE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct BlockingSession {
    pub source: Arc<DataSource>,
    pub session: Arc<Mutex<Session>>,
    /// Names the lock that the session's statements hold.
    pub fence: Fence,
    pub context: Arc<dyn TaskContext>,
    pub runtime: Handle,
}

impl BlockingSession {
    /// Wraps a session, with the fence under which the attempt runs its queries.
    pub fn for_reading(
        source: &Arc<DataSource>,
        session: Session,
        context: Arc<dyn TaskContext>,
    ) -> Self {
        Self {
            source: source.clone(),
            session: Arc::new(Mutex::new(session)),
            fence: Fence::for_reading(&CommitKey::of(context.task()), context.task().spec.attempt),
            context,
            runtime: Handle::current(),
        }
    }

    /// Ends a query that may still run on the server. If that fails, its result is just ignored.
    pub async fn cancel(this: Option<&Self>) {
        if let Some(Self { session, fence, context, .. }) = this {
            session.lock().await.cancel(fence, context.lease()).await;
        }
    }

    /// Blocks until the work is done, its connection turns out to be dead, or the attempt is ended.
    /// The inner error is the database's answer.
    pub fn ask<T>(
        &self,
        work: impl AsyncFnOnce(&mut Session) -> Result<T, Error>,
    ) -> Result<Result<T, Error>> {
        self.wait(async {
            let mut session = self.session.lock().await;
            let printer = self.context.clone();
            let work = with_notices(move |line| printer.print(line), work(&mut session));
            let answer = tokio::select! {
                biased;
                answer = work => answer,
                error = self.source.until_connection_lost(&self.fence, self.context.lease()) => Err(error),
            };
            session.park();
            answer
        })
    }

    pub fn call<T>(&self, work: impl AsyncFnOnce(&mut Session) -> Result<T, Error>) -> Result<T> {
        self.ask(work)?.map_err(database_fault)
    }

    /// The key of a claim that all tasks of this one's split have in common, if it is in a split.
    pub(crate) fn key_in_split(&self, what: impl std::fmt::Debug) -> Option<CommitKey> {
        let (task, own) = (self.context.task(), self.context.task().path());
        let steps = path::parse(&own).unwrap_or_default();
        let node: Vec<_> = steps.iter().map(|step| &step.key).collect();
        let what = format!("{node:?} {} {what:?}", task.spec.generation);
        steps.iter().any(|step| step.splitkey.is_some()).then(|| CommitKey::of_claim(task, &what))
    }

    pub fn wait<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        wait(&self.runtime, &*self.context, work)
    }
}

/// Turns a database's error into a fault. Unlike `?`, it tells a transient error from a fatal one.
pub(crate) fn database_fault(error: Error) -> Fault {
    if error.is_transient_for_chunks() {
        return Fault::transient(&error).with_source(error);
    }
    let violation =
        error.rejection().map(|it| it.category).filter(|it| *it != Category::RejectedRow);
    let statement = matches!(error, Error::Sql(_)).then_some(Category::Statement);
    Fault::fatal(&error).with_category(violation.or(statement)).with_source(error)
}

/// Fails if the attempt has been told to end. Long work asks between its steps.
pub(crate) fn check_not_ended(end: &CancellationToken) -> Result<()> {
    if end.is_cancelled() { Err(task_ended()) } else { Ok(()) }
}

fn task_ended() -> Fault {
    Fault::fatal("the task was ended")
}

/// Blocks until the work is done, or the attempt is ended.
pub(crate) fn wait<T>(
    runtime: &Handle,
    context: &dyn TaskContext,
    work: impl Future<Output = T>,
) -> Result<T> {
    let ended = async {
        context.end().cancelled().await;
        tokio::time::sleep(STOP_GRACE).await;
    };
    runtime.block_on(async {
        tokio::select! {
            biased;
            done = work => Ok(done),
            () = ended => Err(task_ended()),
        }
    })
}
