//! The names in a Rust program's registry.

#![allow(clippy::unwrap_used, reason = "these are tests, though a macro makes them so")]

use rowcall::chunk::{Batch, Policy, Position, Processor, Reader, Record, Result, Writer};
use rowcall::job::{Listener, Reducer};
use rowcall::{Registry, RegistryError};
use rowcall_config::{Settings, Variables};
use rowcall_store::Database;
use rowcall_taskserver::TaskServer;
use rowcall_testkit::{Project, on_databases};

on_databases!([sqlite]: a_task_server_refuses_a_name_that_is_registered_twice);

struct Idle;

impl Reader for Idle {
    fn open(&mut self, _: Option<&Position>) -> Result<()> {
        Ok(())
    }

    fn read(&mut self, _: &mut Record) -> Result<bool> {
        Ok(false)
    }

    fn position(&mut self) -> Result<Position> {
        Ok(Position::Null)
    }
}

impl Processor for Idle {
    fn process(&mut self, _: &mut Record) -> Result<bool> {
        Ok(true)
    }
}

impl Writer for Idle {
    fn open(&mut self, _: Option<&Position>) -> Result<()> {
        Ok(())
    }

    fn write(&mut self, _: &mut Batch<'_>) -> Result<()> {
        Ok(())
    }

    fn position(&mut self) -> Result<Position> {
        Ok(Position::Null)
    }
}

impl Policy for Idle {
    fn ends_chunk(&mut self, _: &Record, _: usize, _: std::time::Duration) -> bool {
        true
    }
}

impl Listener for Idle {}

impl Reducer for Idle {}

const ROLES: [&str; 7] = ["task", "reader", "processor", "writer", "policy", "listener", "reducer"];

fn register_each_role(registry: &mut Registry) {
    registry.blocking("x", |(), _| Ok(()));
    registry.reader("x", |(), _| Ok(Idle));
    registry.processor("x", |(), _| Ok(Idle));
    registry.writer("x", |(), _| Ok(Idle));
    registry.policy("x", |(), _| Ok(Idle));
    registry.listener("x", |(), _| Ok(Idle));
    registry.reducer("x", |(), _| Ok(Idle));
}

#[test]
fn a_name_may_serve_each_role_once() {
    let mut registry = Registry::default();
    register_each_role(&mut registry);
    registry.check().unwrap();

    register_each_role(&mut registry);
    registry.splitter("x", "list", |(), _| async { Ok(["a"]) });
    registry.decider("x", |(), _, _| Ok(String::new()));
    let error: RegistryError = registry.check().unwrap_err();
    let message = (&error as &dyn std::error::Error).to_string();
    assert_eq!(message.lines().count(), ROLES.len() + 2, "{message}");
    for (line, role) in message.lines().zip(ROLES.into_iter().chain(["task"; 2])) {
        assert!(line.contains(&format!("{role} 'x' is already defined in")), "{line}");
        assert_eq!(line.matches(file!()).count(), 2, "{line}");
    }
}

fn a_task_server_refuses_a_name_that_is_registered_twice(p: &Project) {
    let settings =
        Settings::load(Some(&p.path("rowcall.toml")), Variables::default(), None).unwrap();
    let database = Database::new(&settings.database, settings.lease.0).unwrap();
    let mut registry = Registry::default();
    register_each_role(&mut registry);
    register_each_role(&mut registry);
    let faults = TaskServer::new(std::sync::Arc::new(database), &settings, registry).err().unwrap();
    assert_eq!(faults.len(), ROLES.len(), "{faults:?}");
}
