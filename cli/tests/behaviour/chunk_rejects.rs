//! `rejects`: the file of a chunk task's skipped records.

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};

use crate::chunk_support::{GATE, Gate, LOAD, chunk, define, failure, ids, ids_in};

on_every_database!(
    rejects_has_each_record_once_across_kills_and_restarts,
    each_partition_writes_its_rejects,
);
on_databases!([sqlite]:
    rejects_is_a_csv_file_that_replaces_the_last_one,
    rejects_that_cannot_be_written_fail_the_task_before_it_loads,
    rejects_must_have_a_file_of_its_own,
);

/// The file, line and record of each entry of a file in JSON Lines. Each must have a cause.
fn rejects(p: &Project, file: &str) -> Vec<String> {
    let entry = |line: &str| {
        let it: serde_json::Value = serde_json::from_str(line).expect("JSON");
        assert!(it["cause"].as_str().is_some_and(|cause| !cause.is_empty()), "{line}");
        format!("{}:{}:{}", it["file"], it["line"], it["record"]).replace('"', "")
    };
    p.read(file).lines().map(entry).collect()
}

fn rejects_has_each_record_once_across_kills_and_restarts(p: &Project) {
    p.settings("lease = '2s'");
    p.sql("CREATE TABLE t (id INTEGER CHECK (id NOT IN (2, 4, 7, 8)))");
    p.write("in.csv", ids(10));
    let keys = "commit_every = 3\nskip_limit = '{skips}'\nrejects = 'bad/{day}.jsonl'";
    chunk(p, "LOAD", &format!("{keys}\nprocessors = [{GATE}]\n{LOAD}"));
    let gate = Gate::at(p, 5);
    let [_, server] = p.serve();
    p.submit("e", "LOAD", "day=mon,skips=3");
    gate.reached();
    server.kill();
    gate.open();
    p.taskserver("second");
    assert_eq!(p.ended("e"), "FAILED");
    let files = || std::fs::read_dir(p.path("bad")).expect("a folder").count();
    assert_eq!(files(), 0);
    assert_eq!(p.order("e", "RESTART", "", "skips=4"), "OK");
    assert_eq!((p.ended("e"), ids_in(p, "t")), ("COMPLETED".into(), "1 3 5 6 9 10".into()));
    let expected = ["in.csv:3:2", "in.csv:5:4", "in.csv:8:7", "in.csv:9:8"];
    assert_eq!((rejects(p, "bad/mon.jsonl"), files()), (expected.map(String::from).into(), 1));
}

fn each_partition_writes_its_rejects(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER)");
    let line = |id| if id % 2 == 0 { format!("{id}x") } else { format!("{id}") };
    p.write("in.csv", (1..=900).fold("id\n".to_owned(), |text, id| text + &line(id) + "\n"));
    let keys = "partitions = 2\nskip_limit = 900\nrejects = 'bad-{partition}.jsonl'";
    define(p, "LOAD", &format!("{keys}\n{LOAD}"));
    let map = p.map("m");
    map.step("cut", "LOAD.cut");
    map.step("load", "LOAD").after("cut").splitby("partition");
    p.serve();
    assert_eq!(p.run("e", "m", ""), "COMPLETED");
    let expected: Vec<_> =
        (2..=900).step_by(2).map(|id| format!("in.csv:{}:{id}x", id + 1)).collect();
    assert_eq!([rejects(p, "bad-1.jsonl"), rejects(p, "bad-2.jsonl")].concat(), expected);
}

fn rejects_is_a_csv_file_that_replaces_the_last_one(p: &Project) {
    let keys = "atomic = true\ncommit_every = 2\nskip_limit = 2\nrejects = 'out/bad.csv'\n\
                processors = [{ kind = 'convert', fields = { id = 'integer' } }]";
    let copy = LOAD.replace("'table', table = 't'", "'csv', path = 'out/good.csv'");
    chunk(p, "COPY", &format!("{keys}\n{copy}"));
    p.write("in.csv", "id,name\n1,a\ntwo,\"b\"\n3,c\n=SUM(1),d\n");
    p.serve();
    assert_eq!(p.run("e", "COPY", ""), "COMPLETED");
    assert_eq!(p.read("out/good.csv"), "id,name\n1,a\n3,c\n");
    let bad = p.read("out/bad.csv");
    let [header, first, second] = bad.lines().collect::<Vec<_>>()[..] else { panic!("{bad}") };
    assert_eq!(header, "file,line,cause,record");
    assert!(first.starts_with("in.csv,3,") && first.ends_with(r#","two,""b""""#), "{first}");
    assert!(second.starts_with("in.csv,5,") && second.ends_with(r#","'=SUM(1),d""#), "{second}");

    p.write("in.csv", "id,name\n1,a\n");
    assert_eq!(p.run("clean", "COPY", ""), "COMPLETED");
    assert_eq!(p.read("out/bad.csv"), "file,line,cause,record\n");
}

fn rejects_that_cannot_be_written_fail_the_task_before_it_loads(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER)");
    p.write("in.csv", ids(3));
    p.write("blocked", "");
    chunk(p, "LOAD", &format!("rejects = '{{folder}}/bad.csv'\n{LOAD}"));
    p.map("split").step("a", "LOAD").splitby("n");
    p.serve();
    assert_mentions(&failure(p, "e", "LOAD", "folder=blocked"), &["bad.csv cannot be written"]);
    assert_eq!(p.count("t"), 0);
    assert_mentions(&failure(p, "f", "split", "folder=out,n=1..2"), &["writes out/bad.csv too"]);
}

fn rejects_must_have_a_file_of_its_own(p: &Project) {
    let glob = LOAD.replace("in.csv", "in/*.csv");
    let tasks = [
        format!("rejects = './in.csv'\n{LOAD}"),
        format!("rejects = 'in/bad.csv'\n{glob}"),
        format!("rejects = 'bad.csv'\npartitions = 2\n{LOAD}"),
    ];
    let tasks =
        tasks.iter().zip(1..).map(|(keys, n)| format!("[tasks.T{n}]\nkind = 'chunk'\n{keys}\n"));
    p.write("a.toml", tasks.collect::<String>());
    assert_mentions(
        &p.rowcall(&["check", "a.toml"]).exits(1),
        &["also has the path in.csv", "also has the path in/*.csv", "put {partition} in the path"],
    );
}
