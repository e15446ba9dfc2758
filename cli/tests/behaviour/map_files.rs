//! Map files: `check`, `apply`, `export` and `graph`.

use rowcall_testkit::{Database, Project, assert_mentions, on_databases, on_every_database};

on_every_database!(
    every_column_survives_an_export,
    a_map_written_by_sql_survives_an_export,
    applying_again_leaves_no_orphans_and_spares_other_maps,
    racing_applies_leave_one_whole_version,
);
on_databases!([sqlite]:
    check_lists_every_fault_and_apply_stores_nothing,
    a_file_may_refer_to_another_or_to_the_database,
    a_file_as_windows_saves_it_gives_the_same_rows,
    run_finds_the_outer_map_of_a_file,
    graph_draws_in_three_formats,
);

const EVERY_COLUMN: &str = r#"
[maps.night]
name = "年报 'x'"
params = { rate = 1.10, units = ["001", "002"], note = "a,b" }
maxparallel = 2
timeout = "1h"
deadline = 90000
finally = ["NOOP", { task = "WORK", rerun = "ignore", order = 5 }]

[maps.night.steps]
load = { task = "WORK", alias = "Load", splitby = "units", weight = 3, rerun = "hold", maxattempts = 4 }
post = { task = "WORK", after = ["load"], once = true, retrydelay = 0.25, timeout = 30, maxparallel = 1 }
rest = { map = "layers", after = ["load", "post"], runif = "rate=1.10" }

[maps.layers.steps]
first = { task = "WORK", layer = 1, params = "k=v" }
second = { task = "WORK", layer = 2 }
"#;

fn apply(p: &Project, text: &str) -> rowcall_testkit::Output {
    p.write("m.toml", text);
    p.rowcall(&["apply", "m.toml"])
}

/// Every row of the map tables.
fn rows(database: &Database) -> Vec<String> {
    let tables =
        ["bt_nodemap", "bt_nodes", "bt_treenodemaprela", "bt_layernodemaprela", "bt_finynoderela"];
    let mut rows = tables.map(|table| database.rows(&format!("SELECT * FROM {table}"))).concat();
    rows.sort();
    rows
}

/// A fresh database that has been given an export of the map.
fn copy_by_export(p: &Project, map: &str) -> Database {
    let copy = Database::new(p.kind);
    p.write("copy.toml", p.rowcall(&["export", map]).ok());
    p.rowcall(&["check", "copy.toml"]).ok();
    p.rowcall(&["migrate", "--database", &copy.url]).ok();
    p.rowcall(&["apply", "copy.toml", "--database", &copy.url]).ok();
    assert_eq!(p.rowcall(&["export", map, "--database", &copy.url]).ok(), p.read("copy.toml"));
    copy
}

fn every_column_survives_an_export(p: &Project) {
    apply(p, EVERY_COLUMN).ok();
    let post = "once = 1 AND retrydelay = 0.25 AND timeout = 30 AND maxparallel = 1";
    assert_eq!(p.rows(&format!("SELECT nodeid FROM bt_nodes WHERE {post}")), ["night/post"]);
    let load = "SELECT alias, weight, rerun, maxattempts FROM bt_nodes WHERE nodeid = 'night/load'";
    assert_eq!(p.text(load), "Load|3|3|4");
    assert_eq!(rows(&copy_by_export(p, "night")), rows(p));
    assert_mentions(&p.rowcall(&["apply", "copy.toml"]).ok(), &["Nothing to change"]);

    p.rowcall(&["run", "night", "--event-id", "e"]).ok();
    assert_eq!(p.starts()[2..], ["e/post", "e/rest/first", "e/rest/second", "e/finally/5"]);
}

