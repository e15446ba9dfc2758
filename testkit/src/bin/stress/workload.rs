//! Batches of tasks whose effects can be counted without asking Rowcall.

use std::collections::HashMap;

use crate::Site;

/// The ledgers have no key, so that an entry made twice would show.
const LEDGER: &str = "CREATE TABLE ledger (batch VARCHAR(20), step VARCHAR(20), n VARCHAR(20))";

const SPLIT: usize = 24;

/// Two splits, the node after them and a finally node.
pub const TASKS_PER_BATCH: usize = 2 * SPLIT + 2;

/// Writes the map `batch`, which posts to Rowcall's own database and to another.
pub fn prepare(site: &Site) {
    let p = &site.project;
    for (source, database) in [("default", &**p), ("bank", &site.bank)] {
        database.sql(LEDGER);
        p.tasks(&format!(
            "[tasks.{source}]\nkind = 'sql'\nsource = '{source}'\n\
             sql = 'insert into ledger values (:batch, :step, :n)'"
        ));
    }
    p.rowcall(&["migrate", "--source", "bank"]).ok();
    let map = p.map("batch");
    let split = |step| format!("params = 'step={step},n=1..{SPLIT}'");
    map.step("debit", "default").splitby("n").set(&split("debit"));
    map.step("credit", "bank").splitby("n").set(&split("credit"));
    map.step("total", "bank").after("debit,credit").set("params = 'step=total,n=1'");
    map.finally(1, "default").set("params = 'step=close,n=1'");
}

/// Submits the batches of these numbers, whose ids are their numbers.
pub fn submit(site: &Site, batches: std::ops::Range<usize>) {
    let rows: Vec<_> = batches.map(|n| format!("('{n}', 'batch', 'batch={n}')")).collect();
    let columns = "bt_events (eventid, nodemapid, params)";
    site.project.sql(&format!("INSERT INTO {columns} VALUES {}", rows.join(", ")));
}

/// What the ledgers hold, against what they should.
#[derive(Default)]
pub struct Audit {
    pub expected: usize,
    pub lost: usize,
    pub repeated: usize,
}

/// `restarts` has a batch's id for each time that it was restarted, which runs its finally node anew.
pub fn audit(site: &Site, batches: usize, restarts: &[String]) -> Audit {
    let mut balance: HashMap<String, isize> = HashMap::new();
    let mut audit = Audit::default();
    let mut expect = |entry| {
        audit.expected += 1;
        *balance.entry(entry).or_default() -= 1;
    };
    for batch in 0..batches {
        for (step, count) in [("debit", SPLIT), ("credit", SPLIT), ("total", 1), ("close", 1)] {
            (1..=count).for_each(|n| expect(format!("{batch}|{step}|{n}")));
        }
    }
    restarts.iter().for_each(|batch| expect(format!("{batch}|close|1")));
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
