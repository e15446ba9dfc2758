//! The leader's work that searches the history: answering tasks that wait for other events, and
//! finding events that are at risk. It may be slow, so it runs beside the ticks. It connects only
//! when there is such work.

use std::time::{Duration, Instant};

use rowcall_common::retry::Outage;
use rowcall_common::{RunId, Text};
use rowcall_store::{Database, Result, Store};
use tokio::runtime::Handle;
use tokio::sync::mpsc::{self, Receiver, Sender, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinSet;

use crate::awaited::AwaitedEvents;
use crate::engine::Engine;
use crate::forecast::Forecaster;

const WAITS_POLL: Duration = Duration::from_millis(250);

/// The forecasts of running events are made this often in a lease.
const FORECASTS_PER_LEASE: u32 = 5;

/// This many events get a forecast in one round: those whose deadlines come first.
const FORECASTS_PER_ROUND: usize = 200;

/// A pause is at least this many times as long as the search before it.
const WAITS_PAUSE_FACTOR: u32 = 4;
const FORECASTS_PAUSE_FACTOR: u32 = 20;

pub(super) struct Searches {
    waits: Sender<()>,
    deadlines: Sender<Vec<(RunId, Text)>>,
    at_risk: UnboundedReceiver<(RunId, Text)>,
    waits_checked: Instant,
    deadlines_listed: Instant,
    /// Dropping the set ends the searches.
    _tasks: JoinSet<()>,
}

impl Searches {
    pub fn new(database: &Database, runtime: &Handle) -> Self {
        let ((waits, wakes), (deadlines, lists)) = (mpsc::channel(1), mpsc::channel(1));
        let ((findings, at_risk), mut tasks) = (mpsc::unbounded_channel(), JoinSet::new());
        tasks.spawn_on(answer_waits(database.store(), wakes), runtime);
        tasks.spawn_on(find_risks(database.store(), lists, findings), runtime);
        let now = Instant::now();
        Self { waits, deadlines, at_risk, waits_checked: now, deadlines_listed: now, _tasks: tasks }
    }

    /// Hands the searches their work, and gives the engine what they have found.
    pub async fn exchange(
        &mut self,
        store: &mut Store,
        engine: &mut Engine,
        is_temporary: bool,
    ) -> Result<()> {
        if self.waits_checked.elapsed() > WAITS_POLL && !engine.is_empty() {
            self.waits_checked = Instant::now();
            if store.has_event_waits().await? {
                let _ = self.waits.try_send(());
            }
        }
        let period = store.database().lease() / FORECASTS_PER_LEASE;
        if !is_temporary && self.deadlines_listed.elapsed() > period {
            self.deadlines_listed = Instant::now();
            let mut events = engine.unalerted_deadlines();
            events.truncate(FORECASTS_PER_ROUND);
            if !events.is_empty() {
                let _ = self.deadlines.try_send(events);
            }
        }
        while let Ok((run, message)) = self.at_risk.try_recv() {
            engine.note_at_risk(run, message);
        }
        Ok(())
    }
}

async fn answer_waits(mut store: Store, mut wakes: Receiver<()>) {
    let (mut awaited, mut outage) =
        (AwaitedEvents::default(), Outage::of("looking for awaited events"));
    while wakes.recv().await.is_some() {
        let start = Instant::now();
        match awaited.answer_all(&mut store).await {
            Ok(()) => outage.succeeded(),
            Err(error) => outage.failed(&error),
        }
        tokio::time::sleep(start.elapsed() * WAITS_PAUSE_FACTOR).await;
    }
}

async fn find_risks(
    mut store: Store,
    mut lists: Receiver<Vec<(RunId, Text)>>,
    findings: UnboundedSender<(RunId, Text)>,
) {
    let mut outage = Outage::of("forecasting the ends of events");
    while let Some(events) = lists.recv().await {
        let start = Instant::now();
        let round = async {
            let mut forecaster = Forecaster::new(&mut store).await?;
            for (run, eventid) in events {
                let forecast = forecaster.of_event(&eventid).await?;
                if let Some(message) = forecast.and_then(|it| it.risk()) {
                    let _ = findings.send((run, message.into()));
                }
            }
            Ok::<_, rowcall_store::Error>(())
        };
        match round.await {
            Ok(()) => outage.succeeded(),
            Err(error) => outage.failed(&error),
        }
        tokio::time::sleep(start.elapsed() * FORECASTS_PAUSE_FACTOR).await;
    }
}
