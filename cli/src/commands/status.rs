//! `rowcall status EVENTID`: where an event is, why it waits, and what to type next.

use anyhow::Result;
use rowcall_common::text::shorten;
use rowcall_common::{EventStatus, Params, Timestamp};
use rowcall_controller::inspect::wire;
use rowcall_controller::inspect::{self, Advice, EventView, Failure, is_alive};
use rowcall_controller::inspect::{FAILURES_WITH_OUTPUT as FAILURES, OUTPUT_LINES};
use rowcall_store::{PastCommand, ServerRow, Store};

use super::nodes::tree;
use super::progress;
use crate::arguments::Format;
use crate::project::{Project, no_such_event};
use crate::terminal::{self, block, columns, inline, local_time, print_line};

/// Commands and amendments that are shown, and the bytes of a value or a line. `--json` has all.
const COMMANDS: usize = 5;
const AMENDMENTS: usize = 20;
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

/// Commands that would get the event moving, each with what it does.
pub fn next_steps(project: &Project, view: &EventView) -> Vec<[String; 2]> {
    let step = |Advice { verb, target, effect }| {
        let verb = verb.as_str().to_lowercase();
        let words: Vec<_> = [&*verb, &*view.eventid].into_iter().chain(target).collect();
        [project.command(&words), effect.to_owned()]
    };
    inspect::advice(view).into_iter().map(step).collect()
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
    let failures = inspect::failures(store, view, None).await?;
    let commands = store.commands_of(&view.eventid).await?;
    let steps = all_steps(project, store, view).await?;
    let chunks = inspect::progress(store, view).await?;
    if json {
        let mut event =
            serde_json::to_value(wire::Event::new(view, &failures, &commands, &chunks))?;
        event["next"] = steps.iter().map(|[line, _]| line.as_str()).collect();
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
    for amendment in &view.amendments[view.amendments.len().saturating_sub(AMENDMENTS)..] {
        let values = shorten(&amendment.params.to_string(), VALUE_BYTES).to_string();
        fact("amended", &inline(&format!("{values} for {}", amendment.reach)));
    }
    fact("outputs", &values(&view.outputs));
    let latest = commands[commands.len().saturating_sub(COMMANDS)..].iter();
    fact("commands", &latest.map(describe_command).collect::<Vec<_>>().join("\n"));
    let title = format!("{}  {}", inline(&view.eventid), terminal::status(view.word()));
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
