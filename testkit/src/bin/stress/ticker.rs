//! A schedule that fires throughout, and the count of its effects.

use rowcall_testkit::{now, second_of, wait_until};

use crate::Site;
use crate::workload::Audit;

const PERIOD: u64 = 2;

/// Returns an instant by which the schedule has begun.
pub fn start(site: &Site) -> u64 {
    let p = &site.project;
    p.map("tick").step("a", "tick");
    p.sql(&format!("INSERT INTO bt_schedules (scheduleid, nodemapid, cron) VALUES ('ticker', 'tick', '*/{PERIOD} * * * * *')"));
    wait_until("the first firing", || site.bank.count("ticks") > 0);
    second_of(&site.bank.text("SELECT MIN(scheduled_at) FROM ticks"))
}

/// Disables it once it has fired for all time until now, and returns that time.
pub fn stop(site: &Site) -> u64 {
    let (p, end) = (&site.project, now() as u64);
    let latest = "SELECT MAX(eventid) FROM bt_events WHERE nodemapid = 'tick'";
    wait_until("the last firing", || second_of(&p.text(latest)) >= end);
    p.sql("UPDATE bt_schedules SET enabled = 0");
    p.wait_for("SELECT COUNT(*) FROM bt_cursors WHERE state LIKE '%\"next\":null%'", "1");
    end
}

/// Adds each instant of the period to the count.
pub fn audit(site: &Site, period: std::ops::RangeInclusive<u64>, audit: &mut Audit) {
    site.bank.disconnect();
    let seen: Vec<_> =
        site.bank.rows("SELECT scheduled_at FROM ticks").iter().map(|it| second_of(it)).collect();
    for instant in period.step_by(PERIOD as usize) {
        let times = seen.iter().filter(|it| **it == instant).count();
        audit.expected += 1;
        audit.lost += usize::from(times == 0);
        audit.repeated += times.saturating_sub(1);
    }
}
