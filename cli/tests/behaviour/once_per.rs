//! `once_per` and `archive`.

use rowcall_testkit::{Project, Remote, assert_mentions, on_databases, on_every_database};

use crate::chunk_support::{GATE, Gate, chunk, define, failure, ids, ids_in, trigger};
use crate::docs::sh;
use crate::locations::on_both_servers;

on_every_database!(
    a_file_is_loaded_once_unless_an_operator_allows_more,
    the_claim_commits_with_the_data,
    a_half_loaded_file_that_is_mended_is_not_loaded_again,
    an_archive_is_finished_by_the_next_attempt,
);
on_databases!([postgres, mariadb, mysql]: of_two_events_at_once_one_loads_the_file);
on_databases!([sqlite]:
    a_name_counts_whatever_the_content,
    files_without_records_are_no_duplicates,
    partitions_share_their_claim,
    a_restart_reads_the_archived_files,
    an_archive_replaces_nothing,
    what_cannot_work_is_refused_before_the_load,
);
on_both_servers!(a_remote_file_is_loaded_once_and_archived, loads_at_once_archive_every_file);

fn load(p: &Project, path: &str, keys: &str) {
    p.sql("CREATE TABLE t (id INTEGER PRIMARY KEY)");
    let writer = "writer = { kind = 'table', table = 't' }";
    chunk(p, "LOAD", &format!("reader = {{ kind = 'csv', path = '{path}' }}\n{writer}\n{keys}"));
}

fn a_file_is_loaded_once_unless_an_operator_allows_more(p: &Project) {
    load(p, "{file}", "once_per = 'content'\nundo = 'delete from t'\ncommit_every = 2");
    p.write("a.csv", ids(5));
    sh(p, "gzip < a.csv > b.gz");
    p.serve();
    assert_eq!(p.run("first", "LOAD", "file=a.csv"), "COMPLETED");
    p.obey("first", "RESTART", "a");
    assert_eq!(p.ended("first"), "COMPLETED");
    p.rowcall(&["purge", "first"]).ok();

    let parts =
        ["b.gz is a duplicate", "the event 'first' has loaded it as a.csv", "rowcall_reload=first"];
    assert_mentions(&failure(p, "second", "LOAD", "file=b.gz"), &parts);
    assert_mentions(
        &failure(p, "first", "LOAD", "file=a.csv,rowcall_reload=other"),
        &["a.csv is a duplicate"],
    );
    p.sql("DELETE FROM t");
    assert_eq!(p.order("second", "RESTART", "", "rowcall_reload=first"), "OK");
    assert_eq!(
        (p.ended("second"), ids_in(p, "t")),
        ("COMPLETED".to_owned(), "1 2 3 4 5".to_owned())
    );
    assert_mentions(
        &failure(p, "third", "LOAD", "file=a.csv,rowcall_reload=first"),
        &["the event 'second'"],
    );
}

fn the_claim_commits_with_the_data(p: &Project) {
    load(p, "a.csv", "once_per = 'content'\ncommit_every = '{every}'");
    trigger(p, "INSERT ON t", "NEW.id = 4");
    p.write("a.csv", ids(6));
    p.serve();
    assert_mentions(&failure(p, "nothing", "LOAD", "every=9"), &["not tonight"]);
    assert_mentions(&failure(p, "half", "LOAD", "every=2"), &["not tonight"]);
    p.sql("DELETE FROM faults");
    p.obey("nothing", "RESTART", "");
    assert_eq!(p.ended("nothing"), "FAILED");
    assert_mentions(&p.attempts("nothing", "message").concat(), &["the event 'half'"]);
    p.obey("half", "RESTART", "");
    assert_eq!(
        (p.ended("half"), ids_in(p, "t")),
        ("COMPLETED".to_owned(), "1 2 3 4 5 6".to_owned())
    );
}

fn of_two_events_at_once_one_loads_the_file(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER)");
    let parts =
        format!("{}\nprocessors = [{GATE}]\nonce_per = 'content'", crate::chunk_support::LOAD);
    chunk(p, "PLAIN", &format!("{parts}\ncommit_every = 10"));
    chunk(p, "ATOMIC", &format!("{parts}\ncommit_every = 10\natomic = true"));
    p.write("in.csv", ids(30));
    p.serve();
    for (round, map) in ["PLAIN", "ATOMIC"].into_iter().enumerate() {
        p.write("seen", "");
        let (gate, events) = (Gate::at(p, 1), [format!("{map}1"), format!("{map}2")]);
        events.iter().for_each(|eventid| p.submit(eventid, map, ""));
        rowcall_testkit::wait_until("both loads", || p.read("seen") == "1\n1\n");
        gate.open();
        let ends = events.each_ref().map(|it| p.ended(it));
        let loser = ends.iter().position(|it| it == "FAILED").expect("one that fails");
        assert_eq!((&*ends[1 - loser], p.count("t")), ("COMPLETED", 30 * (round + 1)));
        assert_mentions(
            &p.attempts(&events[loser], "message").concat(),
            &[&format!("'{}'", events[1 - loser])],
        );
    }
}