/// The maps `a` and `b`, which share the node `00001`. The finally row gives a name.
fn written_by_sql(p: &Project) {
    p.sql(
        "INSERT INTO bt_nodemap (nodemapid, params) VALUES ('a', '{\"x\": [1, 2]}'), ('b', '');
         INSERT INTO bt_nodes (nodeid, name, maxparallel, timeout)
         VALUES ('00001', 'WORK', 1, 60), ('00002', 'NOOP', NULL, NULL), ('WORK', NULL, NULL, NULL);
         INSERT INTO bt_treenodemaprela (nodemapid, relaid, parentids, sourceid) VALUES
         ('a', '1', '', '00001'), ('a', '2', '1', ' 00001'), ('a', '3', '1， 2', 'WORK'),
         ('b', '1', NULL, '00001');
         INSERT INTO bt_finynoderela (nodemapid, ordercode, nodeid) VALUES ('a', 10, 'NOOP'), ('b', 1, 'NOOP')",
    );
}

fn a_map_written_by_sql_survives_an_export(p: &Project) {
    written_by_sql(p);
    let copy = copy_by_export(p, "a");
    let steps = "SELECT relaid, parentids, sourceid FROM bt_treenodemaprela ORDER BY relaid";
    assert_eq!(copy.rows(steps), ["1|NULL|00001", "2|1|00001", "3|1,2|WORK"]);
    p.rowcall(&["run", "a", "--event-id", "e", "--database", &copy.url]).ok();
    assert_eq!(p.starts(), ["e/1", "e/2", "e/3"]);

    let nodes = p.rows("SELECT * FROM bt_nodes ORDER BY nodeid");
    p.rowcall(&["apply", "copy.toml"]).ok();
    assert_eq!(p.rows("SELECT * FROM bt_nodes ORDER BY nodeid"), nodes);
}

fn applying_again_leaves_no_orphans_and_spares_other_maps(p: &Project) {
    written_by_sql(p);
    let before = rows(p);
    let told = apply(p, "[maps.a.steps]\nx = { node = '00001', task = 'NOOP' }").exits(1);
    assert_mentions(&told, &["m.toml:2", "node '00001', which map 'b' uses"]);
    assert_eq!(rows(p), before);

    apply(p, "[maps.a]\nfinally = ['NOOP']\n[maps.a.steps]\nx = { task = 'WORK' }").ok();
    p.rowcall(&["run", "b"]).ok();
    apply(p, "[maps.a.steps]\ny = { task = 'WORK', layer = 1 }").ok();
    let mut nodes = p.rows("SELECT nodeid FROM bt_nodes");
    nodes.sort();
    assert_eq!(nodes, ["00001", "00002", "a/y"]);
    assert_eq!(p.count("bt_treenodemaprela") + p.count("bt_finynoderela"), 2);
    p.rowcall(&["check"]).ok();
}

fn racing_applies_leave_one_whole_version(p: &Project) {
    let apply = |version| {
        let steps = (0..20).map(|step| format!("v{version}s{step} = {{ task = 'T{version}' }}\n"));
        p.write(
            &format!("{version}.toml"),
            format!("[maps.m.steps]\n{}", String::from_iter(steps)),
        );
        p.start(&["apply", &format!("{version}.toml")])
    };
    for racer in (0..6).map(apply).collect::<Vec<_>>() {
        racer.wait().ok();
    }
    assert_eq!((p.count("bt_nodes"), p.count("bt_treenodemaprela")), (20, 20));
    assert_eq!(p.rows("SELECT DISTINCT name FROM bt_nodes").len(), 1);
}

