use rowcall_common::definitions::{FinallyRow, MapRow, NodeRow, RelationRow};

use super::*;

const EVERY_KEY: &str = r#"
[maps.night]
name = "The \"night\"\n年报"
params = { rate = 1.10, day = 2026-12-31, units = ["001", 2], "a b" = "x,y" }
maxparallel = 1
timeout = "1h 30m"
deadline = 200000
finally = ["CLS", { task = "MAIL", rerun = "ignore", order = 7 }, { node = "shared" }]

[maps.night.steps]
load = { task = "LOAD", alias = "Load", splitby = "units", weight = 3, rerun = 2, maxattempts = 5 }
post = { task = "POST", after = "load", once = true, retrydelay = 0.25, timeout = 30 }
"a/b" = { map = "layers", after = ["load", "post"], runif = "month_end=yes" }

[maps.layers.steps]
first = { task = "A", node = "shared", layer = 1, maxparallel = 2, params = "k=v" }
second = { node = "shared", layer = 2 }
"#;

fn read(text: &str) -> (MapFiles, Vec<String>) {
    let mut files = MapFiles::default();
    let faults = files.add(&Document { file: "m.toml".into(), text: text.to_owned() });
    (files, faults.iter().map(ToString::to_string).collect())
}

fn rows(text: &str) -> Definitions {
    let (files, faults) = read(text);
    assert_eq!(faults, [""; 0], "{text}");
    let mut rows = files.definitions;
    rows.nodes.sort_by(|a, b| a.nodeid.cmp(&b.nodeid));
    rows
}

/// Two maps as SQL would write them, which share the node `1`.
fn written_by_sql() -> Definitions {
    let map = |id: &str| MapRow { nodemapid: id.into(), ..Default::default() };
    let node = |id: &str, name: &str| NodeRow {
        nodeid: id.into(),
        name: name.into(),
        timeout: "30.0".into(),
        ..Default::default()
    };
    let step = |map: &str, id: &str| RelationRow {
        nodemapid: map.into(),
        relaid: id.into(),
        sourceid: format!(" {id} ").into(),
        ..Default::default()
    };
    Definitions {
        maps: vec![map("a"), map("b")],
        nodes: vec![node("1", "ONE"), node("2", "TWO"), node("3", "CLS"), node("4", "SPARE")],
        tree: vec![step("a", "1"), step("a", "2"), step("b", "1")],

        finally: vec![FinallyRow {
            nodemapid: "b".into(),
            ordercode: "1".into(),
            nodeid: "CLS".into(),
        }],
        ..Definitions::default()
    }
}

#[test]
fn keys_become_columns() {
    let rows = rows(EVERY_KEY);
    let night = &rows.maps[1];
    assert_eq!(night.params, r#"a b="x,y",day=2026-12-31,rate=1.10,units=001;2"#);
    assert_eq!((&*night.timeout, &*rows.maps[0].kind), ("5400", "1"));
    assert_eq!((&*rows.tree[0].after, &*rows.tree[0].kind), ("load,post", "1"));
    let post = rows.nodes.iter().find(|node| node.nodeid == "night/post").unwrap();
    assert_eq!((&*post.once, &*post.retrydelay, &*post.weight), ("1", "0.25", "1"));
    let finally: Vec<_> = rows.finally.iter().map(|it| (&*it.ordercode, &*it.nodeid)).collect();
    assert_eq!(finally, [("1", "night/finally/1"), ("7", "night/finally/7"), ("8", "shared")]);
}

#[test]
fn an_export_reads_back_as_the_same_rows() {
    let original = rows(EVERY_KEY);
    let text = export(&original, "night").unwrap();
    assert_eq!(rows(&text), original);
    assert!(text.find("\npost =") < text.find("\n\"a/b\" ="), "parents come first: {text}");
}

#[test]
fn one_pass_finds_every_fault_with_its_line() {
    let (_, faults) = read(
        "[maps.m]\nfinaly = []\n[maps.m.steps]\na = { task = 'A', rerun = 'retyr', weight = 1.5 }\n\
         b = { aftr = ['a'] }\nc = { map = 'x', timeout = 3 }\nd = 'D'",
    );
    let wanted = [
        "m.toml:2: map 'm': unknown key 'finaly'; did you mean 'finally'?",
        "m.toml:4: step 'a': weight: '1.5' is no whole number",
        "m.toml:4: step 'a': rerun: 'retyr' is none of exit, ignore, retry, hold (or 0 to 3); did",
        "m.toml:5: step 'b': unknown key 'aftr'; did you mean 'after'?",
        "m.toml:5: step 'b': it needs a 'task'",
        "m.toml:6: step 'c': a step with 'map'",
        "m.toml:7: step 'd': expected a table",
    ];
    assert_eq!(faults.len(), wanted.len(), "{faults:#?}");
    for (fault, start) in faults.iter().zip(wanted) {
        assert!(fault.starts_with(start), "{fault}");
    }
}

#[test]
fn no_two_steps_get_the_same_node() {
    let long = "x".repeat(limits::ID_CHARS);
    let ids = [
        own_node_id("a/b", "c"),
        own_node_id("a", "b/c"),
        own_node_id("a", "finally/1"),
        own_finally_id("a", "1"),
        own_node_id(&long, "1"),
        own_node_id(&long, "2"),
    ];
    assert_eq!(ids.iter().collect::<std::collections::HashSet<_>>().len(), ids.len());
    assert!(ids.iter().all(|id| id.chars().count() <= limits::ID_CHARS));
}

#[test]
fn replacing_a_map_drops_only_the_nodes_that_were_its_alone() {
    let after = replace(&written_by_sql(), &rows("[maps.a.steps]\nx = { task = 'X' }")).unwrap();
    let ids: Vec<_> = after.nodes.iter().map(|node| &*node.nodeid).collect();
    assert_eq!(ids, ["1", "3", "4", "a/x"]);
}

#[test]
fn a_shared_node_changes_only_with_all_its_maps() {
    let stored = written_by_sql();
    let [a, b] = ["a", "b"].map(|map| export(&stored, map).unwrap());
    assert!(replace(&stored, &rows(&a)).unwrap().nodes.contains(&stored.nodes[0]));
    let faults = replace(&stored, &rows(&a.replace("ONE", "UNO"))).unwrap_err();
    assert!(faults[0].cause.contains("node '1', which map 'b' uses"), "{faults:?}");
    let both = replace(&stored, &rows(&(a + &b).replace("ONE", "UNO"))).unwrap();
    assert!(both.nodes.iter().any(|node| node.name == "UNO"));
}

fn export(definitions: &Definitions, map: &str) -> Option<String> {
    let exporter = Exporter::new(definitions);
    exporter.row(map).map(|row| exporter.file(row))
}
