//! The transaction tests, with writers that run SQL in the chunk's own transaction.

use std::time::Duration;

use rowcall::chunk::{Record, Result};
use rowcall::job::Listener;
use rowcall::{Context, Params, Registry};
use rowcall_testkit::Project;

use crate::artifacts::{PARENT, adapted};
use crate::job_kit::Ended;
use crate::job_kit::artifacts::probe;
use crate::{Class, Tck, class};

/// Each writer breaks a NOT NULL at the item that is to fail, after the chunk's other writes.
pub fn prepare(p: &Project) {
    p.sql("CREATE TABLE inventory (quantity INT); INSERT INTO inventory VALUES (0); CREATE TABLE orders (n INT NOT NULL)");
    let integer = p.kind.pick("integer", "integer", "signed");
    p.tasks(&format!(
        r#"
        [processors]
        inventoryInitProcessor = [
            {{ kind = "set", fields = {{ quantity = "{{init_inventory_quantity}}" }} }},
            {{ kind = "drop", fields = ["n"] }},
        ]
        inventoryProcessor = {{ kind = "pass" }}
        retryInitProcessor = {{ kind = "drop", fields = ["n"] }}

        [writers.inventoryInitWriter]
        kind = "sql"
        sql = "delete from orders; update inventory set quantity = cast(:quantity as {integer})"

        [writers.inventoryWriter]
        kind = "sql"
        sql = '''update inventory set quantity = quantity - 1;
            insert into orders values (nullif(:n, cast(:forced_fail_count as {integer}) - 1000 * cast(:dummy_delay_seconds as {integer})))'''

        [writers.retryInitWriter]
        kind = "sql"
        sql = "delete from orders"

        [writers.retryWriter]
        kind = "sql"
        sql = "insert into orders values (nullif(:n, cast(:forced_fail_count_write as {integer})))"
        error_class = "{PARENT}"
        "#
    ));
}

/// In a job that sets a timeout of its own, it holds each step's first transaction for longer.
struct Delay(Context, bool);

impl Listener for Delay {
    fn after_write(&mut self, _: &[&Record]) -> Result<()> {
        if !self.0.job().properties().is_empty() && !std::mem::replace(&mut self.1, true) {
            std::thread::sleep(Duration::from_millis(1500));
        }
        Ok(())
    }
}

/// An item that fails does so in the retry too.
fn failing_twice(given: &Params, name: &str) -> Params {
    let item = given.get(name).map_or("", |it| it);
    adapted(given, &format!("count=10,fail={item};{item}"), &[])
}

pub fn register(registry: &mut Registry) {
    probe(registry, "inventoryInitReader", |it| adapted(&it, "count=1,tag=init ", &[]));
    probe(registry, "retryInitReader", |it| adapted(&it, "count=1,tag=init ", &[]));
    probe(registry, "inventoryReader", |it| adapted(&it, "count=99", &[]));
    probe(registry, "retryReader", |it| failing_twice(&it, "forced.fail.count.read"));
    probe(registry, "retryProcessor", |it| failing_twice(&it, "forced.fail.count.process"));
    probe(registry, "inventoryCheckpointAlgorithmNoOverride", |it| {
        adapted(&it, "", &[("every", "commitInterval")])
    });
    probe(registry, "inventoryCheckpointAlgorithmOverride150", |it| {
        adapted(&it, "timeout=150", &[("every", "commitInterval")])
    });
    registry.listener("inventoryStepListener", |(), context| Ok(Delay(context, false)));
}

fn retry_then_skip(t: &Tck<'_>, phase: &str) {
    let given = format!(
        "forced.fail.count.write=0,forced.fail.count.{phase}=8,jakarta.transaction.global.timeout=20"
    );
    let ended = t.run("job_chunk_retryskip_rollback", &given).is("COMPLETED");
    let calls: Vec<_> = ended.notes("on_").iter().filter_map(|it| it.split(' ').next()).collect();
    assert_eq!(calls, [format!("on_retry_{phase}"), format!("on_skip_{phase}")]);
    assert_eq!(ended.step("step2").metrics.rollback, 1);
    assert_eq!(t.p.rows("SELECT n FROM orders ORDER BY n").join(" "), "1 2 3 4 5 6 7 9 10");
}

fn given(by: u32, fail: u32, delay: u32) -> String {
    format!(
        "init.inventory.quantity=99,commit.interval={by},forced.fail.count={fail},dummy.delay.seconds={delay},jakarta.transaction.global.timeout=300"
    )
}

#[track_caller]
fn ordered<'a>(t: &Tck<'_>, ended: Ended<'a>, status: &str, orders: usize) -> Ended<'a> {
    let ended = ended.is(status);
    let tables = "SELECT quantity, (SELECT COUNT(*) FROM orders), (SELECT COUNT(DISTINCT n) FROM orders) FROM inventory";
    assert_eq!(t.p.text(tables), format!("{}|{orders}|{orders}", 99 - orders));
    ended
}

pub fn class() -> Class {
    class! { TransactionTests:
        "a read is retried and then skipped" => |t| retry_then_skip(t, "read");
        "an item is retried and then skipped" => |t| retry_then_skip(t, "process");
        "a write is retried and then skipped" => |t| retry_then_skip(t, "write");
        "no errors" => |t| ordered(t, t.run("job_chunk_globaltran", &given(5, 0, 0)), "COMPLETED", 99);
        "an error rolls its chunk back" => |t| ordered(t, t.run("job_chunk_globaltran", &given(9, 20, 0)), "FAILED", 18);
        "a restart goes on from the checkpoint" => |t| {
            let first = ordered(t, t.run("job_chunk_globaltran", &given(9, 20, 0)), "FAILED", 18);
            ordered(t, first.restart(&given(9, 0, 0)), "COMPLETED", 99).noted("reader.open", "reader.open 18")
        };
        "the default timeout" => |t| ordered(t, t.run("job_chunk_globaltran_default", &given(9, 0, 0)), "COMPLETED", 99);
        "a step's timeout, and not the job's" => |t| ordered(t, t.run("job_chunk_globaltran_multiple_steps", &given(9, 15, 1)), "COMPLETED", 99)
            .has("step2", "COMPLETED").has("step3", "COMPLETED");
        "an algorithm's timeout" => |t| ordered(t, t.run("job_chunk_globaltran_multiple_steps-customCA", &given(9, 15, 1)), "COMPLETED", 99)
            .counted("step2", [99, 99, 0, 12, 0, 0, 0, 0]).counted("step3", [99, 99, 0, 12, 0, 0, 0, 0]);
    }
}
