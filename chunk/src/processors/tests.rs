use std::io::{BufRead, BufReader, Write};
use std::path::Path;

use rowcall_common::task::Task;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio_util::sync::CancellationToken;

use super::*;
use crate::testing::check_processor;
use crate::tests::with_config;
use crate::{Position, TaskContext};

/// Lets the check, which takes a processor by value, take a boxed one.
struct Boxed(Box<dyn Processor>);

impl Processor for Boxed {
    fn process(&mut self, record: &mut Record) -> Result<bool> {
        self.0.process(record)
    }

    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        self.0.open(at)
    }

    fn position(&mut self) -> Result<Position> {
        self.0.position()
    }
}

fn plan(keys: &str) -> Result<ProcessorPlan, FileError> {
    with_config(Path::new("."), keys, ProcessorConfig::plan)
}

fn processor(keys: &str) -> Boxed {
    let Ok(ProcessorPlan::Declared(make)) = plan(keys) else { panic!("{keys}") };
    Boxed(make(&[("least", "2")].into_iter().collect()).unwrap())
}

fn record(id: &str, day: &str) -> Record {
    let mut record = Record::new();
    record.set("Id", id);
    record.set("day", day);
    record
}

#[test]
fn each_declared_processor_gives_the_same_from_every_checkpoint() {
    let records = [record("1", "13.04.2026"), record("2,50", "14.04.2026"), record("x", "")];
    for (keys, count, first) in [
        ("kind = 'pass'", 3, r#"{"Id":"1","day":"13.04.2026"}"#),
        ("kind = 'rename', fields = { id = 'n' }", 3, r#"{"n":"1","day":"13.04.2026"}"#),
        ("kind = 'select', fields = ['day', 'id']", 3, r#"{"day":"13.04.2026","id":"1"}"#),
        ("kind = 'drop', fields = 'day'", 3, r#"{"Id":"1"}"#),
        ("kind = 'set', fields = { day = '{least}', n = 5 }", 3, r#"{"Id":"1","day":"2","n":5}"#),
        ("kind = 'filter', keep = 'id >= {least}'", 1, r#"{"Id":"2,50","day":"14.04.2026"}"#),
        (
            "kind = 'validate', rule = 'id between 2 and 3'",
            1,
            r#"{"Id":"2,50","day":"14.04.2026"}"#,
        ),
        (
            "kind = 'compute', fields = { id = 'id * {least}', n = 'id + 0', due = 'day::date + 30' }",
            2,
            r#"{"Id":2,"day":"13.04.2026","due":"2026-05-13","n":1}"#,
        ),
        (
            "kind = 'convert', fields = { id = 'decimal(3,2)', day = 'date' }",
            2,
            r#"{"Id":1.00,"day":"2026-04-13"}"#,
        ),
    ] {
        let made = check_processor(&records, || processor(keys));
        assert_eq!((made.len(), &*made[0].to_json()), (count, first), "{keys}");
    }
}

#[test]
fn the_order_of_day_and_month_is_remembered_across_a_restart() {
    let keys = "kind = 'convert', fields = { id = 'decimal', day = 'date' }";
    let (mut first, mut second) = (processor(keys), processor(keys));
    assert_eq!(first.process(&mut record("1,5", "13/04/2026")), Ok(true));
    let at = first.position().unwrap();
    assert_eq!(at.to_string(), r#"{"Id":",","day":"dmy"}"#);
    second.open(Some(&at)).unwrap();
    let fault = second.process(&mut record("1", "04/13/2026")).unwrap_err();
    assert!(!fault.is_bad() && fault.to_string().contains("the other way round"), "{fault}");
}

#[test]
fn a_compute_remembers_conventions_and_sees_the_record_as_it_came() {
    let keys = "kind = 'compute', fields = { due = 'day::date', n = 'id' }";
    let (mut first, mut second) = (processor(keys), processor(keys));
    assert_eq!(first.process(&mut record("1", "13/04/2026")), Ok(true));
    second.open(Some(&first.position().unwrap())).unwrap();
    let fault = second.process(&mut record("1", "04/13/2026")).unwrap_err();
    assert!(!fault.is_bad() && fault.to_string().contains("the other way round"), "{fault}");
    let mut chained = processor("kind = 'compute', fields = { a = 'id', b = 'a' }");
    let fault = chained.process(&mut record("1", "")).unwrap_err();
    assert!(fault.to_string().ends_with("can be used in a later one"), "{fault}");
}

#[test]
fn a_program_must_be_numbered() {
    let error = plan("kind = 'program', run = ['a'], numbered = false").err().unwrap();
    assert!(error.cause.contains("no longer supported") && error.cause.contains("'_rowcall'"));
    assert!(plan("kind = 'program', run = ['a'], numbered = true").is_ok());
}

struct TestTask(CancellationToken);

impl TaskContext for TestTask {
    fn task(&self) -> &Task {
        unreachable!("a processor does not ask for its task")
    }

    fn end(&self) -> &CancellationToken {
        &self.0
    }

    fn lease(&self) -> Duration {
        Duration::MAX
    }

    fn print(&self, _: &str) {}

    fn mask(&self, text: &str) -> String {
        text.replace("secret", "***")
    }
}

#[test]
fn a_programs_answer_replaces_filters_or_refuses_its_own_record() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let ((requests, input), (output, mut answers)) =
        (std::io::pipe().unwrap(), std::io::pipe().unwrap());
    let script = [r#"{"_rowcall":1,"n":7}"#, "null", r#""a secret""#, r#"{"_rowcall":3}"#, "{}"];
    std::thread::spawn(move || {
        for (_, answer) in BufReader::new(requests).lines().zip(script) {
            answers.write_all(format!("{answer}\n").as_bytes()).unwrap();
        }
    });
    let mut program = runtime.block_on(async {
        let pipes = Pipes {
            input: Sender::from_owned_fd(input.into()).unwrap(),
            output: Receiver::from_owned_fd(output.into()).unwrap(),
            exit: tokio::sync::oneshot::channel().1,
        };
        Program::new(pipes, PROGRAM_TIMEOUT, Arc::new(TestTask(CancellationToken::new())))
    });
    let mut record = record("1", "");
    assert_eq!(program.process(&mut record), Ok(true));
    assert_eq!(record.to_json(), r#"{"n":7}"#);
    assert_eq!(program.process(&mut record), Ok(false));
    assert_eq!(program.process(&mut record), Err(Fault::bad("a ***")));
    for cause in ["answered for another record", "lacks '_rowcall'"] {
        let fault = program.process(&mut record).unwrap_err();
        assert!(!fault.is_bad() && fault.to_string().contains(cause), "{fault}");
    }
}
