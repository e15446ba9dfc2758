//! Jobs over several servers, some of which die. A test's number is that of its rule in
//! docs/job-xml-rules.md.

use rowcall::Registry;
use rowcall_testkit::{Project, on_every_database};

use crate::chunk_support::{GATE, Gate, define, ids, ids_in};
use crate::job_kit::artifacts;
use crate::job_support::{Jobs, jsl, step};
use crate::program::task_server;

on_every_database!(
    r29_a_crash_fails_a_batchlet_and_moves_a_chunk_step,
    flows_and_partitions_spread_over_the_servers,
    transient_data_reaches_a_step_on_another_server,
);

fn r29_a_crash_fails_a_batchlet_and_moves_a_chunk_step(p: &Project) {
    p.settings("lease = '2s'");
    p.sql("CREATE TABLE t (id INT)");
    p.write("in.csv", ids(7));
    define(p, "unused", crate::chunk_support::LOAD);
    p.tasks(&format!("[readers.in]\nkind = 'csv'\npath = 'in.csv'\n[writers.out]\nkind = 'table'\ntable = 't'\n[processors]\ngate = {GATE}"));
    let body = "<step id='load' next='post'><chunk item-count='2'><reader ref='in'/><processor ref='gate'/><writer ref='out'/></chunk></step>
        <step id='post'><batchlet ref='WORK'/></step>";
    p.write("j.xml", jsl("j", body));
    p.rowcall(&["apply", "j.xml"]).ok();
    let (gate, hold, first) = (Gate::at(p, 6), p.hold("e/post"), p.serve());
    p.submit("e", "j", "");
    gate.reached();
    first.iter().for_each(|process| process.kill());
    gate.open();

    let [_, second] = p.serve();
    p.wait_for_start("e/post");
    assert_eq!(ids_in(p, "t"), "1 2 3 4 5 6 7");
    second.kill();
    assert_eq!(p.ended("e"), "FAILED");
    hold.release();
    p.taskserver("third");
    p.obey("e", "RESTART", "");
    assert_eq!(p.ended("e"), "COMPLETED");
    let attempts = ["1|load|COMPLETED", "1|load|LOST", "1|post|LOST", "2|post|COMPLETED"];
    assert_eq!(p.attempts("e", "execution, path, status"), attempts);

    let runtime = tokio::runtime::Runtime::new().expect("a runtime");
    let steps = runtime.block_on(async {
        let id = rowcall::job::ExecutionId { instance: "e".to_owned(), number: 1 };
        rowcall::job::JobOperator::connect(&p.url).await?.step_executions(&id).await
    });
    let metrics = steps.expect("the steps")[0].metrics;
    assert_eq!((metrics.read, metrics.write, metrics.commit), (7, 7, 4));
}

fn flows_and_partitions_spread_over_the_servers(p: &Project) {
    p.settings("[taskserver]\ncapacity = 1");
    let body = "<split id='s'><flow id='f'><step id='a'><batchlet ref='WORK'/></step></flow>
        <flow id='g'><step id='b'><batchlet ref='hold'/><partition><plan partitions='2'/></partition></step></flow></split>";
    p.tasks("[tasks.hold]\nkind = 'command'\nshell = 'while [ ! -e go ]; do sleep 0.02; done'");
    p.write("j.xml", jsl("j", body));
    p.rowcall(&["apply", "j.xml"]).ok();
    let hold = p.hold("e/a");
    p.controller();
    ["one", "two", "three"].into_iter().for_each(|name| drop(p.taskserver(name)));
    p.submit("e", "j", "");
    p.wait_for("SELECT COUNT(DISTINCT server) FROM bt_running WHERE path IN ('a', 'b')", "3");
    hold.release();
    p.write("go", "");
    assert_eq!(p.ended("e"), "COMPLETED");
}

fn transient_data_reaches_a_step_on_another_server(p: &Project) {
    let mut other = Registry::default();
    artifacts::batchlet(&mut other, "elsewhere", |it| Ok(it.context.job().transient()?));
    let (jobs, _other) = (Jobs::new(p), task_server(p, other));
    let body =
        step(r#"a next="b""#, "share=你好", "") + "<step id='b'><batchlet ref='elsewhere'/></step>";
    jobs.run(&body, "").has("b", "COMPLETED 你好");
}
