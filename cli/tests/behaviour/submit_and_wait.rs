//! The programs of examples/submit-by-sql, with their real clients and drivers.

use rowcall_testkit::{Kind, Process, Project, assert_mentions, on_databases};

on_databases!([postgres]: from_psql, from_python);
on_databases!([postgres, mariadb, mysql]: from_java);

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/submit-by-sql");

/// `start` takes the event's id, its map and its parameters.
fn submits_once_and_waits(p: &Project, failure: i32, start: impl Fn([&str; 3]) -> Process) {
    p.sql("CREATE TABLE requests (eventid VARCHAR(200))");
    p.tasks("[tasks.ANSWER]\nkind = 'sql'\nsql = 'select :item as answer'");
    let map = p.map("m");
    map.step("a", "WORK");
    map.step("b", "ANSWER").after("a");
    let hold = p.hold("it's/a");
    p.serve();

    let callers = [1, 2].map(|requests| {
        let caller = start(["it's", "m", "item=north"]);
        p.wait_for("SELECT COUNT(*) FROM requests", &requests.to_string());
        caller
    });
    p.wait_for_start("it's/a:north");
    assert!(callers.iter().all(Process::is_running));
    hold.release();
    for caller in callers {
        assert_mentions(&caller.wait().ok(), &["COMPLETED", r#"{"answer":"north"}"#]);
    }
    assert_eq!(p.starts(), ["it's/a:north"]);

    p.fail("bad/a");
    assert_mentions(&start(["bad", "m", ""]).wait().exits(failure), &["FAILED", "told to fail"]);
}

fn from_psql(p: &Project) {
    submits_once_and_waits(p, 3, |[eventid, map, params]| {
        let file = format!("{EXAMPLES}/submit_and_wait.psql");
        let mut psql = p.program("psql", &["-X", &p.url, "-f", &file]);
        for (name, value) in [("eventid", eventid), ("map", map), ("params", params)] {
            psql.args(["-v", &format!("{name}={value}")]);
        }
        p.spawn(&mut psql)
    });
}

fn from_python(p: &Project) {
    let file = format!("{EXAMPLES}/submit_and_wait.py");
    submits_once_and_waits(p, 1, |event| {
        p.spawn(p.python_tool("python", &[&file, &p.url]).args(event))
    });
}

fn from_java(p: &Project) {
    let (scheme, jar) = match p.kind {
        Kind::Postgres => ("postgresql", "/usr/share/java/postgresql.jar"),
        _ => ("mariadb", "/usr/share/java/mariadb-java-client.jar"),
    };
    let (_, rest) = p.url.split_once("://").expect("a URL");
    let (login, address) = rest.rsplit_once('@').expect("a login");
    let url = format!("jdbc:{scheme}://{address}?user={}", login.replacen(':', "&password=", 1));
    let file = format!("{EXAMPLES}/SubmitAndWait.java");
    p.spawn(&mut p.program("javac", &["-d", ".", &file])).wait().ok();
    let java = ["-cp", &format!("{jar}:."), "SubmitAndWait", &url];
    submits_once_and_waits(p, 1, |event| p.spawn(p.program("java", &java).args(event)));
}