fn check_lists_every_fault_and_apply_stores_nothing(p: &Project) {
    let text = "[maps.good.steps]\na = { task = 'NOOP' }\n\
                [maps.bad.steps]\n\
                extract = { task = 'NOOP', splitbi = 'n' }\n\
                total = { task = 'NOOP', after = ['extarct'] }\n\
                heavy = { task = 'NOOP', weight = 0 }\n\
                inner = { map = 'godo' }\n\
                round = { task = 'NOOP', after = ['round'] }";
    let told = [
        "m.toml:4: step 'extract': unknown key 'splitbi'; did you mean 'splitby'?",
        "m.toml:5: step 'total'",
        "did you mean 'extract'?",
        "m.toml:6: step 'heavy': weight",
        "m.toml:7: step 'inner': there is no map 'godo'; did you mean 'good'?",
        "m.toml:8: step 'round'",
        "cycle",
        "5 faults",
    ];
    assert_mentions(&apply(p, text).exits(1), &told);
    assert_eq!(rows(p), [""; 0]);
    p.write("rowcall.toml", "database = '${NOT_SET_ANYWHERE}'");
    assert_mentions(&p.rowcall(&["check", "m.toml"]).exits(1), &told);
}

fn a_file_may_refer_to_another_or_to_the_database(p: &Project) {
    p.write("inner.toml", "[maps.inner.steps]\na = { task = 'WORK' }");
    p.write("outer.toml", "[maps.outer.steps]\nb = { map = 'inner' }");
    p.rowcall(&["check", "outer.toml"]).exits(1);
    p.rowcall(&["check", "outer.toml", "inner.toml", "taskdefine.toml", "rowcall.toml"]).ok();
    p.rowcall(&["apply", "inner.toml", "inner.toml"]).ok();
    p.rowcall(&["run", "outer.toml", "--event-id", "e"]).ok();
    assert_eq!(p.starts(), ["e/b/a"]);
    assert_mentions(&apply(p, "[maps.inner.steps]\na = { map = 'outer' }").exits(1), &["cycle"]);
}

fn a_file_as_windows_saves_it_gives_the_same_rows(p: &Project) {
    apply(p, EVERY_COLUMN).ok();
    let text = format!("\u{feff}{}", EVERY_COLUMN.replace('\n', "\r\n"));
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.into_bytes(), utf16] {
        p.write("m.toml", bytes);
        assert_mentions(&p.rowcall(&["apply", "m.toml"]).ok(), &["Nothing to change"]);
    }
    p.write("m.toml", b"[maps.m]\nname = '\xc4\xea\xb1\xa8'");
    assert_mentions(&p.rowcall(&["apply", "m.toml"]).exits(1), &["m.toml:2", "UTF-8"]);
}

fn run_finds_the_outer_map_of_a_file(p: &Project) {
    p.write(
        "two.toml",
        "[maps.x.steps]\na = { task = 'WORK' }\n[maps.y.steps]\nb = { task = 'WORK' }",
    );
    assert_mentions(&p.rowcall(&["run", "two.toml"]).exits(2), &["'x', 'y'", "--map"]);
    p.rowcall(&["run", "two.toml", "--map", "y", "--event-id", "e"]).ok();
    p.write("two.toml", p.read("two.toml") + "\nc = { map = 'x', after = ['b'] }");
    p.rowcall(&["run", "two.toml", "--event-id", "f"]).ok();
    assert_eq!(p.starts(), ["e/b", "f/b", "f/c/a"]);
}

fn graph_draws_in_three_formats(p: &Project) {
    let text = "[maps.m]\nfinally = ['C']\n[maps.m.steps]\n\
                z = { task = 'A', alias = '<\"x\">', splitby = 'n' }\n\
                b = { task = 'B', after = ['z'] }";
    apply(p, text).ok();
    let draw = |map, format| p.rowcall(&["graph", map, "--format", format]).ok();
    let tree = "m\n├─ z          A (<\"x\">)  for each n\n├─ b          B          after z\n└─ finally/1  C\n";
    assert_eq!([draw("m", "tree"), draw("m.toml", "tree")], [tree, tree]);
    let mermaid = ["flowchart TD", "A (#60;#34;x#34;#62;)", "n_1 --> n_0", "n_0 -.-> n_2"];
    assert_mentions(&draw("m", "mermaid"), &mermaid);
    assert_mentions(&draw("m", "dot"), &["digraph {", r#"A (<\"x\">)"#, "n_1 -> n_0;"]);
}
