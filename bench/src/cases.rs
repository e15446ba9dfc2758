//! What can be measured.

use crate::report::Results;
use crate::rig::Rig;
use crate::{
    bulk, console, extremes, formats, growth, inserts, load, night, rates, reports, transfers,
};

pub struct Case {
    pub group: &'static str,
    pub name: &'static str,
    pub about: &'static str,
    pub run: fn(&Rig, &mut Results),
}

pub fn all() -> Vec<Case> {
    let work = |name, about, run| Case { group: "work", name, about, run };
    let rate = |name, about, run| Case { group: "rates", name, about, run };
    let growth = |name, about, run| Case { group: "growth", name, about, run };
    let chunks = |name, about, run| Case { group: "chunks", name, about, run };
    let format = |name, about, run| Case { group: "formats", name, about, run };
    let files = |name, about, run| Case { group: "files", name, about, run };
    let console = |name, about, run| Case { group: "console", name, about, run };
    vec![
        work("sql", "a split of 20,000 sql tasks with one INSERT each", inserts::sql),
        work("load", "600,000 CSV lines into a table", bulk::load),
        work("upsert", "the same, upserting into a full table", bulk::upsert),
        work("update-each", "the same, as one UPDATE for each record", bulk::update_each),
        work("update", "the same, in the table writer's update mode", bulk::update),
        work("export", "that table to CSV, by its key", bulk::export),
        work("job-steps", "a job of 1,000 steps with one INSERT each", inserts::job_steps),
        work("job-partitions", "the same as 1,000 partitions", inserts::job_partitions),
        rate("graph", "80,000 events of a six-task graph", rates::graph),
        rate("split", "one split of 1,000,000", rates::split),
        rate("events", "200,000 events of one task", rates::events),
        rate("default", "the graph at the default capacity", rates::default_capacity),
        rate("latency", "one graph on an idle system", rates::latency),
        rate("command", "command tasks that run `true`", rates::command),
        chunks("jobload", "the Echo load as a JSL chunk step", load::job_echo),
        chunks("compute", "the Echo load with three computed fields", load::compute),
        chunks("parts", "every other reader and writer", load::parts),
        format("cobol", "200,000 records in EBCDIC to CSV", formats::cobol::<1>),
        format("xlsx", "a workbook of 50,000 rows to CSV", formats::xlsx::<1>),
        format("xml", "a camt.053 statement of 50,000 entries to CSV", formats::xml::<1>),
        format("parquet", "1,000,000 rows of Parquet to CSV", formats::parquet::<1>),
        format("cobol-tenfold", "ten times the records", formats::cobol::<10>),
        format("xlsx-tenfold", "ten times the rows", formats::xlsx::<10>),
        format("xml-tenfold", "ten times the entries", formats::xml::<10>),
        format("parquet-tenfold", "ten times the rows", formats::parquet::<10>),
        files("sftp", "1 GB to an OpenSSH server and back", transfers::sftp),
        files("s3", "1 GB to an S3 server and back", transfers::s3),
        growth(
            "broker",
            "the graph with its task server behind ActiveMQ",
            rates::graph_through_broker,
        ),
        growth("tenfold", "the graph and the split at ten times the size", growth::tenfold),
        growth("history", "the graph and look-ups after 10,000,000 attempts", growth::history),
        growth("reports", "reports on the run logs of 1,000,000 events", reports::reports),
        growth("backlog", "the graph beside 1,000,000 waiting events", growth::backlog),
        growth("wide", "a map of 10,000 relations", growth::wide),
        growth("snapshot", "the graph while a snapshot is held for five minutes", growth::snapshot),
        growth("fairness", "a small event during the large split", growth::fairness),
        growth("servers", "1 to 64 task servers with tasks of 100 ms", growth::servers),
        growth("night", "10,000 schedules and 10,000 waiting tasks", night::night),
        growth("idle", "memory and CPU with nothing to do", growth::idle),
        growth("takeover", "a standby's takeover with 10,000 events running", growth::takeover),
        growth("parameter", "a 14 MB parameter on 100 parallel steps", extremes::large_parameter),
        growth("suspended", "events beside 10,000 suspended ones", extremes::suspended),
        growth("longjob", "jobs of 250 and 1,000 steps", extremes::long_job),
        growth("hugemap", "refusing a map of 500,000 steps", extremes::huge_map),
        console("answers", "the console's calls after 1,000,000 events", console::answers),
        console("watchers", "the graph beside ten open consoles", console::watchers),
    ]
}
