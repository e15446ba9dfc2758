//! Loads whose definitions look right, and would complete with wrong rows.

use rowcall_testkit::{Project, assert_mentions, on_databases};

use crate::chunk_support::{LOAD, chunk, ids_in};
use crate::restart_loads::restart;

on_databases!([sqlite]:
    a_load_goes_on_only_with_the_settings_of_its_rows,
    a_load_goes_on_only_with_the_fields_of_its_rows,
    a_file_goes_on_only_with_the_parameters_and_lookups_of_its_records,
    an_undo_that_misses_its_rows_fails,
);

fn edit(p: &Project, old: &str, new: &str) {
    p.write("taskdefine.toml", p.read("taskdefine.toml").replace(old, new));
}

fn a_load_goes_on_only_with_the_settings_of_its_rows(p: &Project) {
    p.sql("CREATE TABLE t (id DATE)");
    let load = LOAD.replace("'in.csv'", "'in.csv', date_order = 'mdy'");
    chunk(p, "LOAD", &format!("commit_every = 1\n{load}"));
    p.write("in.csv", "id\n03/04/2026\n13/04/2026\n");
    let [_, server] = p.serve();
    assert_eq!(p.run("e", "LOAD", ""), "FAILED");
    server.terminate();
    edit(p, "mdy", "dmy");
    let server = p.taskserver("second");
    assert_eq!(restart(p, &[]), "FAILED");
    assert_mentions(&p.event("e", "message"), &["`date_order` has changed"]);

    // A key that the first rows did not need may be added.
    server.terminate();
    edit(p, "'dmy'", "'mdy', decimal = '.'");
    p.write("in.csv", "id\n03/04/2026\n04/13/2026\n");
    p.taskserver("third");
    assert_eq!(restart(p, &[]), "COMPLETED");
    assert_eq!(ids_in(p, "t"), "2026-03-04 2026-04-13");
}

fn a_load_goes_on_only_with_the_fields_of_its_rows(p: &Project) {
    p.sql("CREATE TABLE t (id DECIMAL(5, 2))");
    let reader =
        "{ kind = 'fixed', path = 'in', fields = [{ name = 'id', width = 3, scale = 0 }] }";
    let writer = "{ kind = 'table', table = 't' }";
    chunk(p, "LOAD", &format!("commit_every = 1\nreader = {reader}\nwriter = {writer}"));
    p.write("in", "125\nxxx\n");
    let [_, server] = p.serve();
    assert_eq!(p.run("e", "LOAD", ""), "FAILED");
    server.terminate();
    edit(p, "scale = 0", "scale = 2");
    p.write("in", "125\n250\n");
    p.taskserver("second");
    assert_eq!((restart(p, &[]), p.count("t")), ("FAILED".into(), 1));
    assert_mentions(&p.event("e", "message"), &["`fields` has changed"]);
}

fn a_file_goes_on_only_with_the_parameters_and_lookups_of_its_records(p: &Project) {
    p.sql("CREATE TABLE rates (id INTEGER, rate INTEGER); INSERT INTO rates VALUES (1, 10)");
    let keys = "commit_every = 1
        reader = { kind = 'csv', path = 'in.csv' }
        processors = [{ kind = 'lookup', sql = 'select id, rate from rates', on = 'id' },
                      { kind = 'compute', fields = { rate = 'rate * {factor}' } }]
        writer = { kind = 'csv', path = 'out.csv' }";
    chunk(p, "WRITE", keys);
    p.write("in.csv", "id\n1\n2\n");
    let [_, server] = p.serve();
    assert_eq!(p.run("e", "WRITE", "factor=2"), "FAILED");
    p.sql("INSERT INTO rates VALUES (2, 20)");
    assert_eq!(restart(p, &["-p", "factor=3"]), "FAILED");
    assert_mentions(&p.event("e", "message"), &["`factor` has changed"]);

    server.terminate();
    edit(p, "id, rate from", "id, -rate as rate from");
    let server = p.taskserver("second");
    assert_eq!(restart(p, &["-p", "factor=2"]), "FAILED");
    assert_mentions(&p.event("e", "message"), &["`sql` has changed"]);

    server.terminate();
    edit(p, "-rate as rate", "rate");
    p.taskserver("third");
    assert_eq!(restart(p, &[]), "COMPLETED");
    assert_eq!(p.read("out.csv"), "id,rate\n1,20\n2,40\n");
}

fn an_undo_that_misses_its_rows_fails(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER, k TEXT)");
    chunk(p, "LOAD", &format!("undo = 'delete from t where k = :rowcall_task_key'\n{LOAD}"));
    p.write("in.csv", "id\n1\n2\n");
    p.serve();
    assert_eq!(p.run("e", "LOAD", ""), "COMPLETED");
    assert_eq!((restart(p, &["a"]), ids_in(p, "t")), ("FAILED".into(), "1 2".into()));
    assert_mentions(&p.event("e", "message"), &["none of the 2 rows", "--write-again"]);
    p.sql("DELETE FROM t");
    assert_eq!(restart(p, &["--write-again"]), "COMPLETED");
    assert_eq!(ids_in(p, "t"), "1 2");
}
