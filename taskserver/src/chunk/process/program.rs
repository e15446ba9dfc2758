//! A processor in any language: a program that answers each line of JSON with one line.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use rowcall_common::limits;
use rowcall_common::text::quoted;
use rowcall_config::Seconds;
use rowcall_store::chunk::{Kind, Row};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::attempt::Attempt;
use crate::chunk::link::wait;
use crate::chunk::{Batch, Fault, Processor, Record, Result, START_OVER, json};
use crate::kinds::Pipes;
use rowcall_record::convert::Author;
use rowcall_record::fail;
use rowcall_record::{Provenance, Shape};

const PROTOCOL: &str = "it must answer each line with one line: an object, null, or a cause as a \
                        JSON string. Anything else belongs on its standard error";

/// Numbers each record, so that a stray line cannot give one the answer of another.
const NUMBER: &str = "_rowcall";

/// Keeps a program whose keys are data from filling the memory.
const MOST_NAMES: usize = 2000;

#[derive(Clone, Copy)]
pub(crate) struct Manner {
    /// How long it may be silent.
    pub patience: Duration,
    pub is_numbered: bool,
}

pub(crate) struct Program {
    /// None once the input has ended.
    questions: Option<Sender>,
    answers: BufReader<Receiver>,
    exit: oneshot::Receiver<Result<(), String>>,
    /// How long it may be silent.
    patience: Duration,
    attempt: Arc<Attempt>,
    runtime: Handle,
    /// That of the last answer as it came, and without its number.
    answered: Arc<Shape>,
    shape: Arc<Shape>,
    is_numbered: bool,
    /// The answers taken so far.
    taken: u64,
    spare: Row,
}

impl Program {
    pub fn new(pipes: Pipes, manner: Manner, attempt: Arc<Attempt>) -> Self {
        Self {
            questions: Some(pipes.input),
            answers: BufReader::new(pipes.output),
            exit: pipes.exit,
            patience: manner.patience,
            attempt,
            runtime: Handle::current(),
            answered: Arc::default(),
            shape: Arc::default(),
            is_numbered: manner.is_numbered,
            taken: 0,
            spare: Row::default(),
        }
    }

    fn questions<'a>(&self, records: impl Iterator<Item = &'a Record>) -> Result<Vec<u8>> {
        let mut lines = Vec::new();
        for (number, Record { shape, row, .. }) in (self.taken + 1..).zip(records) {
            json::write(&shape.names, row, &mut lines);
            if self.is_numbered {
                if shape.names.iter().any(|name| name == NUMBER) {
                    fail!("the field '{NUMBER}' is for the record's number; rename yours first");
                }
                lines.pop();
                write!(lines, "{}\"{NUMBER}\":{number}}}", if row.is_empty() { "" } else { "," })?;
            }
            lines.push(b'\n');
        }
        Ok(lines)
    }

    /// Asks the pipe itself, which does not block: the runtime may not have heard yet.
    fn has_said_more(&self) -> bool {
        !self.answers.buffer().is_empty()
            || nix::unistd::read(self.answers.get_ref(), &mut [0]).is_ok_and(|count| count > 0)
    }

    /// Sends the lines while it takes their answers, since neither pipe holds them all.
    fn exchange(&mut self, lines: &[u8], count: usize) -> Result<Vec<Result<String>>> {
        let Self { questions, answers, patience, .. } = self;
        let mut taken = Vec::with_capacity(count);
        let send = async {
            // If it has ended, its answers tell.
            if let Some(questions) = questions {
                let _ = AsyncWriteExt::write_all(questions, lines).await;
            }
            std::future::pending().await
        };
        let take = async {
            while taken.len() < count && taken.last().is_none_or(Result::is_ok) {
                taken.push(answer(answers, *patience).await);
            }
        };
        wait(&self.runtime, &self.attempt, async {
            tokio::select! { () = take => {}, () = send => {} }
        })?;
        if let Some(last @ Ok(_)) = taken.last_mut().filter(|_| self.has_said_more()) {
            *last = Err(too_many_lines(self.is_numbered));
        }
        Ok(taken)
    }

    fn apply(&mut self, answer: &str, record: &mut Record) -> Result<bool> {
        self.taken += 1;
        if !Arc::ptr_eq(&self.shape.origin, &record.shape.origin) {
            let possible = record.shape.possible.iter().flat_map(|it| it.iter()).cloned().collect();
            self.shape = Shape::sparse(possible, record.shape.origin.clone());
            self.answered = Arc::default();
        }
        let earlier = self.answered.clone();
        if json::read(answer, &mut self.answered, &mut self.spare).is_ok() {
            let number = self.take_number()?;
            if !Arc::ptr_eq(&earlier, &self.answered) {
                let mut names = self.answered.names.clone();
                number.map(|field| names.remove(field));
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
            Ok(Some(cause)) => Err(Fault::bad(self.attempt.membership.mask.apply(&cause))),
            Err(_) => fail!("the program answered {}; {PROTOCOL}", quoted(answer.trim())),
        }
    }

    /// Checks the answer's number and takes it out of its row. Returns where it stood.
    fn take_number(&mut self) -> Result<Option<usize>> {
        if !self.is_numbered {
            return Ok(None);
        }
        let Some(field) = self.answered.names.iter().position(|name| name == NUMBER) else {
            fail!(
                "the program's answer lacks '{NUMBER}', the number of its record. It must copy that \
             into each object, and print anything else on its standard error. If it cannot, give \
             the processor numbered = false"
            );
        };
        if self.spare.get(field).text.parse() != Ok(self.taken) {
            fail!(
                "the program answered for another record, so it wrote too many lines or too few; {PROTOCOL}"
            );
        }
        self.spare.remove(field);
        Ok(Some(field))
    }

    /// Later answers may leave out what this one has.
    fn note_names(&mut self) {
        let Shape { names, possible, .. } = Arc::make_mut(&mut self.shape);
        let possible = possible.get_or_insert_default();
        for name in names {
            if possible.len() < MOST_NAMES && !possible.contains(name) {
                Arc::make_mut(possible).push(name.clone());
            }
        }
    }

    /// A text that the answer leaves as it was in `question` is still its first author's.
    fn note_provenances(&mut self, question: &Record) {
        let asked = &question.shape;
        if !asked.origin.notation.is_regional() && asked.provenances.is_empty() {
            return;
        }
        for (field, value) in self.spare.iter().enumerate().filter(|it| it.1.kind == Kind::Text) {
            let name = &self.shape.names[field];
            let in_place = Some(field).filter(|it| asked.names.get(*it) == Some(name));
            let provenance = match in_place.or_else(|| asked.names.iter().position(|it| it == name))
            {
                Some(index) if question.row.get(index).text == value.text => {
                    asked.provenance(index)
                }
                _ => Provenance { author: Author::Processor, is_converted: false },
            };
            if self.shape.provenance(field) != provenance {
                Arc::make_mut(&mut self.shape).set_provenance(field, provenance);
            }
        }
    }
}

