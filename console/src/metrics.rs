//! `/metrics`, in Prometheus's text format. All metrics come from the database, so every process
//! that serves them gives the same values.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use rowcall_client::inspect;
use rowcall_client::json::Server;
use rowcall_common::counters::{BOUNDS, Histogram};
use rowcall_common::exchange::Role;
use rowcall_common::{AttemptStatus, EventStatus};
use rowcall_store::{LiveStatus, Result, Store, WaitReason};

use crate::app::{App, Service};
use crate::response::{ApiResult, Problem};

/// Counting stops at these limits, which keeps a scrape quick.
const MAX_COUNT: u32 = 50_000;
const MAX_STUCK_COUNT: u32 = 1000;

#[derive(Default)]
struct MetricsText {
    text: String,
    family: String,
}

impl MetricsText {
    fn family(&mut self, name: &str, kind: &str, help: &str) {
        self.family = format!("rowcall_{name}");
        let _ = writeln!(self.text, "# HELP {0} {help}\n# TYPE {0} {kind}", self.family);
    }

    fn sample(&mut self, suffix: &str, label: Option<(&str, &dyn Display)>, value: impl Display) {
        let label = label.map(|(name, text)| {
            let text =
                text.to_string().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            format!("{{{name}=\"{text}\"}}")
        });
        let _ = writeln!(self.text, "{}{suffix}{} {value}", self.family, label.unwrap_or_default());
    }

    fn gauge(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, "gauge", help);
        self.sample("", None, value);
    }

    fn labelled(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        samples: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) {
        self.family(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
        samples.into_iter().for_each(|(text, value)| self.sample("", Some((label, &text)), value));
    }

    fn histogram(&mut self, name: &str, help: &str, histogram: &Histogram) {
        self.family(name, "histogram", help);
        let bounds = BOUNDS.iter().map(f64::to_string).chain(["+Inf".to_owned()]);
        let mut count = 0;
        for (bound, bucket) in bounds.zip(histogram.buckets) {
            count += bucket;
            self.sample("_bucket", Some(("le", &bound)), count);
        }
        self.sample("_sum", None, histogram.seconds);
        self.sample("_count", None, count);
    }
}

pub async fn metrics(app: State<Arc<App>>) -> ApiResult<impl IntoResponse> {
    if matches!(&app.service, Service::TaskServer(transport) if transport.is_relayed()) {
        return Err(Problem::not_found(
            "this task server has no database; a controller's or console's /metrics has its figures",
        ));
    }
    let (mut out, mut store) = (MetricsText::default(), app.pool.acquire().await?);
    let sees_all = !matches!(app.service, Service::TaskServer(_));
    let servers = inspect::servers(&mut store, sees_all).await?;
    add_servers(&mut out, &servers);
    let ready = store.ready_by_name().await?;
    out.labelled("tasks_ready", "Tasks that a server could claim now.", "name", ready);
    if sees_all {
        let help = "1 for the controller that leads, and 0 for a standby.";
        let leaders = by_name(&servers, Role::Controller, |it| it.leader.into());
        out.labelled("leader", help, "server", leaders);
        let is_led = servers.iter().any(|it| it.leader && it.is_alive());
        out.gauge("has_leader", "Whether a live controller leads.", u8::from(is_led));
        add_events(&mut out, &mut store).await?;
        add_counters(&mut out, &mut store).await?;
    }
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], out.text))
}

/// Sums the values by name, since live processes may share a name but samples may not.
fn by_name(servers: &[Server], role: Role, value: impl Fn(&Server) -> u64) -> BTreeMap<&str, u64> {
    let mut sums = BTreeMap::new();
    for server in servers.iter().filter(|it| it.is_alive() && it.role == role.as_str()) {
        *sums.entry(server.name.as_str()).or_default() += value(server);
    }
    sums
}

fn add_servers(out: &mut MetricsText, servers: &[Server]) {
    let live =
        Role::ALL.iter().map(|role| (role, by_name(servers, *role, |_| 1).values().sum::<u64>()));
    out.labelled("servers", "Processes that have shown life within their lease.", "role", live);
    let mut each = |name, help, value: fn(&Server) -> u64| {
        out.labelled(name, help, "server", by_name(servers, Role::TaskServer, value));
    };
    each("server_capacity", "A task server's capacity.", |it| it.capacity.into());
    each("server_load", "The sum of the weights of the tasks that it runs.", |it| it.load);
    each("tasks_running", "The tasks that it runs.", |it| it.running as u64);
}

async fn add_events(out: &mut MetricsText, store: &mut Store) -> Result<()> {
    let (now, mut depths, mut ages) = (store.database().clock().now(), Vec::new(), Vec::new());
    for wait in WaitReason::ALL {
        let (backlog, cause) =
            (store.backlog(wait, MAX_COUNT).await?, format!("{wait:?}").to_lowercase());
        ages.push((cause.clone(), backlog.since.map_or(0.0, |since| (now - since).as_secs_f64())));
        depths.push((cause, backlog.count));
    }
    out.labelled("events_waiting", "Events that no controller has taken.", "for", depths);
    let help = "How long the oldest at the front of that queue has been due.";
    out.labelled("oldest_wait_seconds", help, "for", ages);

    let running = store.count_live(LiveStatus::Unfinished, MAX_COUNT).await?;
    out.gauge("events_running", "Events that are running or suspended.", running);
    let ended_badly = store.count_live(LiveStatus::NeedsOperator, MAX_COUNT).await?;
    out.gauge("events_troubled", "Events that are failed, stopped or rejected.", ended_badly);
    let stuck = store.stuck_events(MAX_STUCK_COUNT).await?;
    let (held, late) = (stuck.iter().filter(|it| it.is_held), stuck.iter().filter(|it| it.is_late));
    out.gauge("events_held", "Events with a step that is held for a person.", held.count());
    out.gauge("events_late", "Events under way that have missed their deadlines.", late.count());
    Ok(())
}

async fn add_counters(out: &mut MetricsText, store: &mut Store) -> Result<()> {
    let (_, counters) = store.counters(1).await?.pop().unwrap_or_default();
    let ended =
        EventStatus::ALL.iter().filter(|it| it.has_ended()).map(|it| (it, counters.events(*it)));
    out.labelled("events_ended_total", "Executions of events that have ended.", "status", ended);
    let attempts = AttemptStatus::ALL.iter().map(|it| (it, counters.attempts(*it)));
    out.labelled("attempts_total", "Attempts at tasks that have ended.", "status", attempts);
    let help = "From an event's start to its end.";
    out.histogram("event_duration_seconds", help, &counters.event_times);
    let help = "From an attempt's start to its end.";
    out.histogram("attempt_duration_seconds", help, &counters.attempt_times);
    Ok(())
}
