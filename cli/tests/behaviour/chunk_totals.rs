//! Record types, control totals, and the headers and trailers of written files.

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};

use crate::chunk_examples::install;
use crate::chunk_support::{GATE, Gate, chunk, counts, define, failure, ids_in};
use crate::docs::blocks;

on_every_database!(
    a_file_that_fails_its_totals_leaves_no_row,
    a_query_that_fails_its_totals_is_rolled_back,
    record_types_and_totals_survive_a_kill_at_every_boundary,
    the_nacha_example_checks_each_batch,
    a_sql_task_that_fails_its_rules_is_rolled_back,
);
on_databases!([sqlite]:
    partitions_are_cut_only_from_a_file_that_meets_its_totals,
    a_file_that_is_mended_behind_a_checkpoint_is_checked_again,
    the_rules_of_a_sql_task_cover_each_row,
    rules_that_cannot_be_kept_are_refused,
    what_the_page_writes_it_also_reads,
    a_scale_takes_no_text_in_doubt,
    a_record_gets_no_values_of_other_batches,
);

/// Reads `in/*`, where a header has a day and a trailer the count and the sum of the ids.
const TYPED: &str = "reader = { kind = 'csv', path = 'in/*', emit = 'detail', \
    records.header = { starts = 'H', fields = ['', { name = 'day', type = 'date' }] }, \
    records.detail = { starts = 'D', fields = ['', 'id'] }, \
    records.trailer = { starts = 'T', fields = ['', 'count', 'total'] } }";
const TOTALS: &str = "expect = ['count(*) = trailer.count', 'sum(id) = trailer.total']";
const WITH_DAY: &str = "{ kind = 'compute', fields = { day = 'header.day' } }";
const TABLE: &str = "writer = { kind = 'table', table = 't' }";

/// A header for this day of April, a detail for each id, and their trailer.
fn batch(day: u32, ids: std::ops::RangeInclusive<u32>) -> String {
    let details = ids.clone().fold(String::new(), |text, id| format!("{text}D,{id}\n"));
    format!("H,202604{day:02}\n{details}T,{},{}\n", ids.clone().count(), ids.sum::<u32>())
}

fn restart(p: &Project) -> String {
    p.obey("e", "RESTART", "");
    p.ended("e")
}

fn a_file_that_fails_its_totals_leaves_no_row(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER)");
    chunk(p, "LOAD", &format!("commit_every = 1\nskip_limit = 9\n{TOTALS}\n{TYPED}\n{TABLE}"));
    chunk(p, "UNCHECKED", &format!("commit_every = 1\nskip_limit = 9\n{TYPED}\n{TABLE}"));
    p.write("in/a", batch(13, 1..=3));
    p.write("in/b", batch(13, 4..=6).replace("T,3,15\n", ""));
    p.serve();
    assert_mentions(&failure(p, "cut", "UNCHECKED", ""), &["in/b lacks its trailer"]);

    p.write("in/b", batch(13, 4..=6).replace("D,5\n", ""));
    let both = ["left side is 2, and the right side is 3", "is 10, and the right side is 15"];
    let message = failure(p, "e", "LOAD", "");
    assert_mentions(&message, &["in/b is not as expected", both[0], both[1]]);
    assert_eq!(p.count("t"), 0);

    p.write("in/b", batch(13, 4..=6).replace("D,5\n", "X,0\nD,5\n"));
    assert_eq!(restart(p), "COMPLETED");
    assert_eq!((ids_in(p, "t"), counts(p, "e")), ("1 2 3 4 5 6".into(), "7 6 0 1 8".into()));
    assert_eq!(p.rows("SELECT line, record FROM bt_skips"), ["3|X,0"]);
}

fn a_file_that_is_mended_behind_a_checkpoint_is_checked_again(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER CHECK (id <> 3), day DATE)");
    let keys = format!("commit_every = 1\nprocessors = [{WITH_DAY}]\n{TOTALS}\n{TYPED}\n{TABLE}");
    chunk(p, "LOAD", &keys);
    p.write("in/a", batch(13, 1..=4));
    p.serve();
    failure(p, "e", "LOAD", "");
    p.write("in/a", batch(13, 1..=4).replace("D,3", "D,5"));
    assert_eq!((restart(p), ids_in(p, "t")), ("FAILED".into(), "1 2".into()));
    p.write("in/a", batch(13, 1..=4).replace("D,3", "D,5").replace(",10", ",12"));
    assert_eq!((restart(p), ids_in(p, "t")), ("COMPLETED".into(), "1 2 4 5".into()));
    assert_eq!(p.count("t WHERE day = '2026-04-13'"), 4);
}

