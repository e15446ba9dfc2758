//! `chunk`: the loop as a task. Every try starts by raising the fence and reading the checkpoint,
//! which alone says what has happened.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, join_all};
use rowcall_common::progress::Progress;
use rowcall_common::task::{Effect, Mode, Outcome};
use rowcall_common::text::quoted;
use rowcall_store::Error;
use rowcall_store::source::{Fence, Fencing, Mark, MarkKey, MarkState, Source};
use tokio_util::sync::CancellationToken;

use super::ProcessorPlan;
use super::job::Rules;
use super::link::Link;
use super::marks::Marks;
use super::processors::Program;
use super::step::{Checkpoint, Control, Step};
use super::{Fault, Result};
use crate::attempt::{Attempt, Ending};
use crate::backoff::Backoff;
use crate::kinds::fencing::{self, MarkLoss, Unread};
use crate::kinds::{Host, Kind, Piped};
use crate::launch::panic_message;

const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// What a step is made of: a definition, or the parts that job XML names.
pub(super) trait Blueprint: Send + Sync {
    /// Where the checkpoint is kept.
    fn source(&self) -> &Arc<Source>;

    fn reading_source(&self) -> Option<&Arc<Source>>;

    fn processors(&self) -> &[ProcessorPlan];

    /// Whether nothing stays of what is written after a checkpoint.
    fn rewinds(&self) -> bool;

    /// Whether it writes inside the checkpoint's transaction.
    fn shares_transaction(&self) -> bool;

    fn retry_limit(&self) -> u32;

    /// The parts for one try. `link` leads to the checkpoint's source, and `reading` to the reader's.
    fn step(&self, link: &Link, reading: Option<&Link>, programs: Vec<Program>) -> Result<Step>;

    fn rules(&self) -> Option<&Rules> {
        None
    }

    fn companion(self: Arc<Self>) -> Option<(&'static str, Arc<dyn Kind>)> {
        None
    }
}

pub(super) struct ChunkTask(pub Arc<dyn Blueprint>);

impl Kind for ChunkTask {
    fn effect(&self) -> Effect {
        if self.0.rewinds() { Effect::Unsettled } else { Effect::Possible }
    }

    fn companion(&self) -> Option<(&'static str, Arc<dyn Kind>)> {
        self.0.clone().companion()
    }

    fn run<'a>(&'a self, attempt: &'a Arc<Attempt>, host: &'a Host) -> BoxFuture<'a, Ending> {
        Box::pin(async move {
            tokio::task::yield_now().await;
            let known =
                if attempt.task.turn.mode == Mode::Run { Effect::None } else { self.effect() };
            let Some((link, reading)) =
                attempt.end.run_until_cancelled(self.connect(attempt)).await
            else {
                return Ending::stopped(known);
            };
            let watch = Arc::new(Watch { attempt: attempt.clone(), start: Instant::now() });
            let mut run = Run {
                task: self,
                attempt,
                host,
                link,
                reading,
                watch,
                known,
                progress: Progress::default(),
            };
            let ending = run.until_settled().await;
            if run.progress.began_at.is_some() {
                attempt.print(&format!("{}\n", run.summary()));
            }
            Ending { source: Some(self.0.source().name().clone()), ..ending }
        })
    }
}

impl ChunkTask {
    /// The links for the checkpoint and for the reader. No task waits for a connection while it
    /// holds one that the holder of that may be waiting for.
    async fn connect(&self, attempt: &Arc<Attempt>) -> (Link, Option<Link>) {
        let target = self.0.source();
        let link = |source, session| Link::for_reading(source, session, attempt.clone());
        match self.0.reading_source() {
            None => (link(target, target.session().await), None),
            Some(source) if source.name() == target.name() => {
                let first = link(target, target.session().await);
                let second = source.spare_session().map(|session| link(source, session));
                (first.clone(), Some(second.unwrap_or(first)))
            }
            Some(source) if source.name() < target.name() => {
                let reading = link(source, source.session().await);
                (link(target, target.session().await), Some(reading))
            }
            Some(source) => {
                (link(target, target.session().await), Some(link(source, source.session().await)))
            }
        }
    }
}

