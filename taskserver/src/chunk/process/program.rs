//! A processor in any language: a program that answers each line of JSON with one line.

use std::sync::Arc;
use std::time::Duration;

use rowcall_common::limits;
use rowcall_common::text::quoted;
use rowcall_config::Seconds;
use rowcall_store::chunk::Row;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::runtime::Handle;

use crate::attempt::Attempt;
use crate::chunk::fault::fail;
use crate::chunk::link::wait;
use crate::chunk::record::{Origin, Shape};
use crate::chunk::{Batch, Fault, Processor, Record, Result, json};

const PROTOCOL: &str = "it must answer each line with one line: an object, null, or a cause as a \
                        JSON string. Anything else belongs on its standard error";

pub(crate) struct Program {
    questions: Sender,
    answers: BufReader<Receiver>,
    /// How long it may be silent.
    patience: Duration,
    attempt: Arc<Attempt>,
    runtime: Handle,
    /// The origin of the last record sent, and the shape of the last answer.
    shapes: (Arc<Origin>, Arc<Shape>),
    spare: Row,
}

impl Program {
    pub fn new(pipes: (Sender, Receiver), patience: Duration, attempt: Arc<Attempt>) -> Self {
        let (questions, answers) = (pipes.0, BufReader::new(pipes.1));
        let (shapes, spare) = Default::default();
        Self { questions, answers, patience, attempt, runtime: Handle::current(), shapes, spare }
    }

    /// Sends the lines while it takes their answers, since neither pipe holds them all.
    fn exchange(&mut self, lines: &[u8], count: usize) -> Result<Vec<Result<String>>> {
        let Self { questions, answers, patience, .. } = self;
        let mut taken = Vec::with_capacity(count);
        let send = async {
            // If it has ended, its answers tell.
            let _ = questions.write_all(lines).await;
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
        if let Some(last @ Ok(_)) = taken.last_mut().filter(|_| !self.answers.buffer().is_empty()) {
            *last = Err(Fault::Fatal(format!("the program wrote too many lines; {PROTOCOL}")));
        }
        Ok(taken)
    }

    fn apply(&mut self, answer: &str, record: &mut Record) -> Result<bool> {
        let (origin, shape) = &mut self.shapes;
        if !Arc::ptr_eq(origin, &record.shape.origin) {
            *origin = record.shape.origin.clone();
            *shape = Shape::new(Vec::new(), Origin { sparse: true, ..Origin::clone(origin) });
        }
        if json::read(answer, shape, &mut self.spare).is_ok() {
            std::mem::swap(&mut record.row, &mut self.spare);
            record.reshape(shape);
            return Ok(true);
        }
        match serde_json::from_str(answer) {
            Ok(None) => Ok(false),
            Ok(Some(cause)) => Err(Fault::Bad(cause)),
            Err(_) => fail!("the program answered {}; {PROTOCOL}", quoted(answer.trim())),
        }
    }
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
        let answer = self.exchange((record.to_json() + "\n").as_bytes(), 1)?.remove(0)?;
        self.apply(&answer, record)
    }

    fn process_all(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        let mut lines = Vec::new();
        for record in batch.records() {
            json::write(&record.shape.names, &record.row, &mut lines);
            lines.push(b'\n');
        }
        let answers = self.exchange(&lines, batch.records().count())?;
        batch.kept().zip(answers).try_for_each(|(item, answer)| {
            let verdict = answer.and_then(|answer| self.apply(&answer, &mut item.record));
            item.judge(verdict)
        })
    }
}
