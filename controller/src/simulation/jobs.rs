//! Random jobs, whose course no takeover, moved task, suspension or order of reports may change, and
//! which never go on behind a step that is lost for good.

mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use rowcall_common::definitions::{Definitions, MapRow};
use rowcall_common::job::{ANSWER, Action, Answer, BatchStatus, Call};
use rowcall_common::operator::Command;
use rowcall_common::task::{Effect, Mode, Outcome, Report, Task};
use rowcall_common::{EventStatus, NodeStatus, Params, Timestamp};
use rowcall_store::Tick;

use super::tables::Tables;
use crate::plan::{self, Plan};
use crate::run::{Identity, ParsedCommand, Request, Run};

const EXECUTIONS: u32 = 3;
const JSL_HEAD: &str = "id='j' xmlns='https://jakarta.ee/xml/ns/jakartaee' version='2.0'";

struct Author {
    random: Rng,
    ids: u32,
}

impl Author {
    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.random.usize(..choices.len())]
    }

    fn ids(&mut self, most: u32) -> Vec<String> {
        let first = self.ids;
        self.ids += self.random.u32(1..=most);
        (first..self.ids).map(|number| format!("e{number}")).collect()
    }

    fn elements(&mut self, depth: u32) -> String {
        let ids = self.ids(4);
        let mut text = String::new();
        for (index, id) in ids.iter().enumerate() {
            let next = ids.get(index + 1).map(|to| format!("next='{to}'")).unwrap_or_default();
            let other = &ids[self.random.usize(..ids.len())];
            let onward = ids
                .get(index + 1)
                .map(|to| format!("<next on='*' to='{to}'/>"))
                .unwrap_or_default();
            let turn = format!("<next on='odd' to='{other}'/>");
            let restart = if depth == 0 { format!("restart='{other}'") } else { String::new() };
            let stop = format!("<stop on='odd' {restart}/>");
            let turn = self
                .pick(&["", "", "", &turn, &onward, &stop, "<end on='odd'/>", "<fail on='odd'/>"])
                .to_owned();
            text += &match self.random.u8(..8) {
                0 if depth < 3 => {
                    format!("<flow id='{id}' {next}>{}{turn}</flow>", self.elements(depth + 1))
                }
                1 if depth < 3 => {
                    let flows = self
                        .ids(3)
                        .into_iter()
                        .map(|id| format!("<flow id='{id}'>{}</flow>", self.elements(depth + 1)));
                    format!("<split id='{id}' {next}>{}</split>", flows.collect::<String>())
                }
                2 if index > 0 => format!("<decision id='{id}' ref='t'>{turn}{onward}</decision>"),
                _ => {
                    let again =
                        self.pick(&["", "", "allow-start-if-complete='true'", "start-limit='1'"]);
                    let plan = self.pick(&[
                        "",
                        "",
                        "<partition><plan partitions='3' threads='2'/></partition>",
                    ]);
                    format!("<step id='{id}' {next} {again}><batchlet ref='t'/>{plan}{turn}</step>")
                }
            };
        }
        text
    }
}

fn random_plan(seed: u64) -> Arc<Plan> {
    let mut author = Author { random: Rng::with_seed(seed), ids: 0 };
    let listeners = author.pick(&["", "<listeners><listener ref='t'/></listeners>"]);
    plan_of(&format!("<job {JSL_HEAD}>{listeners}{}</job>", author.elements(0)))
}

fn plan_of(document: &str) -> Arc<Plan> {
    let kind = if document.contains(JSL_HEAD) { "2" } else { "3" }.into();
    let row =
        MapRow { nodemapid: "j".into(), kind, document: document.into(), ..MapRow::default() };
    Arc::new(
        plan::compile(&Definitions { maps: vec![row], ..Definitions::default() }, "j").unwrap(),
    )
}

#[derive(Clone, Copy, PartialEq)]
enum Weather {
    /// Every task completes.
    Perfect,
    Calm,
    /// Nothing happens that may change the job's course.
    Rough,
    /// Operators also stop, skip and start over.
    Meddling,
}

