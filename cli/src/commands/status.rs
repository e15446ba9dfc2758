//! `rowcall status EVENTID`: where an event is, why it waits, and what to type next.

use anyhow::Result;
use rowcall_client::Client;
use rowcall_client::inspect::{self, EventView, FAILURES_WITH_OUTPUT, OUTPUT_LINES};
use rowcall_client::json::{Advice, Failure, Forecast};
use rowcall_common::text::shorten;
use rowcall_common::{EventStatus, Params, Timestamp};
use rowcall_store::{PastCommand, Store};

use super::forecast::critical_path;
use super::nodes::{progress_bars, tree};
use crate::arguments::Format;
use crate::terminal::{self, block, columns, inline, local_time, print_line, suggested_command};

// How much is shown of each. `--json` has everything.
const COMMANDS: usize = 5;
const AMENDMENTS: usize = 20;
const VALUES: usize = 20;
const VALUE_BYTES: usize = 300;

pub async fn status(client: &Client, eventid: &str, format: Format) -> Result<()> {
    let mut store = client.open().await?;
    let view = inspect::event(&mut store, eventid, &[]).await?;
    print_line(report(&mut store, view, format.json).await?)
}

/// Returns command lines that would get the event moving, each with what it does.
pub fn next_steps(view: &EventView) -> Vec<[String; 2]> {
    let step = |Advice { command, target, effect }| {
        let verb = command.to_lowercase();
        let words: Vec<_> = [&*verb, &*view.eventid].into_iter().chain(target.as_deref()).collect();
        [suggested_command(&words), effect.to_owned()]
    };
    inspect::advice(view).into_iter().map(step).collect()
}

/// Like [`next_steps`], but also says how to go on with an event if no controller leads.
pub async fn all_steps(store: &mut Store, view: &EventView) -> Result<Vec<[String; 2]>> {
    let mut steps = next_steps(view);
    if view.status == Some(EventStatus::Running) && !inspect::has_leader(store).await? {
        let run = suggested_command(&["run", &view.nodemapid, "--event-id", &view.eventid]);
        steps.insert(0, [run, "go on, with no controller".to_owned()]);
    }
    Ok(steps)
}

pub fn describe_steps(steps: &[[String; 2]]) -> Option<String> {
    let rows: Vec<_> =
        steps.iter().map(|[line, what]| [format!("  {line}"), format!("# {what}")]).collect();
    (!steps.is_empty()).then(|| format!("Next:\n{}", columns(&rows).join("\n")))
}

/// Says which steps were skipped or ignored after they had committed rows.
pub fn describe_left_rows(view: &EventView) -> Option<String> {
    let lines = view.all_nodes().into_iter().filter_map(|node| {
        Some(format!("{} is unfinished, and {}.", inline(&node.path), node.left_rows.as_ref()?))
    });
    Some(lines.collect::<Vec<_>>().join("\n")).filter(|it| !it.is_empty())
}

/// Describes the event in full, for people or as JSON.
pub async fn report(store: &mut Store, view: EventView, json: bool) -> Result<String> {
    let steps = all_steps(store, &view).await?;
    let is_to_come = view.endtime.is_none() && !view.is_unreadable;
    let forecast =
        if is_to_come { Some(inspect::forecast(store, &view.eventid).await?) } else { None };
    if json {
        let view = inspect::event_in_detail(store, &view.eventid, &[], true).await?;
        let mut event = serde_json::to_value(inspect::describe(store, view, None).await?)?;
        event["forecast"] = serde_json::to_value(forecast)?;
        event["next"] = steps.iter().map(|[line, _]| line.as_str()).collect();
        return Ok(serde_json::to_string_pretty(&event)?);
    }
    let view = &view;
    let failures = inspect::failures(store, view, None).await?;
    let commands = store.commands_of(&view.eventid).await?;
    let (chunks, now) = (inspect::progress(store, view).await?, store.database().clock().now());
    let mut parts = vec![summary(view, forecast.as_ref(), &commands, now)];
    parts.extend((!view.nodes.is_empty()).then(|| tree(&view.nodes, now).join("\n")));
    parts.extend((!chunks.is_empty()).then(|| progress_bars(&chunks).join("\n")));
    parts.extend(failures.iter().take(FAILURES_WITH_OUTPUT).map(|it| describe_failure(view, it)));
    if let Some(more) = failures.get(FAILURES_WITH_OUTPUT..).filter(|more| !more.is_empty()) {
        let targets: Vec<_> = more.iter().map(|failure| inline(&failure.target)).collect();
        parts.push(format!("Also in trouble: {}", targets.join(", ")));
    }
    if failures.iter().any(|failure| failure.lost) {
        parts.push("A LOST task may have taken effect. Look before you run it again.".to_owned());
    }
    parts.extend(describe_left_rows(view));
    parts.extend(describe_steps(&steps));
    Ok(parts.join("\n\n"))
}