fn partitions_are_cut_only_from_a_file_that_meets_its_totals(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER, day DATE)");
    let keys = format!("partitions = 5\nprocessors = [{WITH_DAY}]\n{TOTALS}\n{TYPED}\n{TABLE}");
    define(p, "LOAD", &keys);
    let map = p.map("m");
    map.step("cut", "LOAD.cut");
    map.step("load", "LOAD").after("cut").splitby("partition");
    let file = batch(13, 1..=20) + &batch(14, 21..=50);
    p.write("in/a", file.replace("D,49\n", ""));
    p.serve();
    assert_mentions(&failure(p, "e", "m", ""), &["is 29, and the right side is 30"]);
    assert_eq!(p.count("t"), 0);
    p.write("in/a", file);
    assert_eq!(restart(p), "COMPLETED");
    assert_eq!(
        p.rows("SELECT day, MIN(id), MAX(id), COUNT(*) FROM t GROUP BY day ORDER BY day"),
        ["2026-04-13|1|20|20", "2026-04-14|21|50|30"]
    );
}

fn a_query_that_fails_its_totals_is_rolled_back(p: &Project) {
    p.sql("CREATE TABLE s (id INTEGER); CREATE TABLE t (id INTEGER)");
    p.sql("INSERT INTO s VALUES (1), (2), (3)");
    let keys = "atomic = true\ncommit_every = 1\nexpect = 'sum(id) = {total}'\n\
                reader = { kind = 'sql', sql = 'select id from s', key = 'id' }";
    chunk(p, "COPY", &format!("{keys}\n{TABLE}"));
    p.serve();
    assert_mentions(&failure(p, "e", "COPY", "total=7"), &["left side is 6", "7"]);
    assert_eq!(p.count("t"), 0);
    assert_eq!(
        (p.run("f", "COPY", "total=6"), ids_in(p, "t")),
        ("COMPLETED".into(), "1 2 3".into())
    );
}

fn record_types_and_totals_survive_a_kill_at_every_boundary(p: &Project) {
    let fixed_reader = "reader = { kind = 'fixed', path = 'fixed.dat', emit = 'detail', \
        records.header = { starts = 'H', fields = [{ width = 1 }, { name = 'day', width = 8, type = 'date' }] }, \
        records.detail = { starts = 'D', fields = [{ width = 1 }, { name = 'id', width = 2, scale = 0 }] }, \
        records.trailer = { starts = 'T', fields = [{ width = 1 }, { name = 'count', width = 1 }, { name = 'total', width = 2 }] } }";
    let totals_last = "writer = { kind = 'fixed', path = 'out/fixed', \
        fields = [{ name = 'id', width = 4, scale = 1 }, { name = 'day', width = 8, type = 'date' }], \
        records.header = { fields = [{ width = 3, value = '{bank}' }] }, \
        records.trailer = { starts = 'T', fields = [{ width = 1 }, { width = 5, scale = 1, sign = 'trailing', value = 'sum(id)' }] } }";
    let totals_first = "writer = { kind = 'csv', path = 'out/csv', \
        records.header = { starts = 'H', fields = ['', { value = 'count(*)' }, { value = 'max(day)' }] } }";
    let tasks = [
        (TYPED.replace("in/*", "a.csv"), TABLE),
        (TYPED.replace("in/*", "b.csv"), totals_last),
        (fixed_reader.to_owned(), totals_first),
    ];
    // Task n has the ids n1 to n6, and its second chunk reaches into its second batch.
    let file = |first: u32| batch(13, first..=first + 2) + &batch(14, first + 3..=first + 5);
    p.write("a.csv", file(1));
    p.write("b.csv", file(11));
    p.write("fixed.dat", file(21).replace(',', ""));
    p.settings("lease = '2s'");
    p.sql("CREATE TABLE t (id INTEGER, day DATE)");
    let map = p.map("m");
    for (task, (reader, writer)) in tasks.iter().enumerate() {
        let (name, processors) = (format!("T{task}"), format!("processors = [{GATE}, {WITH_DAY}]"));
        define(p, &name, &format!("commit_every = 2\n{processors}\n{TOTALS}\n{reader}\n{writer}"));
        map.step(&name, &name);
    }
    let gates = [1, 3, 5].map(|record| [0, 10, 20].map(|task| Gate::at(p, task + record)));
    p.controller();
    p.submit("e", "m", "bank=ABC");
    for (round, gates) in gates.iter().enumerate() {
        let server = p.taskserver("doomed");
        gates.iter().for_each(|gate| _ = gate.reached());
        server.kill();
        assert_eq!(p.count("t"), round * 2);
        assert!(!p.path("out/fixed").exists() && !p.path("out/csv").exists());
        gates.iter().for_each(Gate::open);
    }
    p.taskserver("last");

    assert_eq!(p.ended("e"), "COMPLETED");
    let lines = |line: &str| -> String {
        let day = |id: u32| if id <= 3 { "13" } else { "14" };
        (1..=6).map(|id| line.replace('#', &id.to_string()).replace('@', day(id))).collect()
    };
    assert_eq!(p.text("SELECT * FROM t ORDER BY id") + "\n", lines("#|2026-04-@\n"));
    assert_eq!(p.read("out/fixed"), format!("ABC\n{}T0810+\n", lines("01#0202604@\n")));
    assert_eq!(p.read("out/csv"), format!("H,6,2026-04-14\n{}", lines("2#,2026-04-@\n")));
    assert_eq!(std::fs::read_dir(p.path("out")).expect("a folder").count(), 2);
}

