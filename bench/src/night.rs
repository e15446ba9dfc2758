//! Many schedules and many waiting tasks: what they cost at rest, and how promptly firings come.

use std::thread::sleep;
use std::time::Duration;

use rowcall_testkit::{now, second_of};

use crate::report::{Figure, Results};
use crate::rig::{Bench, Rig};
use crate::usage;

const WATCHED: Duration = Duration::from_secs(15);

/// Waits look less often once they have lasted this long.
const SETTLING: Duration = Duration::from_secs(35);

/// Has every schedule fire once within `spread` seconds, and returns how late the last event began.
/// The zone is twelve hours from UTC.
fn fire(bench: &Bench, schedules: usize, spread: u64, zone: &str) -> f64 {
    let first = now() as u64 + 12;
    let earlier = bench.count("bt_events WHERE eventid LIKE 's%@%'");
    bench.sql("BEGIN");
    for (place, at) in (first..first + spread).enumerate() {
        let cron = format!("{} {} {} * * *", at % 60, at / 60 % 60, (at / 3600 + 12) % 24);
        let number = format!(
            "CAST(SUBSTR(scheduleid, 2) AS {})",
            bench.kind.pick("INTEGER", "integer", "SIGNED")
        );
        bench.sql(&format!(
            "UPDATE bt_schedules SET cron = '{cron}', timezone = '{zone}' WHERE {number} % {spread} = {place}"
        ));
    }
    bench.sql("COMMIT");
    sleep(Duration::from_secs_f64((first + spread + 3) as f64 - now()));
    bench.wait_for(
        "SELECT COUNT(*) FROM bt_eventsrunlog WHERE nodemapid = 'one' AND status = 'COMPLETED'",
        &(earlier + schedules).to_string(),
    );
    let start = bench.kind.pick(
        "unixepoch(starttime, 'subsec')",
        "extract(epoch FROM starttime)",
        "UNIX_TIMESTAMP(starttime)",
    );
    let starts = bench
        .rows(&format!("SELECT eventid, {start} FROM bt_eventsrunlog WHERE nodemapid = 'one'"));
    let starts = starts
        .iter()
        .filter_map(|row| row.split_once('|'))
        .filter(|(id, _)| second_of(id) >= first);
    starts
        .map(|(id, start)| start.parse::<f64>().expect("a time") - second_of(id) as f64)
        .fold(0.0, f64::max)
}

pub fn night(rig: &Rig, results: &mut Results) {
    let (bench, count) = (rig.bench(None), rig.scaled(10_000));
    bench.settings("controller.capacity = 100000\nalerts.map = 'graph'");
    bench.tasks("[tasks.FILE]\nkind = 'wait'\nfile = 'in/{name}.csv'");
    bench.map("wait").step("A", "FILE");
    let rows: Vec<_> = (0..count)
        .map(|n| format!("('s{n}', 'one', '{} 3 1 1 *', 'Asia/Shanghai')", n % 60))
        .collect();
    bench.sql(&format!(
        "INSERT INTO bt_schedules (scheduleid, nodemapid, cron, timezone) VALUES {}",
        rows.join(",")
    ));
    bench.insert("w", "wait", (count, 1), &[("params", "'name=absent'")]);
    let [controller, server] = [bench.controller(), bench.ready_taskserver()];
    bench.wait_for("SELECT COUNT(*) FROM bt_running", &count.to_string());
    sleep(SETTLING);
    let used = || {
        [
            usage::cpu_seconds(controller.pid()),
            usage::cpu_seconds(server.pid()),
            rig.server_cpu_seconds(),
        ]
    };
    let before = used();
    sleep(WATCHED);
    let after = used();
    let shares: [f64; 3] =
        std::array::from_fn(|it| 100.0 * (after[it] - before[it]) / WATCHED.as_secs_f64());
    eprintln!("         % of a core for controller, task server and database: {shares:.1?}");
    let figure = Figure::new("CPU of all at rest, with 10,000 schedules and waits", "% of a core");
    results.add(figure, rig.kind, shares.iter().sum());

    // The two zones are a day apart, since a business date runs only once.
    let figure = Figure::new("Latest start of 10,000 firings in 20 seconds", "s");
    results.add(figure, rig.kind, fire(&bench, count, 20, "Etc/GMT+12"));
    let figure = Figure::new("Controller's memory until then", "MB");
    results.add(figure, rig.kind, usage::peak_megabytes(controller.pid()));
    let figure = Figure::new("Latest start of 10,000 firings in one instant", "s");
    results.add(figure, rig.kind, fire(&bench, count, 1, "Etc/GMT-12"));
    let figure = Figure::new("Controller's memory with 20,000 events running", "MB");
    results.add(figure, rig.kind, usage::peak_megabytes(controller.pid()));
}
