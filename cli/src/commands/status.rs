//! `rowcall status EVENTID`: where an event is, why it waits, and what to type next.

use std::collections::HashMap;

use anyhow::Result;
use rowcall_common::text::shorten;
use rowcall_common::{AttemptStatus, EventStatus, NodeStatus, Params, Timestamp};
use rowcall_controller::inspect::{self, EventView, NodeView, TaskView};
use rowcall_store::{PastCommand, ServerRow, Store};
use serde_json::{Value, json};

use super::logs::text_from;
use super::nodes::{all_nodes, cause, node_word, tree};
use super::progress;
use super::servers::is_alive;
use crate::arguments::Format;
use crate::project::{Project, no_such_event};
use crate::terminal::{self, block, columns, inline, json_time, local_time, print_line};

/// Failures that are shown with their output, and the lines of it.
const FAILURES: usize = 3;
const OUTPUT_LINES: usize = 10;

/// Commands that are shown, and the bytes of a value or a line. `--json` has all.
const COMMANDS: usize = 5;
const VALUE_BYTES: usize = 300;

pub async fn status(project: &Project, eventid: &str, format: Format) -> Result<()> {
    let mut store = project.open().await?;
    let view = view(&mut store, eventid).await?;
    print_line(report(project, &mut store, &view, format.json).await?)
}

pub async fn view(store: &mut Store, eventid: &str) -> Result<EventView> {
    match inspect::event(store, eventid).await? {
        Some(view) => Ok(view),
        None => Err(no_such_event(store, eventid).await),
    }
}

pub fn word(view: &EventView) -> &'static str {
    view.status.map_or("WAITING", EventStatus::as_str)
}

/// A task that has failed or is held, or a node that could not even start one.
struct Failure<'a> {
    node: &'a NodeView,
    task: Option<&'a TaskView>,
    message: String,
    output: String,
    is_lost: bool,
}

impl Failure<'_> {
    fn target(&self) -> &str {
        self.task.map_or(&self.node.path, |task| &task.target)
    }
}

fn failures(view: &EventView) -> Vec<Failure<'_>> {
    let mut all = Vec::new();
    for node in all_nodes(&view.nodes) {
        let is_bad = matches!(node.status, Some(NodeStatus::Failed | NodeStatus::Held));
        let by_itself = is_bad && node.troubled.is_empty() && node.branches.is_empty();
        let tasks = node.troubled.iter().map(Some).chain(by_itself.then_some(None));
        let message = cause(node).unwrap_or_default();
        all.extend(tasks.map(|task| Failure {
            node,
            task,
            message: message.into(),
            output: String::new(),
            is_lost: false,
        }));
    }
    all
}

/// A node keeps only its first failure's message; each task's own is in the run log.
async fn explained<'a>(store: &mut Store, view: &'a EventView) -> Result<Vec<Failure<'a>>> {
    let mut failures = failures(view);
    for failure in failures.iter_mut().take(FAILURES) {
        let (Some(run), Some(task)) = (view.run, failure.task) else { continue };
        let (path, splitkey) = (&failure.node.path, task.splitkey.as_deref());
        if let Some(log) = store.attempt_log(run, path, splitkey, task.attempt).await? {
            let text = text_from(&log, 0);
            let lines: Vec<_> = text.trim_end().lines().collect();
            failure.output = lines[lines.len().saturating_sub(OUTPUT_LINES)..].join("\n");
        }
    }
    if let Some(run) = view.run.filter(|_| !failures.is_empty()) {
        let attempts = store.bad_attempts(run).await?;
        let latest: HashMap<_, _> =
            attempts.iter().map(|it| ((&it.path, &it.splitkey), it)).collect();
        for failure in &mut failures {
            let own =
                failure.task.and_then(|task| latest.get(&(&failure.node.path, &task.splitkey)));
            if let Some(own) = own {
                failure.message = own.message.as_deref().unwrap_or_default().to_owned();
                failure.is_lost = own.status == AttemptStatus::Lost;
            }
        }
    }
    Ok(failures)
}