fn the_nacha_example_checks_each_batch(p: &Project) {
    install(p, "nacha");
    let run = |file: &str| {
        p.rowcall(&["run", "nacha.toml", "-p", &format!("file={file}"), "--event-id", file])
    };
    run("payroll.ach").ok();
    assert_eq!(
        p.rows("SELECT batch, effective, code, account FROM ach_entries ORDER BY trace"),
        [
            "1|2026-04-15|22|1002003",
            "1|2026-04-15|32|1002004",
            "1|2026-04-15|22|77001",
            "2|2026-04-15|27|5550001"
        ]
    );
    let credits = [
        "Hpayroll.ach                   ",
        "D00000019876543200000011002003          0000250000+",
        "D00000019876543200000021002004          0000187550+",
        "D000000198765432000000377001            0000009999+",
        "T000003000000447549+",
    ];
    assert_eq!(p.read("credits.dat").lines().collect::<Vec<_>>(), credits);

    p.write("changed.ach", p.read("payroll.ach").replace("0000009999 ", "0000009990 "));
    run("changed.ach").exits(1);
    let message = p.attempts("changed.ach", "message").concat();
    assert_mentions(&message, &["line 7", "batch_trailer.credits", "4475.40", "4475.49"]);
    assert_eq!(p.count("ach_entries"), 4);
}

