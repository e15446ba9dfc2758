//! Requests that are repeated, or whose answer is lost.

#![allow(clippy::unwrap_used, reason = "these are tests, though a macro makes them so")]

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;

use rowcall_testkit::{
    Kind, Project, Proxy, Server, Signal, assert_mentions, on_databases, on_every_database,
};
use serde_json::json;

on_every_database!(a_command_with_a_key_is_given_once);
on_databases!([postgres, mariadb, mysql]:
    a_request_whose_answer_is_lost_is_found_to_be_stored,
    a_request_may_be_stored_if_the_database_dies_before_its_answer,
);
on_databases!(ignore = "needs ActiveMQ: run scripts/test", [sqlite]:
    the_jms_example_gets_its_outcome_across_a_restart_of_the_broker);

const FILE: &str = "[maps.m.steps]\na = { task = 'WORK' }\n\
                    [schedules.s]\nmap = 'm'\ncron = '0 0 1 1 *'";
const COMMANDS: &str = "/api/events/e/commands";

fn a_command_with_a_key_is_given_once(p: &Project) {
    p.map("m").step("a", "WORK");
    p.fail("e/a");
    let console = p.listen(&["serve"]);
    assert_eq!(p.run("e", "m", ""), "FAILED");
    let restart = json!({ "command": "RESTART", "refresh": true, "key": "second try" });
    std::thread::scope(|threads| {
        for _ in 0..3 {
            threads
                .spawn(|| console.post(COMMANDS, json!({ "command": "RESTART", "key": "first" })));
        }
    });
    p.wait_for("SELECT status, execution FROM bt_eventsrunlog", "FAILED|2");
    p.rowcall(&["restart", "e", "--key", "first"]).ok();

    p.mend("e/a");
    p.rowcall(&["restart", "e", "--refresh", "--key", "second try"]).ok();
    p.wait_for("SELECT status, execution FROM bt_eventsrunlog", "COMPLETED|3");
    assert_eq!(console.post(COMMANDS, &restart).json(200)["result"], "OK");
    assert_eq!(p.starts().len(), 3);

    console.post(COMMANDS, json!({ "command": "ABANDON", "key": "first" })).refuses(409, "key");
    console.post(COMMANDS, json!({ "command": "ABANDON", "key": "" })).refuses(400, "key");
    let by_sql =
        "INSERT INTO bt_commands (eventid, command, commandkey) VALUES ('e', 'RESTART', 'first')";
    assert!(p.try_rows(by_sql).is_err());
    assert_eq!(
        p.rows("SELECT command FROM bt_commands ORDER BY id"),
        ["RESTART", "REFRESH", "RESTART"]
    );
}

fn a_request_whose_answer_is_lost_is_found_to_be_stored(p: &Project) {
    let proxy = Proxy::before(p);
    let through = |args: &[&str]| p.rowcall(&[args, &["--database", &proxy.url]].concat()).ok();
    let console = p.listen(&["console", "--database", &proxy.url]);
    proxy.lose_commit_replies(1);
    p.write("m.toml", FILE);
    assert_mentions(&through(&["apply", "m.toml"]), &["Applied 1 map"]);
    through(&["submit", "m", "--event-id", "e"]);
    console.post("/api/events", json!({ "nodemapid": "m" })).json(201);
    assert_eq!((p.count("bt_events"), proxy.lost_replies()), (2, 3));

    let _hold = p.hold("e/a");
    p.serve();
    p.wait_for_start("e/a");
    assert_mentions(&through(&["suspend", "e"]), &["SUSPENDED"]);
    let resumed = console.post(COMMANDS, json!({ "command": "RESUME" }));
    assert!([200, 202].contains(&resumed.status), "{}", resumed.body);
    p.wait_for("SELECT command, result FROM bt_commands ORDER BY id", "SUSPEND|OK\nRESUME|OK");
}

