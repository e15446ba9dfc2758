//! Patterns of file names, in waits and in readers.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use rowcall_testkit::{Project, assert_mentions, on_databases, wait_until};

use crate::chunk_support::{chunk, failure, ids_in};

on_databases!([sqlite]:
    names_that_are_not_utf8_match_like_others,
    a_pattern_that_begins_with_a_dot_finds_hidden_files,
    a_folder_in_place_of_a_file_is_named,
);

fn wait(p: &Project, name: &str, file: &str) {
    p.tasks(&format!("[tasks.{name}]\nkind = 'wait'\nfile = '{file}'\nstable_for = 0"));
    p.map(name).step("a", name);
}

fn load(p: &Project, path: &str) {
    p.sql("CREATE TABLE t (id INTEGER)");
    let writer = "writer = { kind = 'table', table = 't' }";
    chunk(p, "load", &format!("reader = {{ kind = 'csv', path = '{path}' }}\n{writer}"));
}

fn names_that_are_not_utf8_match_like_others(p: &Project) {
    p.write("in/a.csv", "id\n1\n");
    for (gbk, text) in [(b"\xd6\xd0.txt", "id\n9\n"), (b"\xd6\xd0.csv", "id\n2\n")] {
        std::fs::write(p.path("in").join(OsStr::from_bytes(gbk)), text).expect("a file");
    }
    wait(p, "wait", "in/*.csv");
    load(p, "in/*.csv");
    p.serve();

    assert_eq!([p.run("e", "wait", ""), p.run("f", "load", "")], ["COMPLETED"; 2]);
    assert_eq!(p.event("e", "outputs"), r#"{"found":"in/a.csv;in/\\xd6\\xd0.csv"}"#);
    assert_eq!(ids_in(p, "t"), "1 2");
}

fn a_pattern_that_begins_with_a_dot_finds_hidden_files(p: &Project) {
    p.write("in/.done_1", "id\n1\n");
    p.write("in/done_2", "id\n2\n");
    load(p, "in/.done_*");
    wait(p, "hidden", "in/.done_*");
    wait(p, "plain", "in/*done_*");
    p.serve();

    assert_eq!(["load", "hidden", "plain"].map(|map| p.run(map, map, "")), ["COMPLETED"; 3]);
    assert_eq!(ids_in(p, "t"), "1");
    assert_eq!(p.event("hidden", "outputs"), r#"{"found":"in/.done_1"}"#);
    assert_eq!(p.event("plain", "outputs"), r#"{"found":"in/done_2"}"#);
}

fn a_folder_in_place_of_a_file_is_named(p: &Project) {
    p.write("in/31/a.csv", "id\n1\n");
    wait(p, "exact", "in/{day}");
    wait(p, "pattern", "in/{day}*");
    load(p, "in/{day}*");
    p.serve();

    for map in ["exact", "load"] {
        assert_mentions(&failure(p, map, map, "day=31"), &["in/31 is a folder", "in/31/*"]);
    }
    p.submit("e", "pattern", "day=31");
    wait_until("the reason", || p.rowcall(&["logs", "e"]).stdout.contains("in/31 is a folder"));
    p.write("in/31.csv", "");
    assert_eq!(p.ended("e"), "COMPLETED");
}