struct Watch {
    attempt: Arc<Attempt>,
    start: Instant,
}

impl Control for Watch {
    fn must_give_way(&self) -> bool {
        self.attempt.should_pause() || self.attempt.end.is_cancelled()
    }

    fn report(&self, progress: &Progress) {
        *crate::lock(&self.attempt.progress) =
            Some(Box::new(Progress { elapsed: self.start.elapsed(), ..*progress }));
    }
}

/// The checkpoint of a mark that must show at least so many commits.
fn checkpoint_in(mark: &Mark, commits: u64) -> Result<Option<Checkpoint>, MarkLoss> {
    let checkpoint = mark.payload.as_deref().map(serde_json::from_str::<Checkpoint>).transpose();
    let checkpoint = checkpoint
        .map_err(|error| MarkLoss::Damaged(format!("it holds no checkpoint: {error}")))?;
    let (shown, ended) = checkpoint.as_ref().map_or((0, false), |it| (it.counts.commits, it.ended));
    match mark.state {
        _ if shown < commits => Err(MarkLoss::Behind(shown)),
        MarkState::Open => Ok(checkpoint),
        MarkState::Done if ended => Ok(checkpoint),
        _ => Err(MarkLoss::Damaged("its state does not fit its checkpoint".to_owned())),
    }
}

/// One attempt, which may take several tries.
struct Run<'a> {
    task: &'a ChunkTask,
    attempt: &'a Arc<Attempt>,
    host: &'a Host,
    link: Link,
    reading: Option<Link>,
    watch: Arc<Watch>,
    /// The effect to report if the mark cannot be read.
    known: Effect,
    progress: Progress,
}

