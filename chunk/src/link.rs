//! A source's session, for the loop's threads.

use std::sync::Arc;
use std::time::Duration;

use rowcall_record::Category;
use rowcall_store::chunk::{Violation, is_transient};
use rowcall_store::source::{Fence, MarkKey, Presence, Session, Source, with_notices};
use tokio::runtime::Handle;
use tokio::sync::Mutex;

use crate::{Fault, Result, TaskContext};

/// How long a statement has to end by itself once its task is to end.
const STOP_GRACE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Link {
    pub source: Arc<Source>,
    pub session: Arc<Mutex<Session>>,
    /// Names the lock that its statements hold.
    pub fence: Fence,
    pub context: Arc<dyn TaskContext>,
    pub runtime: Handle,
}

impl Link {
    /// A link whose lock is that of the attempt's queries.
    pub fn for_reading(
        source: &Arc<Source>,
        session: Session,
        context: Arc<dyn TaskContext>,
    ) -> Self {
        Self {
            source: source.clone(),
            session: Arc::new(Mutex::new(session)),
            fence: Fence::for_reading(&MarkKey::of(context.task()), context.task().turn.attempt),
            context,
            runtime: Handle::current(),
        }
    }

    /// Ends a query that may still run on the server. If that fails, it only runs on unheard.
    pub async fn cancel(link: Option<&Self>) {
        if let Some(link) = link {
            let (mut session, lease) = (link.session.lock().await, link.context.lease());
            let _ = tokio::time::timeout(lease, session.end_holder(&link.fence)).await;
        }
    }

    /// Blocks until the work is done, its connection turns out to be dead, or the attempt is ended.
    /// The inner error is the database's answer.
    pub fn ask<T>(
        &self,
        work: impl AsyncFnOnce(&mut Session) -> rowcall_store::Result<T>,
    ) -> Result<rowcall_store::Result<T>> {
        self.wait(async {
            let mut session = self.session.lock().await;
            let printer = self.context.clone();
            let work = with_notices(move |line| printer.print(line), work(&mut session));
            let answer = tokio::select! {
                biased;
                answer = work => answer,
                silence = desertion(&self.source, &self.fence, self.context.lease()) => Err(silence),
            };
            session.park();
            answer
        })
    }

    pub fn call<T>(
        &self,
        work: impl AsyncFnOnce(&mut Session) -> rowcall_store::Result<T>,
    ) -> Result<T> {
        self.ask(work)?.map_err(database_fault)
    }

    pub fn wait<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        wait(&self.runtime, &*self.context, work)
    }
}

pub(crate) fn rejection_category(error: &rowcall_store::Error) -> Category {
    match Violation::of(error) {
        Some(Violation::Constraint) => Category::Constraint,
        Some(Violation::Data) => Category::ColumnValue,
        None => Category::RejectedRow,
    }
}

/// Turns a database's error into a fault. Unlike `?`, it tells a transient error from a fatal one.
pub(crate) fn database_fault(error: rowcall_store::Error) -> Fault {
    let category = match &error {
        _ if is_transient(&error) => return Fault::transient(&error).with_source(error),
        _ if Violation::of(&error).is_some() => Some(rejection_category(&error)),
        rowcall_store::Error::Sql(_) => Some(Category::Statement),
        _ => None,
    };
    Fault::fatal(error.with_details()).with_category(category).with_source(error)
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
            () = ended => Err(Fault::fatal("the task was ended")),
        }
    })
}

// TEMP: the same as the task server's, until the source offers it.
async fn desertion(source: &Arc<Source>, fence: &Fence, lease: Duration) -> rowcall_store::Error {
    let (period, mut absences, mut misses) = (lease * 3, 0, 0);
    while absences < 2 && misses < 64 {
        tokio::time::sleep(period).await;
        match Box::pin(source.look_for(fence)).await {
            Presence::Working => (absences, misses) = (0, 0),
            Presence::Gone => absences += 1,
            Presence::Unreached(0 | 1) => {}
            Presence::Unreached(connections) => misses += connections,
        }
    }
    rowcall_store::Error::Silent(period)
}