fn summary(
    view: &EventView,
    forecast: Option<&Forecast>,
    commands: &[PastCommand],
    now: Timestamp,
) -> String {
    let started = |start| {
        let (time, took) =
            (local_time(start), terminal::elapsed(view.starttime, view.endtime, now));
        let execution = view.execution.filter(|it| *it > 1).map(|it| format!("; execution {it}"));
        let text = match view.endtime {
            Some(_) => format!("{time}, and ended {took} later"),
            None => format!("{time}, {took} ago"),
        };
        text + &execution.unwrap_or_default()
    };
    let deadline = |deadline| local_time(deadline) + if view.late { ", missed" } else { "" };
    let lines = |text: Option<&str>| text.unwrap_or_default().lines().map(String::from).collect();
    let amendments = last(&view.amendments, AMENDMENTS).iter().map(|amendment| {
        format!("{} for {}", shorten(&amendment.params.to_string(), VALUE_BYTES), amendment.reach)
    });
    let mut facts = vec![
        ("map", vec![view.nodemapid.to_string()]),
        ("started", Vec::from_iter(view.starttime.map(started))),
        ("deadline", Vec::from_iter(view.deadline.map(deadline))),
        ("expected", forecast.map(describe_forecast).unwrap_or_default()),
        ("critical", Vec::from_iter(forecast.and_then(critical_path))),
        ("waiting", lines(view.waiting.as_deref())),
        ("message", lines(view.message.as_deref())),
        ("params", values(&view.params)),
    ];
    facts.extend(amendments.map(|text| ("amended", vec![text])));
    facts.push(("outputs", values(&view.outputs)));
    facts.push(("commands", last(commands, COMMANDS).iter().map(describe_command).collect()));
    terminal::fact_sheet(&view.eventid, view.status_name(), &facts)
}

fn describe_forecast(forecast: &Forecast) -> Vec<String> {
    let risk = if forecast.at_risk { ", after its deadline" } else { "" };
    let end = forecast.expected_end.map(|end| format!("to end at {}{risk}", local_time(end)));
    end.into_iter().chain(forecast.notes.clone()).collect()
}

fn last<T>(all: &[T], count: usize) -> &[T] {
    &all[all.len().saturating_sub(count)..]
}

fn values(params: &Params) -> Vec<String> {
    let line = |(name, value)| shorten(&format!("{name}={value}"), VALUE_BYTES).into();
    let more = params.iter().skip(VALUES).count();
    let more = (more > 0).then(|| format!("and {more} more"));
    params.iter().take(VALUES).map(line).chain(more).collect()
}

fn describe_command(past: &PastCommand) -> String {
    let command = &past.command;
    let flags = [(command.write_again, "--write-again"), (command.release, "--release")];
    let flag: String = flags.into_iter().filter(|it| it.0).map(|it| it.1).collect();
    let parts = [
        ("", &command.command, ""),
        (" ", &command.target, ""),
        (" ", &flag, ""),
        (" by ", &command.issuer, ""),
        (" (", &command.reason, ")"),
    ];
    let parts = parts.iter().filter(|(_, text, _)| !text.is_empty());
    let text: String =
        parts.map(|(before, text, after)| format!("{before}{text}{after}")).collect();
    let text = format!("{text}: {}", past.result.as_deref().unwrap_or("no result yet"));
    shorten(&text, VALUE_BYTES).into()
}

fn describe_failure(view: &EventView, failure: &Failure) -> String {
    let Failure { target, name, message, .. } = failure;
    let attempt = failure.attempt.map(|it| format!(" in attempt {it}")).unwrap_or_default();
    let ending = if failure.lost { "was LOST" } else { "failed" };
    let heading = format!("{target} ({name}) {ending}{attempt}: {message}");
    let mut lines = vec![inline(&heading).into_owned()];
    let output = block(&failure.output);
    lines.extend(output.lines().map(|line| format!("  | {}", shorten(line, VALUE_BYTES))));
    if lines.len() > OUTPUT_LINES {
        lines.push(format!("  All of it: {}", suggested_command(&["logs", &view.eventid, target])));
    }
    lines.join("\n")
}
