//! Files that are still being written, and paths that name no file.

use std::fs::File;
use std::io::Write;
use std::time::SystemTime;

use rowcall_testkit::{Project, assert_mentions, on_databases, wait_until};

use crate::chunk_support::{GATE, Gate, LOAD, chunk, failure, ids_in};

on_databases!([sqlite]:
    a_file_that_grows_fails_its_load_and_a_restart_loads_the_rest,
    a_file_that_is_open_for_writing_has_not_arrived,
    a_marker_tells_that_files_are_complete,
    a_url_is_no_path,
);
on_databases!([postgres]: a_file_that_grows_during_the_last_write_fails_its_load);

fn append(p: &Project, file: &str, text: &str) {
    let mut file = File::options().append(true).open(p.path(file)).expect("a file");
    file.write_all(text.as_bytes()).expect("a write");
}

#[track_caller]
fn wait_for_log(p: &Project, eventid: &str, text: &str) {
    p.wait_for_node(eventid, "a", "RUNNING");
    wait_until(text, || p.rowcall(&["logs", eventid]).ok().contains(text));
    assert_eq!(p.event(eventid, "status"), "RUNNING");
}

fn a_file_that_grows_fails_its_load_and_a_restart_loads_the_rest(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER)");
    // The record that is cut short ends a chunk that is not the last.
    p.write("in.csv", "id\n10\n20\n30\n4");
    chunk(p, "LOAD", &format!("commit_every = 2\nprocessors = [{GATE}]\n{LOAD}"));
    let gate = Gate::at(p, 4);
    p.serve();
    p.submit("e", "LOAD", "");
    gate.reached();
    append(p, "in.csv", "0\n50\n");
    gate.open();
    assert_eq!((p.ended("e"), ids_in(p, "t")), ("FAILED".into(), "10 20".into()));
    assert_mentions(&p.event("e", "message"), &["in.csv grew from 13 to 18 bytes"]);
    p.obey("e", "RESTART", "");
    assert_eq!((p.ended("e"), ids_in(p, "t")), ("COMPLETED".into(), "10 20 30 40 50".into()));
}

fn a_file_that_grows_during_the_last_write_fails_its_load(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER UNIQUE)");
    p.write("in.csv", "id\n10\n2");
    chunk(p, "LOAD", LOAD);
    let other = p.connect();
    other.sql("BEGIN; INSERT INTO t VALUES (10)");
    p.serve();
    p.submit("e", "LOAD", "");
    p.wait_for_statements("COPY t %", 1);
    append(p, "in.csv", "0\n");
    other.sql("ROLLBACK");
    assert_eq!((p.ended("e"), p.count("t")), ("FAILED".into(), 0));
    assert_mentions(&p.event("e", "message"), &["in.csv grew"]);
}

fn a_file_that_is_open_for_writing_has_not_arrived(p: &Project) {
    p.tasks("[tasks.QUICK]\nkind = 'wait'\nfile = 'in.csv'\nstable_for = 0");
    p.tasks("[tasks.PLAIN]\nkind = 'wait'\nfile = 'in.csv'");
    p.map("quick").step("a", "QUICK");
    p.map("plain").step("a", "PLAIN");
    let upload = File::create(p.path("in.csv")).expect("a file");
    p.serve();
    p.submit("quick", "quick", "");
    p.submit("plain", "plain", "");
    wait_for_log(p, "plain", "must not change for 30s");
    wait_for_log(p, "quick", "in.csv is still open for writing in process");
    drop(upload);
    assert_eq!(p.ended("quick"), "COMPLETED");
}

fn a_marker_tells_that_files_are_complete(p: &Project) {
    p.tasks("[tasks.FILES]\nkind = 'wait'\nfile = 'in/*'\ndone = 'in/{day}.done'");
    p.map("m").step("a", "FILES");
    p.write("in/a.csv", "");
    p.serve();
    p.submit("e", "m", "day=mon");
    wait_for_log(p, "e", "its marker is not");
    let stale = File::create(p.path("stale")).expect("a file");
    stale.set_modified(SystemTime::UNIX_EPOCH).expect("a time");
    std::fs::rename(p.path("stale"), p.path("in/mon.done")).expect("a rename");
    wait_for_log(p, "e", "the marker in/mon.done is older than in/a.csv");
    p.write("in/b.csv", "");
    p.write("in/mon.done", "2 files");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.event("e", "outputs"), r#"{"found":"in/a.csv;in/b.csv"}"#);
}

fn a_url_is_no_path(p: &Project) {
    let copy = |from: &str, to: &str| {
        format!(
            "reader = {{ kind = 'csv', path = '{from}' }}\nwriter = {{ kind = 'csv', path = '{to}' }}"
        )
    };
    let definitions = [
        format!("[tasks.A]\nkind = 'chunk'\n{}", copy("in.csv", "s3://bucket/out.csv")),
        format!("[tasks.B]\nkind = 'chunk'\n{}", copy("sftp://host/in.csv", "out.csv")),
        format!("[tasks.C]\nkind = 'chunk'\nroot = 'gs://bucket'\n{LOAD}"),
        format!("[tasks.D]\nkind = 'chunk'\nrejects = 'hdfs://bad.csv'\n{LOAD}"),
        "[tasks.E]\nkind = 'wait'\nfile = 'ftp://host/in.csv'".to_owned(),
        "[tasks.F]\nkind = 'wait'\nfile = 'in.csv'\ndone = 'smb://host/done'".to_owned(),
        "[writers.G]\nkind = 'xlsx'\npath = 'file:/out.xlsx'".to_owned(),
    ];
    p.write("a.toml", definitions.join("\n"));
    let schemes = ["'s3:'", "'sftp:'", "'gs:'", "'hdfs:'", "'ftp:'", "'smb:'", "'file:'"];
    assert_mentions(&p.rowcall(&["check", "a.toml"]).exits(1), &schemes);

    p.write("in.csv", "id\n1\n");
    chunk(p, "COPY", &copy("in.csv", "{to}/out.csv"));
    p.serve();
    assert_mentions(&failure(p, "e", "COPY", "to=s3://bucket"), &["'s3:'", "URL"]);
    assert!(!p.path("s3:").exists());
}
