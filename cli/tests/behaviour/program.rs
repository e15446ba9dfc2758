//! The test's own process as a Rust program that serves tasks.

use std::sync::Arc;
use std::thread::JoinHandle;

use rowcall_broker::{Broker, Client};
use rowcall_config::{Settings, Variables};
use rowcall_store::{Database, Transport};
use rowcall_taskserver::{Registry, TaskServer};
use rowcall_testkit::Project;
use tokio_util::sync::CancellationToken;

/// A task server on a thread of this process, which is ended when this is dropped.
pub struct Program {
    end: CancellationToken,
    thread: Option<JoinHandle<()>>,
}

/// Starts a controller, and a task server that has the registry.
pub fn serve(p: &Project, registry: Registry) -> Program {
    p.controller();
    task_server(p, registry)
}

pub fn task_server(p: &Project, registry: Registry) -> Program {
    let variables: Variables = p.transport_variables("taskserver").into_iter().collect();
    let settings = Settings::load(Some(&p.path("rowcall.toml")), variables, None);
    let settings = settings.expect("settings");
    let database = Database::new(&settings.database, settings.lease.0).expect("a URL");
    let transport: Arc<dyn Transport> = match Broker::of(&settings).expect("a broker's URL") {
        Some(broker) => Arc::new(Client::new(broker)),
        None => Arc::new(database),
    };
    let server = TaskServer::new(transport, &settings, registry).expect("definitions");
    let end = CancellationToken::new();
    let serving = server.run(CancellationToken::new(), end.clone());
    let thread = std::thread::spawn(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.expect("a runtime").block_on(serving).expect("an orderly end");
    });
    Program { end, thread: Some(thread) }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.end.cancel();
        if let Some(thread) = self.thread.take().filter(|_| !std::thread::panicking()) {
            thread.join().expect("the task server's thread");
        }
    }
}
