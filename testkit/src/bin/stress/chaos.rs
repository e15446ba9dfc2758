//! Rounds of work and faults, and then the count.

use std::collections::BTreeMap;
use std::path::Path;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use rowcall_testkit::{Connection, Kind, Project, eventually};

use crate::cluster::Cluster;
use crate::faults::Fault;
use crate::workload::{self, Audit, TASKS_PER_BATCH};
use crate::{Site, network, ticker};

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Options {
    database: Kind,
    /// How many tasks to run, at least.
    #[arg(long, default_value_t = 1000)]
    tasks: usize,
    /// How many faults to inflict, at least. Each kind comes once before any comes again.
    #[arg(long, default_value_t = 10)]
    faults: usize,
    /// Decides the faults, their order and their victims. What they interrupt is up to the machine.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The lease, in seconds.
    #[arg(long, default_value_t = 2)]
    lease: u64,
    /// Puts each process on a host of its own, and adds partitions. It takes root.
    #[arg(long)]
    hosts: bool,
    /// Puts two task servers behind ActiveMQ, sends the batches and their outcomes through it, and adds its crashes.
    #[arg(long, conflicts_with = "hosts")]
    broker: bool,
}

struct Chaos<'a> {
    cluster: Cluster<'a>,
    lease: Duration,
    random: fastrand::Rng,
    batches: usize,
    bursts: usize,
    faults: usize,
    /// Faults that struck while tasks were under way.
    faults_amid_work: usize,
    /// Processes that ended unasked.
    exits: usize,
    /// The id of each event that failed, and that the run restarted as an operator would.
    restarts: Vec<String>,
    recoveries: BTreeMap<String, Vec<Duration>>,
}

pub fn run(program: &Path, options: &Options) -> bool {
    if options.hosts {
        network::isolate();
    }
    let site = Site::new(program, options.database);
    let site = if options.broker { site.with_broker() } else { site };
    site.settings(&format!("lease = {}", options.lease));
    workload::prepare(&site);
    site.project.map("probe").step("a", "NOOP");
    let mut chaos = Chaos {
        cluster: Cluster::start(&site, program, options.hosts),
        lease: Duration::from_secs(options.lease),
        random: fastrand::Rng::with_seed(options.seed),
        batches: 0,
        bursts: 0,
        faults: 0,
        faults_amid_work: 0,
        exits: 0,
        restarts: Vec::new(),
        recoveries: BTreeMap::new(),
    };
    let first_tick = ticker::start(&site);
    let start = Instant::now();
    let rounds = chaos.plan(options.faults);
    let batches = options.tasks.div_ceil(TASKS_PER_BATCH * rounds.len());
    for (number, faults) in rounds.iter().enumerate() {
        chaos.round(batches, faults, number % 3 == 0);
    }
    let last_tick = ticker::stop(&site);
    chaos.finish_work(0);
    site.project.wait_until_idle();
    let mut audit = workload::audit(&site, chaos.batches, chaos.bursts, &chaos.restarts);
    workload::audit_outcomes(&site);
    ticker::audit(&site, first_tick..=last_tick, &mut audit);
    chaos.report(options, &audit, start.elapsed())
}

