//! A processor in any language: a program that answers each line of JSON with one line.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use rowcall_common::limits;
use rowcall_common::text::quoted;
use rowcall_config::Seconds;
use rowcall_record::convert::Author;
use rowcall_record::{Kind, Provenance, Row, Shape, fail, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::session::wait;
use crate::{Batch, Fault, Processor, Record, Result, TaskContext};

const PROTOCOL: &str = "it must answer each line with one line: an object, null, or a cause as a \
                        JSON string. Anything else belongs on its standard error";

/// The key that numbers each record, so that a stray line cannot give one the answer of another.
const NUMBER: &str = "_rowcall";

/// Bounds the memory used for a program that puts data in its keys.
const MAX_NAMES: usize = 2000;

/// Our ends of a started program's standard input and output.
pub struct Pipes {
    pub input: Sender,
    pub output: Receiver,
    /// Reports the program's exit, with a description if it failed.
    pub exit: oneshot::Receiver<Result<(), String>>,
}

pub struct Program {
    /// None once the input has ended.
    requests: Option<Sender>,
    answers: BufReader<Receiver>,
    exit: oneshot::Receiver<Result<(), String>>,
    /// How long it may be silent.
    timeout: Duration,
    task: Arc<dyn TaskContext>,
    runtime: Handle,
    /// The shape of the last answer as it came.
    answered: Arc<Shape>,
    /// The same shape without the number.
    shape: Arc<Shape>,
    /// The answers taken so far.
    taken: u64,
    /// How many of them are known to be those of their records.
    confirmed: u64,
    spare: Row,
}

impl Program {
    pub fn new(pipes: Pipes, timeout: Duration, task: Arc<dyn TaskContext>) -> Self {
        Self {
            requests: Some(pipes.input),
            answers: BufReader::new(pipes.output),
            exit: pipes.exit,
            timeout,
            task,
            runtime: Handle::current(),
            answered: Arc::default(),
            shape: Arc::default(),
            taken: 0,
            confirmed: 0,
            spare: Row::default(),
        }
    }

    fn requests<'a>(&self, records: impl Iterator<Item = &'a Record>) -> Result<Vec<u8>> {
        let mut lines = Vec::new();
        for (number, Record { shape, row, .. }) in (self.taken + 1..).zip(records) {
            json::write(&shape.names, row, &mut lines);
            if shape.names.iter().any(|name| name == NUMBER) {
                fail!("the field '{NUMBER}' is for the record's number; rename yours first");
            }
            lines.pop();
            writeln!(lines, "{}\"{NUMBER}\":{number}}}", if row.is_empty() { "" } else { "," })?;
        }
        Ok(lines)
    }

    /// Reads the non-blocking pipe directly, because the runtime may not have noticed new data yet.
    fn has_more_output(&self) -> bool {
        !self.answers.buffer().is_empty()
            || nix::unistd::read(self.answers.get_ref(), &mut [0]).is_ok_and(|count| count > 0)
    }

    /// Sends the lines and reads the answers at the same time, since neither pipe holds them all.
    fn exchange(&mut self, lines: &[u8], count: usize) -> Result<Vec<Result<String>>> {
        let Self { requests, answers, timeout, .. } = self;
        let mut taken = Vec::with_capacity(count);
        let send = async {
            // If the program has exited, reading its answers reports that.
            if let Some(requests) = requests {
                let _ = AsyncWriteExt::write_all(requests, lines).await;
            }
            std::future::pending().await
        };
        let take = async {
            while taken.len() < count && taken.last().is_none_or(Result::is_ok) {
                taken.push(answer(answers, *timeout).await);
            }
        };
        wait(&self.runtime, &*self.task, async {
            tokio::select! { () = take => {}, () = send => {} }
        })?;
        Ok(taken)
    }

    /// Applies an answer. Output behind an exchange's last one is a fault, but the answer's own
    /// fault comes first, so that the message does not depend on how fast the program is.
    fn take(&mut self, answer: Result<String>, is_last: bool, record: &mut Record) -> Result<bool> {
        let verdict = self.apply(&answer?, record);
        let is_fatal = verdict.as_ref().is_err_and(|it| !it.is_bad());
        if is_last && !is_fatal && self.has_more_output() { Err(too_many_lines()) } else { verdict }
    }

    fn apply(&mut self, answer: &str, record: &mut Record) -> Result<bool> {
        self.taken += 1;
        if !Arc::ptr_eq(&self.shape.origin, &record.shape.origin) {
            let possible = record.shape.possible.iter().flat_map(|it| it.iter()).cloned().collect();
            self.shape = Shape::sparse(possible, record.shape.origin.clone());
            Arc::make_mut(&mut self.shape).input_names.clone_from(&record.shape.input_names);
            self.answered = Arc::default();
        }
        let earlier = self.answered.clone();
        if json::read(answer, &mut self.answered, &mut self.spare).is_ok() {
            let number = self.take_number()?;
            if !Arc::ptr_eq(&earlier, &self.answered) {
                let mut names = self.answered.names.clone();
                names.remove(number);
                self.shape = Arc::new(self.shape.with_names(names));
                self.note_names();
            }
            self.note_provenances(record);
            std::mem::swap(&mut record.row, &mut self.spare);
            record.reshape(&self.shape);
            return Ok(true);
        }
        match serde_json::from_str::<Option<String>>(answer) {
            Ok(None) => Ok(false),
            Ok(Some(cause)) => Err(Fault::bad(self.task.mask(&cause))),
            Err(_) => fail!("the program answered {}; {PROTOCOL}", quoted(answer.trim())),
        }
    }

    /// Checks the answer's number and takes it out of its row. Returns where it stood.
    fn take_number(&mut self) -> Result<usize> {
        let Some(field) = self.answered.names.iter().position(|name| name == NUMBER) else {
            fail!(
                "the program's answer lacks '{NUMBER}', the number of its record. It must copy that \
                 into each object, and print anything else on its standard error"
            );
        };
        if self.spare.get(field).text.parse() != Ok(self.taken) {
            fail!(
                "the program answered for another record, so it wrote too many lines or too few; {PROTOCOL}"
            );
        }
        self.confirmed = self.taken;
        self.spare.remove(field);
        Ok(field)
    }

    /// Remembers this answer's names, so that later answers may leave them out.
    fn note_names(&mut self) {
        let Shape { names, possible, .. } = Arc::make_mut(&mut self.shape);
        let possible = possible.get_or_insert_default();
        for name in names {
            if possible.len() < MAX_NAMES && !possible.contains(name) {
                Arc::make_mut(possible).push(name.clone());
            }
        }
    }

    /// Text that the program returns unchanged keeps the provenance that it has in `request`.
    fn note_provenances(&mut self, request: &Record) {
        let asked = &request.shape;
        if !asked.origin.notation.is_regional() && asked.provenances.is_empty() {
            return;
        }
        for (field, value) in self.spare.iter().enumerate().filter(|it| it.1.kind == Kind::Text) {
            let name = &self.shape.names[field];
            let in_place = Some(field).filter(|it| asked.names.get(*it) == Some(name));
            let provenance = match in_place.or_else(|| asked.names.iter().position(|it| it == name))
            {
                Some(index) if request.row.get(index).text == value.text => asked.provenance(index),
                _ => Provenance { author: Author::Processor, is_converted: false },
            };
            if self.shape.provenance(field) != provenance {
                Arc::make_mut(&mut self.shape).set_provenance(field, provenance);
            }
        }
    }
}