fn a_request_may_be_stored_if_the_database_dies_before_its_answer(p: &Project) {
    let proxy = Proxy::before(p);
    let console = p.listen(&["console", "--database", &proxy.url]);
    let dying = |args: &[&str]| {
        proxy.refuse_after_commit();
        let told = p.rowcall(&[args, &["--database", &proxy.url]].concat()).exits(1);
        assert_mentions(&told, &["may be stored"]);
        told.split_whitespace().last().unwrap().to_owned()
    };
    p.write("m.toml", FILE);
    dying(&["apply", "m.toml"]);
    assert_mentions(&p.rowcall(&["apply", "m.toml"]).ok(), &["Nothing to change"]);
    let eventid = dying(&["submit", "m"]);
    p.rowcall(&["submit", "m", "--event-id", &eventid]).ok();
    let key = dying(&["suspend", &eventid]);
    p.rowcall(&["suspend", &eventid, "--key", &key]).ok();
    assert_eq!((p.count("bt_events"), p.count("bt_commands")), (1, 1));

    let backfill = ["backfill", "s", "--from", "2020-01-01", "--to", "2020-01-01"];
    dying(&backfill);
    assert_mentions(&p.rowcall(&backfill).ok(), &["has an event already"]);
    dying(&["schedules", "s", "--disable"]);

    for (path, request) in [
        ("/api/maps", json!({ "text": FILE.replace("WORK", "NOOP") })),
        ("/api/events", json!({ "nodemapid": "m", "eventid": "e" })),
        (COMMANDS, json!({ "command": "SUSPEND", "key": "k" })),
    ] {
        proxy.refuse_after_commit();
        // A read replaces the connections that the last outage has cut.
        console.read("/api/maps");
        console.post(path, &request).refuses(503, "may be stored");
        proxy.heal();
        let repeated = console.post(path, &request);
        assert!([200, 202].contains(&repeated.status), "{}", repeated.body);
    }
    assert_eq!((p.count("bt_events"), p.count("bt_commands")), (3, 2));
}

fn the_jms_example_gets_its_outcome_across_a_restart_of_the_broker(p: &Project) {
    let broker = Server::activemq(&[]);
    p.choose_own_transport();
    let url = &broker.url;
    p.settings(&format!("[broker]\nurl = '{url}'\noutcomes = '/topic/rowcall.outcomes'"));
    p.map("annual-report").step("a", "WORK");
    let hold = p.hold("annual-report-2025/a");
    p.start(&["serve", "--no-console"]);
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/jms/SubmitAndWait.java");
    let jms = std::fs::read_to_string(broker.path("jms")).unwrap();
    let args = ["-cp", "/usr/share/activemq/lib/*", example.to_str().unwrap(), jms.trim(), "2025"];
    let login = [("BROKER_USER", "rowcall"), ("BROKER_PASSWORD", "hunter2")];
    let java = p.spawn(p.program("java", &args).envs(login));
    p.wait_for_start("annual-report-2025/a");

    // The outcome is published before the program can have connected again.
    java.signal(Signal::SIGSTOP);
    broker.restart();
    hold.release();
    assert_eq!(p.ended("annual-report-2025"), "COMPLETED");
    p.wait_for("SELECT COUNT(*) FROM bt_outcomes", "0");
    java.signal(Signal::SIGCONT);
    assert_mentions(&java.wait().ok(), &["annual-report-2025", "COMPLETED"]);
}

/// The first frames that a task server sends to a broker which refuses its login.
fn logins(password: &str, count: usize) -> Vec<String> {
    let p = Project::new(env!("CARGO_BIN_EXE_rowcall"), Kind::Sqlite);
    p.choose_own_transport();
    let broker = TcpListener::bind("127.0.0.1:0").unwrap();
    p.settings(&format!(
        "broker.url = 'stomp://batch:{password}@{}'",
        broker.local_addr().unwrap()
    ));
    let refusals = std::thread::spawn(move || {
        let refuse = |stream: std::io::Result<std::net::TcpStream>| {
            let (mut stream, mut frame) = (stream.unwrap(), Vec::new());
            BufReader::new(&stream).read_until(0, &mut frame).unwrap();
            stream.write_all(b"ERROR\nmessage:unknown login\n\n\0").unwrap();
            String::from_utf8(frame).unwrap()
        };
        broker.incoming().take(count).map(refuse).collect()
    });
    assert_mentions(&p.rowcall(&["taskserver"]).exits(1), &["unknown login"]);
    rowcall_testkit::wait_until("all logins", || refusals.is_finished());
    refusals.join().unwrap()
}

#[test]
fn the_headers_of_connect_are_not_escaped() {
    assert_mentions(&logins("a%3Ab%5Cd", 1)[0], &["CONNECT\n", "\npasscode:a:b\\d\n"]);
    // ActiveMQ Classic would read `\n` as a line break, so this one gets a second try.
    let frames = logins("a%5Cn", 2);
    assert_mentions(&frames[0], &["CONNECT\n", "\npasscode:a\\n\n"]);
    assert_mentions(&frames[1], &["STOMP\n", "\npasscode:a\\\\n\n"]);
    assert_mentions(&logins("a%0Ab", 1)[0], &["STOMP\n", "\npasscode:a\\nb\n"]);
}
