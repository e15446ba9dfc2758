//! Batches of tasks whose effects can be counted without asking Rowcall.

use std::collections::{HashMap, HashSet};

use rowcall_testkit::Map;

use crate::Site;

/// The ledgers have no key, so that an entry made twice would show.
const LEDGER: &str = "CREATE TABLE ledger (batch VARCHAR(20), step VARCHAR(20), n VARCHAR(20))";

const SPLIT: usize = 24;

/// Two splits, the node after them and a finally node. The two chunk tasks come on top.
pub const TASKS_PER_BATCH: usize = 2 * SPLIT + 2;

/// Enough small events for the controller to take the path that it keeps for large ticks.
const BURST: usize = 100;

/// Writes the maps `batch` and `small`, which post to Rowcall's own database and to another.
pub fn prepare(site: &Site) {
    let p = &site.project;
    for (source, database) in [("default", &**p), ("bank", &site.bank)] {
        database.sql(LEDGER);
        p.tasks(&format!(
            "[tasks.{source}]\nkind = 'sql'\nsource = '{source}'\n\
             sql = 'insert into ledger values (:batch, :step, :n)'"
        ));
    }
    // Each execution of an event is meant to add a row.
    p.tasks(
        "[tasks.close]\nkind = 'sql'\nidempotent = true\n\
         sql = 'insert into ledger values (:batch, :step, :n)'",
    );
    site.bank.sql("CREATE TABLE ticks (scheduled_at VARCHAR(20))");
    p.tasks("[tasks.tick]\nkind = 'sql'\nsource = 'bank'\nsql = 'insert into ticks values (:scheduled_at)'");
    p.rowcall(&["migrate", "--source", "bank"]).ok();
    let map = p.map("batch");
    let split = |step| format!("params = 'step={step},n=1..{SPLIT}'");
    map.step("debit", "default").splitby("n").set(&split("debit"));
    map.step("credit", "bank").splitby("n").set(&split("credit"));
    map.step("total", "bank").after("debit,credit").set("params = 'step=total,n=1'");
    add_chunk_steps(site, &map);
    map.finally(1, "close").set("params = 'step=close,n=1'");
    let small = p.map("small");
    small.step("wait", "NOOP");
    small.step("post", "bank").after("wait").set("params = 'step=small,n=1'");
}

/// One step writes a table's rows to a file, and the next loads them into the bank's ledger.
fn add_chunk_steps(site: &Site, map: &Map<'_>) {
    let p = &site.project;
    let numbers: Vec<_> = (1..=SPLIT).map(|n| format!("({n})")).collect();
    p.sql(&format!(
        "CREATE TABLE numbers (n INTEGER); INSERT INTO numbers VALUES {}",
        numbers.join(", ")
    ));
    p.tasks(
        "[tasks.export]\nkind = 'chunk'\ncommit_every = 5\n\
         reader = { kind = 'sql', sql = 'select n from numbers', key = 'n', page_size = 7 }\n\
         writer = { kind = 'csv', path = 'out/{batch}/numbers.csv' }\n\
         [tasks.load]\nkind = 'chunk'\ncommit_every = 3\n\
         reader = { kind = 'csv', path = 'out/{batch}/numbers.csv' }\n\
         processors = [{ kind = 'set', fields = { batch = '{batch}', step = 'load' } }]\n\
         writer = { kind = 'table', source = 'bank', table = 'ledger' }",
    );
    map.step("export", "export");
    map.step("load", "load").after("export");
}

/// Submits the batches of these numbers, whose ids are their numbers.
pub fn submit(site: &Site, batches: std::ops::Range<usize>) {
    match site.broker() {
        Some(broker) => broker.submit(batches.map(|n| {
            format!(r#"{{"eventid": "{n}", "nodemapid": "batch", "params": "batch={n}"}}"#)
        })),
        None => insert_events(site, "batch", batches.map(|n| n.to_string())),
    }
}

/// Submits many small events in one statement.
pub fn submit_burst(site: &Site, burst: usize) {
    insert_events(site, "small", burst_ids(burst));
}

fn burst_ids(burst: usize) -> impl Iterator<Item = String> {
    (0..BURST).map(move |n| format!("small{burst}-{n}"))
}

fn insert_events(site: &Site, map: &str, ids: impl Iterator<Item = String>) {
    let rows: Vec<_> = ids.map(|id| format!("('{id}', '{map}', 'batch={id}')")).collect();
    let columns = "bt_events (eventid, nodemapid, params)";
    site.project.sql(&format!("INSERT INTO {columns} VALUES {}", rows.join(", ")));
}

/// Returns once the broker has delivered that each event completed, and gives up if it does not.
pub fn audit_outcomes(site: &Site) {
    let Some(broker) = site.broker() else { return };
    let mut untold: HashSet<_> =
        site.project.rows("SELECT eventid FROM bt_events").into_iter().collect();
    let mut outcomes = broker.connect().subscribe(&broker.queue("outcomes"), "");
    while !untold.is_empty() {
        let outcome: serde_json::Value = serde_json::from_str(&outcomes.receive()).expect("JSON");
        if outcome["status"] == "COMPLETED" {
            untold.remove(outcome["eventid"].as_str().expect("an id"));
        }
    }
}

/// What the ledgers hold, against what they should.
#[derive(Default)]
pub struct Audit {
    pub expected: usize,
    pub lost: usize,
    pub repeated: usize,
}

/// `restarts` has an event's id for each time that it was restarted, which runs its finally node anew.
pub fn audit(site: &Site, batches: usize, bursts: usize, restarts: &[String]) -> Audit {
    let mut balance: HashMap<String, isize> = HashMap::new();
    let mut audit = Audit::default();
    let mut expect = |entry| {
        audit.expected += 1;
        *balance.entry(entry).or_default() -= 1;
    };
    for batch in 0..batches {
        for (step, count) in
            [("debit", SPLIT), ("credit", SPLIT), ("load", SPLIT), ("total", 1), ("close", 1)]
        {
            (1..=count).for_each(|n| expect(format!("{batch}|{step}|{n}")));
        }
    }
    (0..bursts).flat_map(burst_ids).for_each(|id| expect(format!("{id}|small|1")));
    let restarted_batches = restarts.iter().filter(|id| id.parse::<usize>().is_ok());
    restarted_batches.for_each(|batch| expect(format!("{batch}|close|1")));
    for database in [&*site.project, &site.bank] {
        database.disconnect();
        for entry in database.rows("SELECT batch, step, n FROM ledger") {
            *balance.entry(entry).or_default() += 1;
        }
    }
    for (entry, surplus) in balance.into_iter().filter(|(_, surplus)| *surplus != 0) {
        eprintln!("the entry {entry} is off by {surplus}");
        *if surplus < 0 { &mut audit.lost } else { &mut audit.repeated } += surplus.unsigned_abs();
    }
    audit
}