fn too_many_lines() -> Fault {
    Fault::fatal(format!("the program wrote too many lines; {PROTOCOL}"))
}

async fn answer(answers: &mut BufReader<Receiver>, timeout: Duration) -> Result<String> {
    let mut line = String::new();
    let mut limited = answers.take(limits::RECORD_BYTES as u64);
    match tokio::time::timeout(timeout, limited.read_line(&mut line)).await {
        Ok(Ok(_)) if line.ends_with('\n') => Ok(line),
        Ok(Ok(limits::RECORD_BYTES)) => {
            fail!("the program's answer is over the limit of {} MiB", limits::RECORD_BYTES >> 20)
        }
        Ok(Ok(_)) => {
            fail!("the program ended before it had answered; the task's log has its last words")
        }
        Ok(Err(error)) => fail!("the program's answer cannot be read: {error}"),
        Err(_) => fail!(
            "the program gave no answer within its timeout of {}; it must flush its output after each line",
            Seconds(timeout)
        ),
    }
}

impl Processor for Program {
    fn process(&mut self, record: &mut Record) -> Result<bool> {
        let answer = self.exchange(&self.requests([&*record].into_iter())?, 1)?.remove(0);
        self.take(answer, true, record)
    }

    /// Closes the program's input. It must then say nothing more, and succeed.
    fn finish(&mut self) -> Result<()> {
        let Self { requests, answers, exit, timeout, .. } = self;
        if requests.take().is_none() {
            return Ok(());
        }
        let ending = async {
            let more = async { answers.fill_buf().await.is_ok_and(|it| !it.is_empty()) };
            // A child process that it left running may hold its output open.
            tokio::select! { true = more => Ok(()), exit = exit => exit.unwrap_or(Ok(())) }
        };
        let ending = async { tokio::time::timeout(*timeout, ending).await };
        match wait(&self.runtime, &*self.task, ending)? {
            _ if self.has_more_output() => Err(too_many_lines()),
            Ok(Ok(())) => {
                self.confirmed = self.taken;
                Ok(())
            }
            Ok(Err(how)) => fail!(
                "the program failed at the input's end, with {how}; the task's log has its last words"
            ),
            Err(_) => fail!(
                "the program did not exit within its timeout of {} after its input had ended",
                Seconds(self.timeout)
            ),
        }
    }

    fn is_confirmed(&self) -> bool {
        self.confirmed == self.taken
    }

    fn process_all(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        let lines = self.requests(batch.records())?;
        let answers = self.exchange(&lines, batch.records().count())?;
        let count = answers.len();
        batch.kept().zip(answers).zip(1..).try_for_each(|((item, answer), number)| {
            let verdict = self.take(answer, number == count, &mut item.record);
            item.judge(verdict)
        })
    }
}