fn what_the_page_writes_it_also_reads(p: &Project) {
    let [reads, .., writes] = &blocks("docs/record-types.md", "toml")[..] else { panic!("blocks") };
    // The page's writer has a name in its header, for which its reader has no field.
    p.tasks(
        &reads
            .replace("in/pay_", "out/orders_")
            .replace(r#""H", fields = [{ width = 1 }"#, r#""H", fields = [{ width = 7 }"#),
    );
    p.tasks(writes);
    p.sql("CREATE TABLE orders (account TEXT, amount DECIMAL(9,2))");
    p.sql("CREATE TABLE payments (account TEXT, amount DECIMAL(9,2), day DATE)");
    p.sql("INSERT INTO orders VALUES ('007', 12.5), ('008', -100)");
    let map = p.map("m");
    map.step("write", "ORDERS");
    map.step("read", "PAYMENTS").after("write");
    p.serve();
    assert_eq!(p.run("e", "m", "bizdate=2026-04-13"), "COMPLETED");
    assert_eq!(
        p.read("out/orders_2026-04-13.dat"),
        "HORDERS20260413\nD007       000000001250+\nD008       000000010000-\nT00000000200000000008750-\n"
    );
    assert_eq!(p.rows("SELECT * FROM payments"), ["007|12.5|2026-04-13", "008|-100|2026-04-13"]);
}

fn a_scale_takes_no_text_in_doubt(p: &Project) {
    let writer = "writer = { kind = 'fixed', path = 'out', fields = [{ name = 'id', width = 1 }, { name = 'n', width = 8, scale = 3 }] }";
    chunk(p, "DOUBT", &format!("reader = {{ kind = 'csv', path = 'in' }}\n{writer}"));
    chunk(
        p,
        "COMMA",
        &format!("reader = {{ kind = 'csv', path = 'in', decimal = ',' }}\n{writer}"),
    );
    p.write("in", "id;n\na;1.250\nb;2,5\n");
    p.serve();
    assert_mentions(&failure(p, "e", "DOUBT", ""), &["1.250", "decimal"]);
    assert_eq!(
        (p.run("f", "COMMA", ""), p.read("out")),
        ("COMPLETED".into(), "a01250000\nb00002500\n".into())
    );
}

fn a_record_gets_no_values_of_other_batches(p: &Project) {
    let reader =
        TYPED.replace("emit =", "records.shop = { starts = 'S', fields = ['', 'name'] }, emit =");
    for (name, value) in [("SHOP", "shop.name"), ("TOTAL", "trailer.total")] {
        let compute =
            format!("processors = [{{ kind = 'compute', fields = {{ x = '{value}' }} }}]");
        chunk(p, name, &format!("{compute}\n{reader}\n{TABLE}"));
    }
    p.sql("CREATE TABLE t (id INTEGER, x TEXT)");
    p.write("in/a", batch(13, 1..=1).replace("D,", "S,north\nD,") + &batch(14, 2..=2));
    p.serve();
    assert_mentions(&failure(p, "total", "TOTAL", ""), &["trailer.total is not known yet"]);
    assert_eq!(p.run("shop", "SHOP", ""), "COMPLETED");
    assert_eq!(p.rows("SELECT id, coalesce(x, 'none') FROM t ORDER BY id"), ["1|north", "2|none"]);
}

fn sql(p: &Project, name: &str, expect: &str, sql: &str) {
    p.tasks(&format!("[tasks.{name}]\nkind = 'sql'\nexpect = {expect}\nsql = \"{sql}\""));
    p.map(name).step("a", name);
}

fn a_sql_task_that_fails_its_rules_is_rolled_back(p: &Project) {
    // With this lease, a task counts as quick however busy the host is.
    p.settings("lease = '10m'");
    p.sql("CREATE TABLE t (id INTEGER)");
    let post = "INSERT INTO t VALUES (:n)";
    sql(p, "POST", "['total < {most}']", &format!("{post}; SELECT SUM(id) AS total FROM t"));
    p.serve();
    let first_tries = || p.count("bt_marks WHERE fence = 1 AND state = 'done'");
    let message = failure(p, "fenced", "POST", "n=11,most=9");
    assert_mentions(&message, &["the outputs are not as expected", "does not hold"]);
    for round in 0..2 {
        assert_eq!(p.run(&format!("e{round}"), "POST", "n=1,most=10"), "COMPLETED");
    }
    assert_eq!(first_tries(), 1);
    assert_mentions(&failure(p, "quick", "POST", "n=11,most=9"), &["left side is 13"]);
    assert_eq!(p.count("t"), 2);
}

fn the_rules_of_a_sql_task_cover_each_row(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER, state TEXT, most INTEGER)");
    p.sql("INSERT INTO t VALUES (9, 'a;b', 10), (1, 'ok', 2), (2, 'bad', 3)");
    let select = "SELECT * FROM t WHERE id BETWEEN :first AND :last ORDER BY id";
    sql(p, "EACH", r#"["state != 'bad'", 'id < most']"#, select);
    sql(p, "ALL", "['sum(id) = {last} + 1', 'count(*) = 2']", select);
    sql(p, "MISSPELT", "['count(stat) = 0']", select);
    p.serve();
    assert_mentions(&failure(p, "misspelt", "MISSPELT", "first=4,last=5"), &["no field 'stat'"]);
    assert_eq!(p.run("one", "EACH", "first=9,last=9"), "COMPLETED");
    assert_mentions(&failure(p, "two", "EACH", "first=1,last=2"), &["row 2", "'bad'"]);
    assert_mentions(&failure(p, "none", "EACH", "first=4,last=5"), &["gave no row"]);
    assert_eq!(p.run("sum", "ALL", "first=1,last=2"), "COMPLETED");
}

fn rules_that_cannot_be_kept_are_refused(p: &Project) {
    let query = "reader = { kind = 'sql', sql = 'select 1 as id', key = 'id' }";
    for (keys, expected) in [
        (
            format!("kind = 'chunk'\n{query}\n{TABLE}\nexpect = 'count(*) > 0'"),
            "needs atomic = true",
        ),
        (format!("kind = 'chunk'\n{TYPED}\n{TABLE}\nexpect = 'total(id) > 0'"), "total"),
        (
            "kind = 'sql'\nsql = 'vacuum'\ntransaction = false\nexpect = 'n > 0'".into(),
            "needs a transaction",
        ),
        ("kind = 'sql'\nsql = 'delete from t'\nexpect = 'count(*) = 0'".into(), "which gives none"),
    ] {
        p.write("wrong.toml", format!("[tasks.WRONG]\n{keys}"));
        let output = p.rowcall(&["check", "wrong.toml"]);
        assert_mentions(&output.exits(1), &["wrong.toml", expected]);
    }
}