/// Commands that would get the event moving, each with what it does.
pub fn next_steps(project: &Project, view: &EventView) -> Vec<[String; 2]> {
    let step = |verb: &str, target: Option<&str>, what: &str| {
        let words: Vec<_> = [verb, &*view.eventid].into_iter().chain(target).collect();
        [project.command(&words), what.to_owned()]
    };
    let failures = failures(view);
    let first = failures.first().map(Failure::target);
    let guarded = all_nodes(&view.nodes)
        .into_iter()
        .find(|node| node.guarded && !node.status.is_some_and(NodeStatus::ended_well));
    let mut steps = Vec::new();
    match (view.status, guarded) {
        (Some(EventStatus::Failed | EventStatus::Stopped), Some(node)) => {
            let target = node.troubled.first().map_or(&*node.path, |task| &task.target);
            let again =
                "it is a `once` node and may have taken effect: if it did not, run it again";
            steps.push(step("restart", Some(target), again));
            steps.push(step("skip", Some(target), "if it did, count it as done; then restart"));
        }
        (Some(EventStatus::Failed | EventStatus::Stopped), None) => {
            steps.push(step("restart", None, "go on; finished tasks stay finished"));
            if first.is_some() {
                steps.push(step("skip", first, "or first count this as done"));
            }
        }
        (Some(EventStatus::Rejected), _) => {
            steps.push(step("restart", None, "take it up again, once the rows are mended"));
        }
        (Some(EventStatus::Suspended), _) => steps.push(step("resume", None, "go on")),
        (Some(EventStatus::Running), _) => {
            // In a running event, a failure that is not held is about to end it.
            let is_held = |it: &&Failure| it.node.status != Some(NodeStatus::Failed);
            if let Some(held) = failures.iter().find(is_held).map(Failure::target) {
                steps.push(step("retry", Some(held), "run it again"));
                steps.push(step("skip", Some(held), "or count it as done"));
                steps.push(step("stop", None, "or end the event"));
            }
        }
        _ => {}
    }
    if view.status.is_some_and(EventStatus::has_ended) && !steps.is_empty() {
        steps.push(step("abandon", None, "or close it for good"));
    }
    steps
}

/// The same, and how to go on with an event that no controller leads.
pub async fn all_steps(
    project: &Project,
    store: &mut Store,
    view: &EventView,
) -> Result<Vec<[String; 2]>> {
    let mut steps = next_steps(project, view);
    if view.status == Some(EventStatus::Running) {
        let (leader, now) = (store.lease().await?.holder, store.database().clock().now());
        let leads = |row: &ServerRow| Some(&row.server.id) == leader.as_ref() && is_alive(row, now);
        if !store.live_servers().await?.iter().any(leads) {
            let run = project.command(&["run", &view.nodemapid, "--event-id", &view.eventid]);
            steps.insert(0, [run, "go on, with no controller".to_owned()]);
        }
    }
    Ok(steps)
}

pub fn describe_steps(steps: &[[String; 2]]) -> Option<String> {
    let rows: Vec<_> =
        steps.iter().map(|[line, what]| [format!("  {line}"), format!("# {what}")]).collect();
    (!steps.is_empty()).then(|| format!("Next:\n{}", columns(&rows).join("\n")))
}

/// All that there is to say of the event, for people or as JSON.
pub async fn report(
    project: &Project,
    store: &mut Store,
    view: &EventView,
    json: bool,
) -> Result<String> {
    let failures = explained(store, view).await?;
    let commands = store.commands_of(&view.eventid).await?;
    let steps = all_steps(project, store, view).await?;
    let chunks = progress::of_event(store, view).await?;
    if json {
        let mut event = event_json(view, &failures, &commands, &steps);
        event["progress"] = chunks.iter().map(progress::to_json).collect();
        return Ok(serde_json::to_string_pretty(&event)?);
    }
    let now = store.database().clock().now();
    let mut parts = vec![summary(view, &commands, now)];
    parts.extend((!view.nodes.is_empty()).then(|| tree(&view.nodes, now).join("\n")));
    parts.extend((!chunks.is_empty()).then(|| progress::lines(&chunks).join("\n")));
    parts.extend(failures.iter().take(FAILURES).map(|it| describe_failure(project, view, it)));
    if let Some(more) = failures.get(FAILURES..).filter(|more| !more.is_empty()) {
        let targets: Vec<_> = more.iter().map(|failure| inline(failure.target())).collect();
        parts.push(format!("Also in trouble: {}", targets.join(", ")));
    }
    if failures.iter().any(|failure| failure.is_lost) {
        parts.push("A LOST task may have taken effect. Look before you run it again.".to_owned());
    }
    parts.extend(describe_steps(&steps));
    Ok(parts.join("\n\n"))
}

