//! Databases that turn read-only, and addresses that lead to several servers.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use rowcall_testkit::{Connection, Database, Kind, Project, Server, on_databases, wait_until};

use crate::chunk_support::{GATE, Gate, chunk, ids, ids_in};
use crate::connection_limits::user_of;

on_databases!([postgres, mariadb, mysql]:
    work_waits_while_a_database_is_read_only,
    a_long_query_behind_a_balancer_finishes,
);

/// On PostgreSQL only new connections see the change, as when an address has moved.
fn set_read_only(database: &Database, value: &str) {
    let name = database.name();
    if database.kind != Kind::Postgres {
        return database.sql(&format!("SET GLOBAL read_only = {value}"));
    }
    database.sql(&format!("ALTER USER {name} SET default_transaction_read_only = {value}"));
    if value == "ON" {
        let own = format!("pg_stat_activity WHERE usename = '{name}'");
        database.sql(&format!("SELECT pg_terminate_backend(pid) FROM {own}"));
    }
}

fn define(p: &Project, name: &str, sql: &str) {
    p.tasks(&format!("[tasks.{name}]\nkind = 'sql'\nsource = 'erp'\nsql = '''{sql}\n'''"));
    p.map(name).step("a", name);
}

fn wait_until_waiting(p: &Project, eventid: &str) {
    wait_until(&format!("{eventid} to wait for its source"), || {
        assert!(["", "RUNNING"].contains(&&*p.event(eventid, "status")), "{eventid} has ended");
        p.rowcall(&["logs", eventid]).stdout.contains("waiting for the source to accept writes")
    });
}

/// One server of the test's own is first a source, and then Rowcall's database.
fn work_waits_while_a_database_is_read_only(p: &Project) {
    let server = Server::start(p.kind, &[]);
    tasks_wait_for_a_source(p, &server.database());
    the_queue_rides_it_out(&Project::on(env!("CARGO_BIN_EXE_rowcall"), server.database()));
}

fn tasks_wait_for_a_source(p: &Project, erp: &Database) {
    erp.sql("CREATE TABLE ledger (id INTEGER); CREATE TABLE t (id INTEGER)");
    erp.sql(p.kind.pick(
        "",
        "CREATE PROCEDURE quietly() LANGUAGE plpgsql AS \
         $$ BEGIN INSERT INTO ledger VALUES (2); EXCEPTION WHEN OTHERS THEN NULL; END $$",
        "CREATE PROCEDURE quietly() BEGIN DECLARE CONTINUE HANDLER FOR SQLEXCEPTION BEGIN END; \
         INSERT INTO ledger VALUES (2); END",
    ));
    p.settings(&format!("sources.erp = '{}'", erp.url));
    p.rowcall(&["migrate", "--source", "erp"]).ok();
    p.settings(&format!("lease = '30s'\nsources.erp = '{}'", user_of(erp)));
    define(p, "read", "SELECT COUNT(*) AS n FROM ledger");
    define(p, "post", "INSERT INTO ledger VALUES (1)");
    define(p, "call", "CALL quietly()");
    p.write("in.csv", ids(4));
    let keys = format!(
        "commit_every = 2\nreader = {{ kind = 'csv', path = 'in.csv' }}\nprocessors = [{GATE}]\n\
         writer = {{ kind = 'table', source = 'erp', table = 't' }}"
    );
    chunk(p, "load", &keys);
    let gate = Gate::at(p, 3);
    set_read_only(erp, "ON");
    p.serve();

    assert_eq!(p.run("read", "read", ""), "COMPLETED");
    let writers = ["post", "call", "load"];
    writers.iter().for_each(|name| p.submit(name, name, ""));
    writers.iter().for_each(|name| wait_until_waiting(p, name));
    set_read_only(erp, "OFF");
    p.wait_for_completed(3);
    assert_eq!(ids_in(erp, "ledger"), "1 2");

    // This time the chunk task is half way.
    gate.reached();
    erp.wait_for("SELECT COUNT(*) FROM t", "2");
    set_read_only(erp, "ON");
    gate.open();
    wait_until("the task to meet the read-only source", || {
        assert_eq!(p.event("load", "status"), "RUNNING");
        p.rowcall(&["logs", "load"]).stdout.matches("waiting for the source").count() == 2
    });
    set_read_only(erp, "OFF");
    assert_eq!(p.ended("load"), "COMPLETED");
    assert_eq!(ids_in(erp, "t"), "1 2 3 4");
    writers.iter().for_each(|name| assert_eq!(p.attempts(name, "attempt"), ["1"]));
}

fn the_queue_rides_it_out(p: &Project) {
    p.choose_own_transport();
    p.settings_at(&user_of(p), "");
    let map = p.map("m");
    map.step("a", "WORK");
    map.step("b", "WORK").after("a");
    let hold = p.hold("e/a");
    let processes = p.serve();
    p.submit("e", "m", "");
    p.wait_for_start("e/a");
    p.taskserver_with("idle", "[tasks.OTHER]\nkind = 'noop'").wait_for_log("is ready");

    set_read_only(p, "ON");
    if p.kind != Kind::Postgres {
        // Even a connection that only looks for tasks is made again.
        let own = format!("information_schema.processlist WHERE user = '{}'", p.name());
        let newest = p.connect().text("SELECT CONNECTION_ID()");
        p.wait_for(&format!("SELECT COUNT(*) FROM {own} AND id < {newest}"), "0");
    }
    hold.release();
    processes.iter().for_each(|process| process.wait_for_log("read-only"));
    set_read_only(p, "OFF");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.starts(), ["e/a", "e/b"]);
}