impl Chaos<'_> {
    /// Deals the faults into rounds. Every fourth round has two at once.
    fn plan(&mut self, faults: usize) -> Vec<Vec<Fault>> {
        let (mut rounds, mut deck, mut dealt) = (Vec::new(), Vec::new(), 0);
        while dealt < faults {
            if deck.is_empty() {
                deck = Fault::possible(&self.cluster);
                self.random.shuffle(&mut deck);
            }
            let size = if rounds.len() % 4 == 3 { 2 } else { 1 };
            let mut round = deck.split_off(deck.len().saturating_sub(size));
            round.sort();
            dealt += round.len();
            rounds.push(round);
        }
        rounds
    }

    fn round(&mut self, batches: usize, faults: &[Fault], with_burst: bool) {
        let site = self.cluster.site;
        let p = &site.project;
        let leaders = "SELECT COUNT(*) FROM bt_servers JOIN bt_lease ON holder = serverid";
        p.wait_for(leaders, "1");
        let victims: Vec<_> =
            faults.iter().map(|it| (*it, it.victim(&self.cluster, &mut self.random))).collect();
        let names: Vec<_> = victims
            .iter()
            .flat_map(|(_, victim)| victim.map(|index| self.cluster.members[index].name.clone()))
            .collect();

        let posted = p.count("ledger");
        workload::submit(site, self.batches..self.batches + batches);
        self.batches += batches;
        if with_burst {
            workload::submit_burst(site, self.bursts);
            self.bursts += 1;
        }
        let head_start = self.random.usize(1..=batches * TASKS_PER_BATCH / 8);
        self.faults += faults.len();
        if wait_for_entries(p, posted + head_start) < posted + batches * TASKS_PER_BATCH / 2 {
            self.faults_amid_work += faults.len();
        }
        victims.iter().rev().for_each(|(fault, victim)| fault.inflict(&self.cluster, *victim));

        let probe = format!("probe{}", self.faults);
        let duration = faults.iter().map(|fault| fault.duration(self.lease)).max();
        let recovery = scope(|threads| {
            let watcher = threads.spawn(|| time_recovery(&p.connect(), &probe, &names));
            sleep(duration.unwrap_or_default());
            victims.iter().for_each(|(fault, victim)| fault.heal(&mut self.cluster, *victim));
            watcher.join().unwrap_or_else(|_| panic!("no recovery from {faults:?}"))
        });
        let title =
            if let [only] = faults { format!("{only:?}") } else { "Two at once".to_owned() };
        self.recoveries.entry(title).or_default().push(recovery);
        p.disconnect();
        self.finish_work(1);
    }

    /// Waits until every event has completed, doing what a supervisor and an operator would.
    /// `allowance` is how many of the schedule's may still be under way.
    fn finish_work(&mut self, allowance: usize) {
        let p = &self.cluster.site.project;
        eventually(|| {
            for index in 0..self.cluster.members.len() {
                let process = &self.cluster.members[index].process;
                if !process.is_running() {
                    eprintln!("a process ended unasked:\n{}", process.stderr());
                    self.exits += 1;
                    self.cluster.replace(index);
                }
            }
            let have_arrived = p.count("bt_events WHERE nodemapid = 'batch'") >= self.batches;
            let unfinished = p.rows(
                "SELECT e.eventid, l.status, l.message
                 FROM bt_events e LEFT JOIN bt_eventsrunlog l ON l.eventid = e.eventid
                 WHERE l.status IS NULL OR l.status <> 'COMPLETED'",
            );
            for (eventid, cause) in unfinished.iter().flat_map(|row| row.split_once("|FAILED|")) {
                eprintln!("restarting event {eventid}: {cause}");
                p.obey(eventid, "RESTART", "");
                self.restarts.push(eventid.to_owned());
            }

            if have_arrived
                && unfinished.iter().all(|row| row.starts_with("ticker@"))
                && unfinished.len() <= allowance
            {
                Ok(())
            } else {
                Err(format!("events {unfinished:?}"))
            }
        });
    }

    fn report(&mut self, options: &Options, audit: &Audit, elapsed: Duration) -> bool {
        let site = self.cluster.site;

        let mut text = format!(
            "chaos on {}{}, seed {}, lease {:?}, {elapsed:.0?}\n\
             {} faults ({} amid work); {} effects expected: {} lost, {} twice\n\
             {} attempts were repeats, {} events restarted, {} processes ended unasked\n\
             {:<20}{:>7}{:>10}{:>10}\n",
            options.database.name(),
            match (options.hosts, options.broker) {
                (true, _) => " across hosts",
                (_, true) => " with a broker",
                _ => "",
            },
            options.seed,
            self.lease,
            self.faults,
            self.faults_amid_work,
            audit.expected,
            audit.lost,
            audit.repeated,
            site.project.count("bt_tasksrunlog WHERE attempt > 1"),
            self.restarts.len(),
            self.exits,
            "recovery from",
            "rounds",
            "median",
            "longest",
        );
        for (title, times) in &mut self.recoveries {
            times.sort();
            let [median, longest] =
                [times.len() / 2, times.len() - 1].map(|n| times[n].as_secs_f64());
            text += &format!("{title:<20}{:>7}{median:>9.1}s{longest:>9.1}s\n", times.len());
        }
        println!("{text}");
        audit.lost + audit.repeated + self.exits == 0
    }
}

/// Returns how many entries the ledger has, once it has that many.
fn wait_for_entries(p: &Project, least: usize) -> usize {
    eventually(|| {
        let entries = p.count("ledger");
        if entries >= least { Ok(entries) } else { Err(format!("{least} entries")) }
    })
}

/// How long it takes until a new event has run, and the victims hold no task.
fn time_recovery(session: &Connection, probe: &str, victims: &[String]) -> Duration {
    let start = Instant::now();
    let held = format!("SELECT 1 FROM bt_running WHERE server IN ('{}')", victims.join("', '"));
    let submit = format!(
        "INSERT INTO bt_events (eventid, nodemapid, priority) VALUES ('{probe}', 'probe', 1)"
    );
    eventually(|| session.try_rows(&submit));
    eventually(|| session.try_rows(&held)?.is_empty().then_some(()).ok_or(held.clone()));
    session.wait_for(
        &format!("SELECT status FROM bt_eventsrunlog WHERE eventid = '{probe}'"),
        "COMPLETED",
    );
    start.elapsed()
}