struct Course {
    seed: u64,
    weather: Weather,
    random: Rng,
    tables: Tables,
    run: Run,
    claimed: Vec<Task>,
    /// The keys of the steps' tasks that have completed.
    done: BTreeSet<String>,
    /// The tasks of this execution that were lost for good.
    lost: Vec<String>,
    /// Whether every walk begins at the top of the job.
    drops_cursors: bool,
    bytes_written: usize,
    now: Timestamp,
}

impl Course {
    fn new(seed: u64, weather: Weather) -> Self {
        Self::of(random_plan(seed), seed, weather)
    }

    fn of(plan: Arc<Plan>, seed: u64, weather: Weather) -> Self {
        let (now, mut tables) = (Timestamp(0), Tables::default());
        tables.commit(
            Tick { plans: vec![(plan.id.clone(), plan.document())], ..Tick::default() },
            now,
        );
        let identity = Identity { id: 1, eventid: "e".into(), salt: seed, start: now };
        let run = Run::new(identity, plan, Request::default());
        let random = Rng::with_seed(!seed);
        let (claimed, done, lost, drops_cursors, bytes_written) = Default::default();
        Self {
            seed,
            weather,
            random,
            tables,
            run,
            claimed,
            done,
            lost,
            drops_cursors,
            bytes_written,
            now,
        }
    }

    fn tick(&mut self) {
        self.now.0 += 1_000_000;
        if self.drops_cursors {
            self.run.drop_job_cursors();
        }
        for report in std::mem::take(&mut self.tables.reports).into_values() {
            self.run.report("server", report, true, self.now);
        }
        self.run.advance(self.now);
        if !self.run.admitted && !self.run.status.has_ended() {
            self.run.admit(self.now);
            self.run.advance(self.now);
        }
        let mut tick = Tick::default();
        (0..self.run.queues.len())
            .for_each(|queue| self.run.issue(queue, u32::MAX, &mut tick.tasks));
        self.run.save(&mut tick);
        for part in &tick.parts {
            let texts = [&part.state, &part.nodes, &part.attempts].into_iter().flatten();
            self.bytes_written += texts.map(String::len).sum::<usize>();
            self.bytes_written += part.data.as_ref().map_or(0, Vec::len);
        }
        self.tables.commit(tick, self.now);
        if self.weather != Weather::Perfect {
            self.tables.nodes(1, None);
        }
    }

    fn reload(&mut self) {
        self.run = self.tables.load(self.tables.head("e").unwrap().0, &[]);
    }

    fn order(&mut self, command: &str, target: &str) -> bool {
        let command =
            Command { command: command.into(), target: target.into(), ..Command::default() };
        let mut running: Vec<_> = self.claimed.iter().map(Task::id).collect();
        running.sort_unstable();
        self.run.advance(self.now);
        let is_obeyed =
            self.run.apply(&ParsedCommand::parse(&command).unwrap(), &running, self.now).is_ok();
        if is_obeyed {
            self.tick()
        } else {
            self.reload()
        }
        is_obeyed
    }

    fn any_path(&mut self) -> String {
        let relations = &self.run.plan.root().relations;
        relations[self.random.usize(..relations.len())].key.to_string()
    }