/// Sends each connection to the server that has fewer, and records what clients send.
#[derive(Default)]
struct Balancer {
    loads: [usize; 2],
    sent: String,
    /// The connections to servers, by the ports of their clients.
    links: HashMap<u16, TcpStream>,
}

impl Balancer {
    /// Returns its address too.
    fn before(servers: [String; 2]) -> (Arc<Mutex<Self>>, String) {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let address = listener.local_addr().expect("an address").to_string();
        let balancer = Arc::<Mutex<Self>>::default();
        let shared = balancer.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut state = shared.lock().expect("a lock");
                let choice = usize::from(state.loads[1] < state.loads[0]);
                state.loads[choice] += 1;
                let (shared, server) = (shared.clone(), servers[choice].clone());
                std::thread::spawn(move || {
                    let _ = Self::relay(&shared, &client, &server);
                    shared.lock().expect("a lock").loads[choice] -= 1;
                });
            }
        });
        (balancer, address)
    }

    /// Ends the connections to the servers, and tells their clients nothing.
    fn vanish(&mut self) {
        self.links.drain().for_each(|(_, server)| drop(server.shutdown(Shutdown::Both)));
    }

    fn relay(this: &Mutex<Self>, mut client: &TcpStream, server: &str) -> std::io::Result<()> {
        let mut server = &TcpStream::connect(server)?;
        let port = client.peer_addr()?.port();
        this.lock().expect("a lock").links.insert(port, server.try_clone()?);
        std::thread::scope(|scope| {
            scope.spawn(move || {
                let _ = std::io::copy(&mut server, &mut client);
                if this.lock().expect("a lock").links.remove(&port).is_some() {
                    let _ = client.shutdown(Shutdown::Both);
                }
            });
            let mut bytes = [0; 1 << 14];
            while let Ok(length @ 1..) = client.read(&mut bytes) {
                this.lock().expect("a lock").sent += &String::from_utf8_lossy(&bytes[..length]);
                let _ = server.write_all(&bytes[..length]);
            }
            server.shutdown(Shutdown::Both)
        })
    }
}

fn a_long_query_behind_a_balancer_finishes(p: &Project) {
    let server = Server::start(p.kind, &[]);
    let first = Database::new(p.kind);
    let host_of = |url: &str| url.split(['@', '/']).nth(3).expect("a host").to_owned();
    let hosts = [host_of(&first.url), host_of(&server.url)];
    Connection::new(p.kind, &server.url).sql(&format!("CREATE DATABASE {}", first.name()));
    let second = Connection::new(p.kind, &first.url.replace(&hosts[0], &hosts[1]));
    let close_gate = |replica: &Connection| {
        let gate = replica.connect();
        gate.sql("CREATE TABLE IF NOT EXISTS gate (n INTEGER)");
        gate.sql(p.kind.pick("", "BEGIN; LOCK TABLE gate", "LOCK TABLES gate WRITE"));
        gate
    };
    let (balancer, address) = Balancer::before(hosts.clone());
    let sent = |text: &str| balancer.lock().expect("a lock").sent.matches(text).count();
    let running = || first.statements("%AS n FROM gate%") + second.statements("%AS n FROM gate%");
    let plain = p.kind.pick("", "sslmode=disable", "ssl-mode=disabled");
    let url = first.url.replace(&hosts[0], &address);
    p.settings(&format!("lease = '10m'\nsources.erp = '{url}?{plain}'"));
    define(p, "long", "SELECT MAX(n) AS n FROM gate");
    let gates = [close_gate(&first), close_gate(&second)];
    p.choose_own_transport();
    p.controller();
    // Its own short lease makes it probe often, and the controller's long one keeps it alive.
    let start_taskserver = || p.spawn(p.command(&["taskserver"]).env("ROWCALL_LEASE", "1s"));
    let taskserver = start_taskserver();

    p.submit("e", "long", "");
    wait_until("the query", || running() == 1);
    let queries = sent("FROM gate");
    wait_until("four probes", || sent(p.kind.pick("", "pg_locks", "IS_USED_LOCK")) >= 4);
    assert_eq!(sent("FROM gate"), queries);
    drop(gates);
    assert_eq!(p.ended("e"), "COMPLETED");

    // A connection that has really died is still found out. A new task server has no others.
    taskserver.terminate();
    start_taskserver();
    let gates = [close_gate(&first), close_gate(&second)];
    p.submit("cut", "long", "");
    wait_until("the query", || running() == 1);
    balancer.lock().expect("a lock").vanish();
    drop(gates);
    assert_eq!(p.ended("cut"), "COMPLETED");

    let _gates = [close_gate(&first), close_gate(&second)];
    p.submit("stopped", "long", "");
    wait_until("the query", || running() == 1);
    p.obey("stopped", "kill", "a");
    wait_until("the query to be ended", || running() == 0);
}
