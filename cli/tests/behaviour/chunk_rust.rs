//! Chunk steps with a Rust program's own parts.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rowcall::Registry;
use rowcall::chunk::{Batch, Fault, Policy, Position, Processor, Reader, Record, Result, Writer};
use rowcall_testkit::{Project, assert_mentions, on_databases};

use crate::chunk_support::{chunk, counts, failure, ids_in};
use crate::program::serve;

on_databases!([sqlite]:
    parts_are_called_in_order,
    a_policy_ends_chunks_and_a_transient_fault_goes_back,
    a_writer_that_does_not_rewind_is_not_tried_again,
    a_writer_in_rust_cannot_be_atomic,
    a_writer_in_rust_is_not_given_its_records_again_unasked,
);

/// Plays every role, and notes each call.
#[derive(Clone, Default)]
struct Part {
    calls: Arc<Mutex<Vec<String>>>,
    last: u64,
    count: u64,
}

#[derive(serde::Deserialize)]
struct Settings {
    count: u64,
}

impl Part {
    /// Returns whether this call is the first of its kind.
    fn note(&self, call: String) -> bool {
        let mut calls = self.calls.lock().expect("the calls");
        calls.push(call.clone());
        calls.iter().filter(|it| **it == call).count() == 1
    }

    fn calls(&self) -> String {
        self.calls.lock().expect("the calls").join(" ")
    }

    fn registry(&self) -> Registry {
        let maker = |part: Self| move |Settings { count }, _| Ok(Self { count, ..part.clone() });
        let mut registry = Registry::default();
        registry.reader("part", maker(self.clone()));
        registry.processor("part", maker(self.clone()));
        registry.writer("part", maker(self.clone()));
        registry.policy("part", maker(self.clone()));
        registry
    }
}

impl Reader for Part {
    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        self.last = at.and_then(Position::as_u64).unwrap_or(0);
        Ok(())
    }

    fn read(&mut self, record: &mut Record) -> Result<bool> {
        self.last += 1;
        self.note(format!("r{}", self.last));
        record.set_number("id", self.last);
        Ok(self.last <= self.count)
    }

    fn position(&mut self) -> Result<Position> {
        Ok(self.last.into())
    }
}

impl Processor for Part {
    fn process(&mut self, record: &mut Record) -> Result<bool> {
        let id: u64 = record.parse("id")?;
        match (self.note(format!("p{id}")), id) {
            (true, 6) => Err(Fault::transient("the rates are late")),
            (_, 8) => panic!("eight"),
            _ => Ok(id != 3),
        }
    }
}

impl Writer for Part {
    fn open(&mut self, _: Option<&Position>) -> Result<()> {
        Ok(())
    }

    fn write(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        let ids: Result<Vec<_>> = batch.records().map(|record| record.text("id")).collect();
        self.note(format!("w[{}]", ids?.join(",")));
        batch.for_each(|record| if record.line() == 2 { Err(Fault::bad("two")) } else { Ok(()) })
    }

    fn position(&mut self) -> Result<Position> {
        Ok(Position::Null)
    }

    fn finish(&mut self) -> Result<()> {
        self.note("finish".to_owned());
        Ok(())
    }
}

impl Policy for Part {
    fn ends_chunk(&mut self, _: &Record, count: usize, _: Duration) -> bool {
        count as u64 == self.count
    }
}

const READING: &str =
    "reader = { kind = 'rust', name = 'part' }\nprocessors = [{ kind = 'rust', name = 'part' }]";
const WRITING: &str = "skip_limit = 1\ncommit_every = 2\nwriter = { kind = 'rust', name = 'part' }";

fn parts_are_called_in_order(p: &Project) {
    chunk(p, "OWN", &format!("{READING}\n{WRITING}"));
    let part = Part::default();
    let _program = serve(p, part.registry());
    assert_eq!(p.run("e", "OWN", "count=4"), "COMPLETED");
    assert_eq!(part.calls(), "r1 p1 r2 p2 w[1,2] r3 p3 r4 p4 w[4] r5 finish");
    assert_eq!(counts(p, "e"), "4 2 1 1 3");
    assert_eq!(p.rowcall(&["skipped", "e"]).ok(), "a: record 2: two\n  | {\"id\":2}\n");
    assert_mentions(&failure(p, "f", "OWN", "cuont=4"), &["'count' is missing"]);
}

fn a_policy_ends_chunks_and_a_transient_fault_goes_back(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER)");
    let policy = "commit_policy = { kind = 'rust', name = 'part', params = { count = 4 } }";
    chunk(p, "OWN", &format!("{READING}\n{policy}\nwriter = {{ kind = 'table', table = 't' }}"));
    let part = Part::default();
    let _program = serve(p, part.registry());
    assert_eq!(p.run("e", "OWN", "count=7"), "COMPLETED");
    assert!(part.calls().ends_with("p4 r5 p5 r6 p6 r5 p5 r6 p6 r7 p7 r8"), "{}", part.calls());
    assert_eq!((ids_in(p, "t"), counts(p, "e")), ("1 2 4 5 6 7".into(), "7 6 1 0 2".into()));
    assert_mentions(&failure(p, "f", "OWN", "count=8"), &["panicked: eight"]);
}

fn a_writer_that_does_not_rewind_is_not_tried_again(p: &Project) {
    chunk(p, "OWN", &format!("{READING}\n{WRITING}"));
    let part = Part::default();
    let _program = serve(p, part.registry());
    assert_mentions(&failure(p, "e", "OWN", "count=6"), &["record 6: the rates are late"]);
    p.obey("e", "RESTART", "");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert!(
        part.calls().ends_with("w[4] r5 p5 r6 p6 r5 p5 r6 p6 w[5,6] r7 finish"),
        "{}",
        part.calls()
    );
}

fn a_writer_in_rust_cannot_be_atomic(p: &Project) {
    chunk(p, "OWN", &format!("atomic = true\n{READING}\n{WRITING}"));
    let project = rowcall::Project::load(p.path("rowcall.toml")).expect("the settings");
    let runtime = tokio::runtime::Runtime::new().expect("a runtime");
    let started = runtime.block_on(project.start_task_server(Part::default().registry()));
    let error = anyhow::Error::from(started.err().expect("a refusal"));
    assert_mentions(&format!("{error:#}"), &["atomic needs a built-in writer"]);
}

fn a_writer_in_rust_is_not_given_its_records_again_unasked(p: &Project) {
    chunk(p, "OWN", &format!("{READING}\n{WRITING}"));
    chunk(p, "SAFE", &format!("idempotent = true\n{READING}\n{WRITING}"));
    let _program = serve(p, Part::default().registry());
    assert_eq!([p.run("e", "OWN", "count=4"), p.run("f", "SAFE", "count=4")], ["COMPLETED"; 2]);
    let refusal = p.order("e", "RESTART", "a", "");
    assert_mentions(&refusal, &["a has committed", "`idempotent = true`", "--write-again"]);
    assert!(!refusal.contains("`undo`"), "{refusal}");
    assert_eq!(p.order("f", "RESTART", "a", ""), "OK");
}