fn a_name_counts_whatever_the_content(p: &Project) {
    load(p, "in/{day}/*.csv", "once_per = 'name'");
    p.write("in/1/a.csv", "id\n1\n");
    p.write("in/2/a.csv", "id\n2\n");
    p.serve();
    assert_eq!([p.run("one", "LOAD", "day=1"), p.run("two", "LOAD", "day=2")], ["COMPLETED"; 2]);
    p.write("in/1/a.csv", "id\n3\n");
    p.write("in/1/0.csv", "id\n4\n");
    assert_mentions(&failure(p, "again", "LOAD", "day=1"), &["in/1/a.csv is a duplicate", "'one'"]);
    assert_eq!(ids_in(p, "t"), "1 2");
}

fn files_without_records_are_no_duplicates(p: &Project) {
    load(p, "in/{day}/*.csv", "once_per = 'content'");
    p.serve();
    for day in ["1", "2"] {
        p.write(&format!("in/{day}/empty.csv"), "id\n");
        p.write(&format!("in/{day}/full.csv"), format!("id\n{day}\n"));
        assert_eq!(p.run(day, "LOAD", &format!("day={day}")), "COMPLETED");
    }
    p.write("in/3/a.csv", "id\n3\n");
    p.write("in/3/b.csv", "id\n3\n");
    assert_mentions(&failure(p, "3", "LOAD", "day=3"), &["in/3/a.csv", "in/3/b.csv"]);
    assert_eq!(ids_in(p, "t"), "1 2");
}

fn partitions_share_their_claim(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER)");
    define(
        p,
        "LOAD",
        &format!("{}\npartitions = 4\nonce_per = 'content'", crate::chunk_support::LOAD),
    );
    let map = p.map("m");
    map.step("cut", "LOAD.cut");
    map.step("load", "LOAD").after("cut").splitby("partition");
    p.write("in.csv", ids(4000));
    p.serve();
    assert_eq!(p.run("e", "m", ""), "COMPLETED");
    assert_mentions(&failure(p, "f", "m", ""), &["in.csv is a duplicate", "the event 'e'"]);
    assert_eq!(p.count("t"), 4000);
}

fn an_archive_is_finished_by_the_next_attempt(p: &Project) {
    load(p, "in/*/*.csv", "archive = 'done/{day}/'");
    p.write("in/x/a.csv", "id\n1\n");
    p.write("in/y/a.csv", "id\n2\n");
    // This file is in the way of the second folder.
    p.write("done/1/y", "");
    p.serve();
    assert_mentions(&failure(p, "e", "LOAD", "day=1"), &["archive: done/1/y/a.csv"]);
    assert_eq!(
        (p.read("done/1/x/a.csv"), ids_in(p, "t")),
        ("id\n1\n".to_owned(), "1 2".to_owned())
    );

    std::fs::remove_file(p.path("done/1/y")).expect("the file");
    p.write("in/x/a.csv", "id\n33\n");
    p.write("in/x/b.csv", "id\n4\n");
    p.obey("e", "RESTART", "");
    assert_eq!((p.ended("e"), ids_in(p, "t")), ("COMPLETED".to_owned(), "1 2".to_owned()));
    assert_eq!(
        sh(p, "find in done -type f | sort | xargs"),
        "done/1/x/a.csv done/1/y/a.csv in/x/a.csv in/x/b.csv\n"
    );
}

fn a_restart_reads_the_archived_files(p: &Project) {
    load(p, "in/{name}.csv", "archive = 'done'\nonce_per = 'name'\nundo = 'delete from t'");
    p.write("in/a.csv", "id\n1\n");
    p.serve();
    assert_eq!(p.run("e", "LOAD", "name=a"), "COMPLETED");
    let restart = |params| {
        assert_eq!(p.order("e", "RESTART", "a", params), "OK");
        format!("{} {}", p.ended("e"), ids_in(p, "t"))
    };
    p.write("done/a.csv", "id\n2\n");
    assert_eq!([restart(""), restart("")], ["COMPLETED 2"; 2]);

    p.write("in/a.csv", "id\n3\n");
    assert!(restart("").starts_with("FAILED"));
    assert_mentions(&p.attempts("e", "message").concat(), &["there is another in/a.csv now"]);
    std::fs::remove_file(p.path("done/a.csv")).expect("the file");
    assert_eq!(
        (restart(""), sh(p, "cat done/a-*.csv")),
        ("COMPLETED 3".to_owned(), "id\n3\n".to_owned())
    );
    p.write("in/b.csv", "id\n4\n");
    assert_eq!(restart("name=b"), "COMPLETED 4");
}

