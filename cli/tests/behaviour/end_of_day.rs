//! The end-of-day example, and the pages on schedules and waits.

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};

use crate::chunk_examples::install;
use crate::docs::{blocks, read, sh};
use crate::kind_http::Web;

on_every_database!(the_night_runs_unattended, one_map_waits_for_anothers_business_date);
on_databases!([sqlite]: the_schedules_page_works);

fn the_night_runs_unattended(p: &Project) {
    install(p, "end-of-day");
    p.settings(&read("examples/end-of-day/rowcall.toml"));
    p.rowcall(&["apply", "end-of-day.toml"]).ok();
    p.rowcall(&["schedules", "eod", "--disable"]).ok();
    let web = Web::start();
    p.controller();
    p.spawn(p.command(&["taskserver"]).env("WEBHOOK_URL", &web.url).env("NO_PROXY", "127.0.0.1"));

    // Friday is the month's last working day, since Monday the 31st is a holiday.
    let eod = "eod@2026-08-28T21:00:00Z";
    let queued = p.rowcall(&["backfill", "eod", "--from", "2026-08-28", "--to", "2026-08-31"]).ok();
    assert_eq!(queued, format!("{eod}  bizdate 2026-08-28, month end  queued\n"));
    p.wait_for(&format!("SELECT path FROM bt_running WHERE eventid = '{eod}'"), "arrived");
    sh(p, "./deliver.sh 2026-08-28 217");
    assert_mentions(&web.answer("200 OK", ""), &[r#""alert":"held""#, eod, "branches[217] failed"]);
    p.wait_for_node(eod, "branches", "HELD");
    assert_eq!((p.count("balances"), p.count("ledger")), (299, 0));
    p.sql("INSERT INTO payments VALUES ('2026-08-28', '217', 317)");
    p.rowcall(&["retry", eod, "branches[217]"]).ok();
    assert_eq!(p.ended(eod), "COMPLETED");
    assert_eq!(
        p.rows("SELECT entry, cents FROM ledger ORDER BY entry"),
        ["balance|75150", "day|75150"]
    );
    assert_mentions(&p.rowcall(&["restart", eod, "branches"]).exits(1), &["post is `once`"]);

    // The next night's file is so late that the deadline has passed.
    let late =
        ["-p", "bizdate=2026-09-01", "-p", "month_end=no", "--runat", "2026-09-01T21:00:00Z"];
    p.rowcall(&[&["submit", "end-of-day", "--event-id", "late"][..], &late].concat()).ok();
    assert_mentions(
        &web.answer("200 OK", ""),
        &[r#""alert":"deadline""#, r#""event":"late""#, "2026-09-02T03:00:00Z"],
    );
    assert_mentions(&p.rowcall(&["status", "late"]).ok(), &["RUNNING", ", missed"]);
    sh(p, "./deliver.sh 2026-09-01");
    assert_eq!(p.ended("late"), "COMPLETED");
    assert_eq!((p.count("ledger"), p.count("bt_events WHERE nodemapid = 'page'")), (3, 2));
}

fn one_map_waits_for_anothers_business_date(p: &Project) {
    p.tasks(
        blocks("docs/tasks.md", "toml")
            .iter()
            .find(|it| it.contains("AFTER_EOD"))
            .expect("the example"),
    );
    p.map("end-of-day").step("a", "NOOP");
    p.map("second").step("a", "AFTER_EOD");
    p.sql("INSERT INTO bt_schedules (scheduleid, nodemapid, cron, params, enabled) VALUES ('eod', 'end-of-day', '0 22 * * *', 'a=1,c=2', 0)");
    p.serve();
    p.submit("e", "second", "bizdate=2026-03-02");
    for day in ["2026-03-01", "2026-03-03", "2026-03-02"] {
        p.wait_for("SELECT eventid FROM bt_running", "e");
        p.rowcall(&["backfill", "eod", "--from", day, "--to", day]).ok();
        assert_eq!(p.ended(&format!("eod@{day}T22:00:00Z")), "COMPLETED");
    }
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.event("e", "outputs"), r#"{"awaited_event":"eod@2026-03-02T22:00:00Z"}"#);
}

fn the_schedules_page_works(p: &Project) {
    install(p, "end-of-day");
    p.rowcall(&["apply", "end-of-day.toml"]).ok();
    let printed = sh(p, &blocks("docs/schedules.md", "sh").concat());
    assert_mentions(
        &printed,
        &["22:00:00 Europe/London, bizdate", "3 of 3 firings would run", "DISABLED"],
    );
    assert_eq!(p.count("bt_events"), 0);
}
