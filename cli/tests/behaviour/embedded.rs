//! A controller and a task server inside an application, on that application's runtime.

#![allow(clippy::unwrap_used, reason = "these are tests, though a macro makes them so")]

use std::error::Error as _;
use std::time::Duration;

use rowcall::{Controller, Registry, TaskServer};
use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database, wait_until};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;

on_every_database!(async_tasks_run_on_the_applications_one_thread);
on_databases!([sqlite]:
    a_shutdown_waits_for_running_tasks,
    a_shutdown_ends_the_tasks_that_outlast_its_timeout,
    dropping_the_handles_stops_the_servers,
    a_failed_start_keeps_its_cause,
);

async fn start(p: &Project, registry: Registry) -> (Controller, TaskServer) {
    p.write("m.toml", "[maps.m.steps]\na = { task = 'OWN' }\nb = { task = 'WORK', after = ['a'] }");
    let project = rowcall::Project::load(p.path("rowcall.toml")).unwrap();
    project.migrate().await.unwrap();
    project.apply([p.path("m.toml")]).await.unwrap();
    (project.start_controller().await.unwrap(), project.start_task_server(registry).await.unwrap())
}

/// Starts the servers and the event `e`, whose first task runs until it gets a permit.
fn start_blocked(p: &Project) -> (Runtime, (Controller, TaskServer), &'static Semaphore) {
    let permits: &Semaphore = Box::leak(Box::new(Semaphore::new(0)));
    let (started, has_started) = std::sync::mpsc::channel();
    let mut registry = Registry::default();
    registry.task("OWN", move |(), _| {
        started.send(()).unwrap();
        async move { Ok(permits.acquire().await.map(drop)?) }
    });
    let runtime = Runtime::new().unwrap();
    let servers = runtime.block_on(start(p, registry));
    p.submit("e", "m", "");
    wait_until("the task's start", || has_started.try_recv().is_ok());
    (runtime, servers, permits)
}

fn async_tasks_run_on_the_applications_one_thread(p: &Project) {
    let (finished, is_finished) = tokio::sync::oneshot::channel();
    let mut registry = Registry::default();
    let thread = || format!("{:?}", std::thread::current().id());
    let (ran_on, threads) = std::sync::mpsc::channel();
    registry.task("OWN", move |(), _| {
        ran_on.send(thread()).unwrap();
        async { Ok(()) }
    });
    let (started, has_started) = std::sync::mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            has_started.recv().unwrap();
            p.submit("e", "m", "");
            finished.send(p.ended("e")).unwrap();
        });
        let application = async {
            let (controller, server) = start(p, registry).await;
            started.send(()).unwrap();
            assert_eq!(is_finished.await.unwrap(), "COMPLETED");
            server.shutdown(Duration::MAX).await.unwrap();
            controller.shutdown().await.unwrap();
        };
        Builder::new_current_thread().enable_all().build().unwrap().block_on(application);
    });
    assert_eq!(threads.try_iter().collect::<Vec<_>>(), [thread()]);
    assert_eq!(p.starts(), ["e/b"]);
    assert_eq!(p.count("bt_servers"), 0);
}

fn a_shutdown_waits_for_running_tasks(p: &Project) {
    let (runtime, (controller, server), permits) = start_blocked(p);
    let shutdown = runtime.spawn(server.shutdown(Duration::MAX));
    wait_until("the drain", || p.count("bt_servers WHERE state = 'DRAINING'") == 1);
    assert!(!shutdown.is_finished());
    permits.add_permits(1);
    runtime.block_on(shutdown).unwrap().unwrap();
    runtime.block_on(controller.shutdown()).unwrap();
    assert_eq!(p.starts(), [""; 0]);

    p.serve();
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.starts(), ["e/b"]);
}

fn a_shutdown_ends_the_tasks_that_outlast_its_timeout(p: &Project) {
    let (runtime, (_controller, server), _) = start_blocked(p);
    runtime.block_on(server.shutdown(Duration::ZERO)).unwrap();
    assert_eq!(p.ended("e"), "FAILED");
    assert_eq!(p.starts(), [""; 0]);
}

fn dropping_the_handles_stops_the_servers(p: &Project) {
    let (_runtime, servers, _) = start_blocked(p);
    drop(servers);
    wait_until("both to leave", || p.count("bt_servers") == 0);
    p.controller();
    assert_eq!(p.ended("e"), "FAILED");
}

fn a_failed_start_keeps_its_cause(_: &Project) {
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let project = rowcall::Project::with_database(&format!("postgres://u:hunter2@{closed}/d"));
    let error =
        Runtime::new().unwrap().block_on(project.unwrap().start_controller()).err().unwrap();
    assert_mentions(&error.to_string(), &[&closed.to_string()]);
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    assert!(causes.into_iter().any(|cause| cause.is::<rowcall::sqlx::Error>()), "{error:?}");
    assert!(!format!("{error} {error:?}").contains("hunter2"));
}