fn an_archive_replaces_nothing(p: &Project) {
    load(p, "in/pay.csv", "archive = 'done/'");
    p.serve();
    for id in ["1", "2"] {
        p.write("in/pay.csv", format!("id\n{id}\n"));
        assert_eq!(p.run(id, "LOAD", ""), "COMPLETED");
    }
    assert_eq!(sh(p, "ls in; cat done/pay.csv done/pay-????????.csv"), "id\n1\nid\n2\n");
}

fn what_cannot_work_is_refused_before_the_load(p: &Project) {
    load(p, "in/**/*.csv", "archive = '{folder}'");
    p.write("in/a.csv", ids(1));
    p.serve();
    assert_mentions(&failure(p, "e", "LOAD", "folder=in/done"), &["also matches in/done/a.csv"]);
    assert_mentions(&failure(p, "f", "LOAD", ""), &["'folder' is missing"]);
    assert_eq!(p.count("t"), 0);

    let writer = "writer = { kind = 'table', table = 't' }";
    define(
        p,
        "A",
        &format!(
            "reader = {{ kind = 'sql', sql = 'select 1 id', key = 'id' }}\n{writer}\nonce_per = 'name'"
        ),
    );
    define(p, "B", &format!("{}\npartitions = 2\narchive = 'done/'", crate::chunk_support::LOAD));
    assert_mentions(
        &p.rowcall(&["check"]).exits(1),
        &["need a reader of files", "does not go with partitions"],
    );
}

fn a_remote_file_is_loaded_once_and_archived(p: &Project, far: &Remote) {
    p.sql("CREATE TABLE t (id INTEGER)");
    p.tasks("[tasks.FILE]\nkind = 'wait'\nlocation = 'far'\nfile = 'in/*.csv'\nstable_for = 0");
    let reader = "reader = { kind = 'csv', location = 'far', path = '{file}' }";
    let keys = "once_per = 'content'\narchive = 'done/'\nundo = 'delete from t'";
    chunk(p, "LOAD", &format!("{reader}\nwriter = {{ kind = 'table', table = 't' }}\n{keys}"));
    p.sql("INSERT INTO bt_triggers (triggerid, nodemapid, watch) VALUES ('pay', 'LOAD', 'FILE')");
    far.put("in/a.csv", ids(3));
    p.serve();
    p.taskserver("other");
    p.wait_for_completed(1);
    assert_eq!(far.names(), ["done/a.csv"]);
    let first = p.text("SELECT eventid FROM bt_events");
    p.obey(&first, "RESTART", "a");
    assert_eq!(p.ended(&first), "COMPLETED");

    far.put("in/b.csv", ids(3));
    p.wait_for("SELECT COUNT(*) FROM bt_eventsrunlog WHERE status = 'FAILED'", "1");
    assert_mentions(
        &p.text("SELECT message FROM bt_tasksrunlog WHERE status = 'FAILED'"),
        &[&first],
    );
    assert_eq!(
        (far.names().join(" "), p.count("t"), p.count("bt_events")),
        ("done/a.csv in/b.csv".to_owned(), 3, 2)
    );
}

fn a_half_loaded_file_that_is_mended_is_not_loaded_again(p: &Project) {
    load(p, "a.csv", "once_per = 'content'\ncommit_every = 2\nundo = 'delete from t'");
    p.write("a.csv", ids(4) + "x\n");
    p.serve();
    assert_eq!(p.run("half", "LOAD", ""), "FAILED");
    p.write("a.csv", ids(5));
    let parts = ["'half' has begun to load another version of a.csv", "rowcall_reload=half"];
    assert_mentions(&failure(p, "mended", "LOAD", ""), &parts);
    p.obey("half", "RESTART", "a");
    assert_eq!((p.ended("half"), ids_in(p, "t")), ("COMPLETED".to_owned(), "1 2 3 4 5".to_owned()));
    p.write("a.csv", "id\n6\n");
    assert_eq!(p.run("next", "LOAD", ""), "COMPLETED");
    assert_eq!(p.count("bt_marks WHERE runkey LIKE 'loading%'"), 0);
}

fn loads_at_once_archive_every_file(p: &Project, far: &Remote) {
    p.sql("CREATE TABLE t (id INTEGER)");
    let reader = "reader = { kind = 'csv', location = 'far', path = 'in/{n}/pay.csv' }";
    define(
        p,
        "LOAD",
        &format!("{reader}\nwriter = {{ kind = 'table', table = 't' }}\narchive = 'done/'"),
    );
    p.map("m").step("a", "LOAD").splitby("n");
    (1..=6).for_each(|n| far.put(&format!("in/{n}/pay.csv"), format!("id\n{n}\n")));
    p.serve();
    assert_eq!(p.run("e", "m", "n=1..6"), "COMPLETED");
    let names = far.names();
    assert_eq!(names.iter().filter(|it| it.starts_with("done/pay")).count(), 6, "{names:?}");
}