fn too_many_lines(is_numbered: bool) -> Fault {
    let harm = format!(
        ". Records that have committed may hold the wrong answers: mend it, and {START_OVER}"
    );
    let harm = if is_numbered { "" } else { &harm };
    Fault::Fatal(format!("the program wrote too many lines; {PROTOCOL}{harm}"))
}

async fn answer(answers: &mut BufReader<Receiver>, patience: Duration) -> Result<String> {
    let mut line = String::new();
    let mut limited = answers.take(limits::RECORD_BYTES as u64);
    match tokio::time::timeout(patience, limited.read_line(&mut line)).await {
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
            Seconds(patience)
        ),
    }
}

impl Processor for Program {
    fn process(&mut self, record: &mut Record) -> Result<bool> {
        let answer = self.exchange(&self.questions([&*record].into_iter())?, 1)?.remove(0)?;
        self.apply(&answer, record)
    }

    /// Closes its input. It must then say nothing more, and succeed.
    fn finish(&mut self) -> Result<()> {
        let Self { questions, answers, exit, patience, .. } = self;
        if questions.take().is_none() {
            return Ok(());
        }
        let ending = async {
            let more = async { answers.fill_buf().await.is_ok_and(|it| !it.is_empty()) };
            // What it has left running may hold its output open.
            tokio::select! { true = more => Ok(()), exit = exit => exit.unwrap_or(Ok(())) }
        };
        let ending = async { tokio::time::timeout(*patience, ending).await };
        match wait(&self.runtime, &self.attempt, ending)? {
            _ if self.has_said_more() => Err(too_many_lines(self.is_numbered)),
            Ok(Ok(())) => Ok(()),
            Ok(Err(how)) => fail!(
                "the program failed at the input's end, with {how}; the task's log has its last words"
            ),
            Err(_) => fail!(
                "the program did not exit within its timeout of {} after its input had ended",
                Seconds(self.patience)
            ),
        }
    }

    fn process_all(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        let lines = self.questions(batch.records())?;
        let answers = self.exchange(&lines, batch.records().count())?;
        batch.kept().zip(answers).try_for_each(|(item, answer)| {
            let verdict = answer.and_then(|answer| self.apply(&answer, &mut item.record));
            item.judge(verdict)
        })
    }
}