    /// How a task ends depends only on its path and its execution.
    fn serve(&mut self, task: &Task) -> Report {
        let call: Call = serde_json::from_str(task.work.job.as_ref().unwrap()).unwrap();
        let report = |outcome, effect| Report::new(task, outcome, effect, self.now..self.now);
        if task.spec.mode == Mode::Settle {
            return report(Outcome::Stopped, Effect::None);
        }
        let is_rough = matches!(self.weather, Weather::Rough | Weather::Meddling);
        if is_rough && task.spec.mode == Mode::Run && self.random.u8(..8) == 0 {
            return report(Outcome::Lost, Effect::Unsettled);
        }
        let fate = blake3::hash(
            format!("{} {} {}", self.seed, task.path(), task.work.node.execution).as_bytes(),
        );
        let befalls = |byte: usize, chance| {
            self.weather != Weather::Perfect && fate.as_bytes()[byte] < chance
        };
        let (fails, is_odd, is_lost) = (befalls(0, 24), befalls(1, 50), befalls(3, 10));
        if is_lost {
            self.lost.push(task.path());
            // Its server dies, or ends it at a shutdown.
            let outcome = if befalls(4, 128) { Outcome::Lost } else { Outcome::Stopped };
            return report(outcome, Effect::Possible);
        }
        let mut answer = Answer { job: call.job, ..Answer::default() };
        answer.step.exit_status = is_odd.then(|| "odd".into());
        answer.persistent = "x".repeat(usize::from(fate.as_bytes()[2]) * 8).into();
        match call.action {
            Action::Begin(begin) => answer.plan = (!fails).then_some(begin.plan),
            Action::End(end) => answer.status = Some(end.status),
            Action::Batchlet(_) => {
                assert!(
                    !self.done.contains(&task.key()),
                    "{} runs twice as the same work",
                    task.path()
                );
                self.done.extend((!fails).then(|| task.key()));
            }
            _ => {}
        }
        let outputs = Params::from_iter([(ANSWER, serde_json::to_string(&answer).unwrap())]);
        Report {
            outputs,
            ..report(if fails { Outcome::Failed } else { Outcome::Completed }, Effect::None)
        }
    }

    fn run_an_execution(&mut self) {
        self.tick();
        for round in 0.. {
            if self.run.status.has_ended() {
                break;
            }
            assert!(round < 20_000, "the job hangs");
            match self.random.u8(..40) {
                0..4 if self.weather != Weather::Calm => self.reload(),
                4 if self.weather != Weather::Calm => _ = self.order("SUSPEND", ""),
                5..12 if self.weather != Weather::Calm => _ = self.order("RESUME", ""),
                12 if self.weather == Weather::Meddling => _ = self.order("STOP", ""),
                13 | 14 if self.weather == Weather::Meddling => {
                    let path = self.any_path();
                    self.order("SKIP", &path);
                }
                15..28 if !self.tables.ready.is_empty() => {
                    let index = self.random.usize(..self.tables.ready.len());
                    self.claimed.push(self.tables.ready.swap_remove(index));
                }
                _ if !self.claimed.is_empty() => {
                    let task = self.claimed.swap_remove(self.random.usize(..self.claimed.len()));
                    let report = self.serve(&task);
                    self.tables.add_report(report);
                }
                _ => {}
            }
            self.tick();
        }
        assert!(self.claimed.is_empty() && self.tables.ready.is_empty(), "a task outlives its job");
        assert!(!self.tables.nodes(1, None).values().any(|it| *it == NodeStatus::Running));
        self.reload();
        let lost = std::mem::take(&mut self.lost);
        // An operator may have skipped the task, or stopped the job, before the news came.
        if self.weather != Weather::Meddling && !lost.is_empty() {
            assert_eq!(self.run.status, EventStatus::Failed, "{lost:?} were lost");
        }
    }

    /// For each execution, its statuses and those of its steps.
    fn history(mut self) -> Vec<String> {
        for _ in 0..EXECUTIONS {
            self.run_an_execution();
            let is_aimed = self.weather == Weather::Meddling && self.random.bool();
            let target = if is_aimed { self.any_path() } else { String::new() };
            if self.run.execution == EXECUTIONS || !self.order("RESTART", &target) {
                break;
            }
        }
        let mut lines = Vec::new();
        for view in self.run.job_view().unwrap() {
            let execution = &view.execution;
            let open = view.steps.iter().find(|it| it.batch_status == BatchStatus::Started);
            assert!(open.is_none(), "{open:?} outlives its job");
            let steps =
                view.steps.iter().map(|it| (&it.step_name, (it.batch_status, &it.exit_status)));
            let steps: BTreeMap<_, _> = steps.collect();
            lines.push(format!("{} {:?} {steps:?}", execution.batch_status, execution.exit_status));
        }
        lines
    }
}

pub fn run(seed: u64) {
    assert_eq!(
        Course::new(seed, Weather::Rough).history(),
        Course::new(seed, Weather::Calm).history()
    );
    assert_eq!(
        Course::new(seed, Weather::Meddling).history(),
        Course { drops_cursors: true, ..Course::new(seed, Weather::Meddling) }.history()
    );
}