impl Run<'_> {
    async fn until_settled(&mut self) -> Ending {
        let (plan, attempt) = (&self.task.0, self.attempt);
        let mut backoff = Backoff::up_to(LONGEST_PAUSE);
        let (mut broke, mut retries) = (None, 0);
        loop {
            let (fence, mark) = match self.raise_fence(broke.as_ref()).await {
                Ok(raised) => raised,
                Err(ending) => return ending,
            };
            let checkpoint = match checkpoint_in(&mark, attempt.commits()) {
                Ok(checkpoint) => checkpoint,
                Err(loss) => return loss.ending(plan.source(), attempt),
            };
            let counts = checkpoint.as_ref().map(|it| it.counts).unwrap_or_default();
            attempt.note_commits(counts.commits);
            plan.rules().inspect(|rules| rules.resume(checkpoint.as_ref()));
            if mark.state == MarkState::Done {
                self.progress.counts = counts;
                return self.completed();
            }
            let effect =
                if broke.is_none() || plan.rewinds() { Effect::None } else { Effect::Possible };
            if attempt.task.turn.mode == Mode::Settle || !attempt.claim_stands().await {
                Link::cancel(self.reading.as_ref().filter(|_| broke.is_some())).await;
                return Ending::stopped(effect);
            }
            match broke.take() {
                Some(fault) if plan.rules().is_some_and(Rules::goes_back) => {
                    attempt.print(&format!("retrying after record {}: {fault}\n", counts.read));
                }
                Some(Fault::Transient(cause))
                    if effect == Effect::None && retries < plan.retry_limit() =>
                {
                    retries += 1;
                    attempt.print(&format!(
                        "going back to the checkpoint after record {}: {cause}\n",
                        counts.read
                    ));
                    attempt.end.run_until_cancelled(tokio::time::sleep(backoff.pause())).await;
                }
                Some(fault) => return Ending::failed(effect, fault),
                None => {}
            }
            self.known = self.task.effect();
            match self.try_once(fence, mark, checkpoint).await {
                Ok(true) => return self.completed(),
                Ok(false) if attempt.end.is_cancelled() => return Ending::stopped(Effect::None),
                Ok(false) => return Ending::new(Outcome::Paused, Effect::None),
                Err(fault) => broke = Some(fault),
            }
            if self.progress.counts.commits > counts.commits {
                retries = 0;
                backoff.reset();
            }
        }
    }

    async fn raise_fence(&self, broke: Option<&Fault>) -> Result<(Fence, Mark), Ending> {
        let (attempt, name) = (self.attempt, self.task.0.source().name());
        let (mut session, key) = (self.link.session.lock().await, MarkKey::of(&attempt.task));
        session.abandon_work();
        let before = broke.map(|fault| format!("{fault}; then ")).unwrap_or_default();
        let failed = |effect, cause: String| {
            Ending::failed(effect, format!("{before}the source {}{cause}", quoted(name)))
        };
        match fencing::raise(&mut session, &key, attempt, broke.is_some()).await {
            Ok(Fencing::Raised(fence, mark)) => Ok((fence, mark)),
            Ok(Fencing::Superseded) => Err(fencing::superseded()),
            Ok(Fencing::Missing) => Err(MarkLoss::Missing.ending(&self.link.source, attempt)),
            Err(Unread::Failed(Error::Damaged { cause, .. })) => {
                Err(MarkLoss::Damaged(cause).ending(&self.link.source, attempt))
            }
            Ok(Fencing::Unavailable { unmarked }) => Err(failed(
                if unmarked { Effect::None } else { self.known },
                format!(
                    " must have the tables bt_marks and bt_skips, for the checkpoint, and its login \
                     the right to change them: run `rowcall migrate --source {name}`"
                ),
            )),
            Err(Unread::Ended) => Err(Ending::stopped(self.known)),
            Err(Unread::Failed(error)) => Err(failed(self.known, format!(": {error}"))),
        }
    }

    /// Runs the loop on a thread, beside its programs. Returns whether the task is done.
    async fn try_once(
        &mut self,
        fence: Fence,
        mark: Mark,
        from: Option<Checkpoint>,
    ) -> Result<bool> {
        let (attempt, plan) = (self.attempt, self.task.0.clone());
        let (mut running, mut programs, mut unstarted) = (Vec::new(), Vec::new(), None);
        for processor in plan.processors() {
            if let ProcessorPlan::Program(command, timeout) = processor {
                let program: &Piped = command.downcast_ref().expect("the definition made it");
                match program.start(attempt, self.host) {
                    Ok((process, pipes)) => {
                        running.push(process);
                        programs.push(Program::new(pipes, *timeout, attempt.clone()));
                    }
                    Err(cause) => unstarted = Some(Fault::Fatal(cause)),
                }
            }
        }
        let (link, reading) = (Link { fence, ..self.link.clone() }, self.reading.clone());
        let (watch, mut progress, closed) =
            (self.watch.clone(), self.progress, CancellationToken::new());
        let closing = closed.clone().drop_guard();
        let thread = self.host.user_runtime.spawn_blocking(move || {
            let _closing = closing;
            let work = || {
                unstarted.map_or(Ok(()), Err)?;
                let step = plan.step(&link, reading.as_ref(), programs)?;
                let mut marks =
                    Marks::new(&link, plan.shares_transaction(), mark.payload.unwrap_or_default());
                let ended = step.run(from, &mut marks, &*watch, &mut progress)?;
                if ended {
                    marks.finish()?;
                }
                Ok(ended)
            };
            (work(), progress)
        });
        let attending = join_all(running.into_iter().map(|it| it.attend(attempt, &closed)));
        match tokio::join!(thread, attending).0.map_err(|error| error.try_into_panic()) {
            Ok((result, progress)) => {
                self.progress = progress;
                result
            }
            Err(Ok(payload)) => Err(Fault::Fatal(panic_message(&*payload))),
            Err(Err(error)) => Err(Fault::fatal(error)),
        }
    }

    fn summary(&self) -> String {
        format!("{}; {}", self.progress.counts, self.progress.times())
    }

    fn completed(&self) -> Ending {
        let outputs = self.progress.counts.named().map(|(name, count)| (name, count.to_string()));
        Ending::completed(outputs.into_iter().collect()).saying(self.summary())
    }
}