fn summary(view: &EventView, commands: &[PastCommand], now: Timestamp) -> String {
    let mut facts = Vec::new();
    let mut fact = |label: &str, text: &str| {
        for (index, line) in text.lines().enumerate() {
            let label = if index == 0 { label } else { "" };
            facts.push([format!("  {label}"), inline(line).into_owned()]);
        }
    };
    fact("map", &inline(&view.nodemapid));
    if let Some(start) = view.start {
        let took = terminal::duration(view.end.unwrap_or(now) - start);
        let mut text = match view.end {
            Some(_) => format!("{}, and ended {took} later", local_time(start)),
            None => format!("{}, {took} ago", local_time(start)),
        };
        text.extend(view.execution.filter(|it| *it > 1).map(|it| format!("; execution {it}")));
        fact("started", &text);
    }
    if let Some(deadline) = view.deadline {
        fact("deadline", &(local_time(deadline) + if view.late { ", missed" } else { "" }));
    }
    fact("waiting", view.waiting.as_deref().unwrap_or_default());
    fact("message", view.message.as_deref().unwrap_or_default());
    fact("params", &values(&view.params));
    fact("outputs", &values(&view.outputs));
    let latest = commands[commands.len().saturating_sub(COMMANDS)..].iter();
    fact("commands", &latest.map(describe_command).collect::<Vec<_>>().join("\n"));
    let title = format!("{}  {}", inline(&view.eventid), terminal::status(word(view)));
    format!("{title}\n{}", columns(&facts).join("\n"))
}

/// One a line, and not too many.
fn values(params: &Params) -> String {
    const SHOWN: usize = 20;
    let line =
        |(name, value)| inline(&shorten(&format!("{name}={value}"), VALUE_BYTES)).into_owned();
    let more =
        params.iter().count().checked_sub(SHOWN + 1).map(|it| format!("and {} more", it + 1));
    params.iter().take(SHOWN).map(line).chain(more).collect::<Vec<_>>().join("\n")
}

fn describe_command(past: &PastCommand) -> String {
    let command = &past.command;
    let parts = [
        ("", &command.command, ""),
        (" ", &command.target, ""),
        (" by ", &command.issuer, ""),
        (" (", &command.reason, ")"),
    ];
    let parts = parts.iter().filter(|(_, text, _)| !text.is_empty());
    let text: String =
        parts.map(|(before, text, after)| format!("{before}{text}{after}")).collect();
    let text = format!("{text}: {}", past.result.as_deref().unwrap_or("no result yet"));
    inline(&shorten(&text, VALUE_BYTES)).into_owned()
}

fn describe_failure(project: &Project, view: &EventView, failure: &Failure) -> String {
    let attempt =
        failure.task.map(|task| format!(" in attempt {}", task.attempt)).unwrap_or_default();
    let (target, name) = (failure.target(), &failure.node.name);
    let ending = if failure.is_lost { "was LOST" } else { "failed" };
    let heading = format!("{target} ({name}) {ending}{attempt}: {}", failure.message);
    let mut lines = vec![inline(&heading).into_owned()];
    let output = block(&failure.output);
    lines.extend(output.lines().map(|line| format!("  | {}", shorten(line, VALUE_BYTES))));
    if lines.len() > OUTPUT_LINES {
        lines.push(format!("  All of it: {}", project.command(&["logs", &view.eventid, target])));
    }
    lines.join("\n")
}

fn event_json(
    view: &EventView,
    failures: &[Failure],
    commands: &[PastCommand],
    steps: &[[String; 2]],
) -> Value {
    let failure = |it: &Failure| {
        json!({
            "target": it.target(), "attempt": it.task.map(|task| task.attempt),
            "message": it.message, "output": it.output, "lost": it.is_lost,
        })
    };
    let command = |PastCommand { command, result }: &PastCommand| {
        json!({
            "command": command.command, "target": command.target, "params": command.params,
            "issuer": command.issuer, "reason": command.reason, "result": result,
        })
    };
    json!({
        "eventid": view.eventid, "nodemapid": view.nodemapid, "status": word(view),
        "execution": view.execution, "waiting": view.waiting, "message": view.message,
        "starttime": view.start.map(json_time), "endtime": view.end.map(json_time),
        "deadline": view.deadline.map(json_time), "late": view.late,
        "params": view.params, "outputs": view.outputs,
        "nodes": all_nodes(&view.nodes).into_iter().map(node_json).collect::<Vec<_>>(),
        "failures": failures.iter().map(failure).collect::<Vec<_>>(),
        "commands": commands.iter().map(command).collect::<Vec<_>>(),
        "next": steps.iter().map(|[line, _]| line).collect::<Vec<_>>(),
    })
}

fn node_json(node: &NodeView) -> Value {
    let running = node.running.iter().map(|it| {
        json!({
            "target": it.task.target, "attempt": it.task.attempt,
            "server": it.server, "starttime": json_time(it.start),
        })
    });
    json!({
        "path": node.path, "name": node.name, "alias": node.alias, "submap": node.is_map,
        "status": node_word(node), "total": node.total, "done": node.done, "failed": node.failed,
        "starttime": node.start.map(json_time), "endtime": node.end.map(json_time),
        "message": node.message, "waiting": node.waiting,
        "running": node.running_count, "tasks": running.collect::<Vec<_>>(),
    })
}
