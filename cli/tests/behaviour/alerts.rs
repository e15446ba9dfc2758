//! Deadlines and alerts.

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database, wait_until};

on_every_database!(
    a_flood_is_told_once_in_few_alerts_across_a_takeover,
    deadlines_are_told_once_though_all_capacity_is_taken,
);
on_databases!([sqlite, postgres]:
    each_kind_of_cause_is_told,
    a_purge_spares_a_loss_until_it_is_told,
    an_alerts_own_failure_raises_none,
);

/// Alerts become rows of the table `told`.
fn alerting(p: &Project, settings: &str) {
    p.settings(&format!("alerts.map = 'page'\n{settings}"));
    p.sql("CREATE TABLE told (alert VARCHAR(20), source_event VARCHAR(200), message TEXT)");
    p.tasks("[tasks.PAGE]\nkind = 'sql'\nsql = 'insert into told values (:alert, :source_event, :message)'");
    p.map("page").step("a", "PAGE").set("maxattempts = 5, retrydelay = 0");
}

/// The lines of all alerts of this kind, sorted.
fn told(p: &Project, alert: &str) -> Vec<String> {
    let messages = p.rows(&format!("SELECT message FROM told WHERE alert = '{alert}'"));
    let mut lines: Vec<_> = messages.iter().flat_map(|it| it.lines()).map(str::to_owned).collect();
    lines.sort();
    lines
}

fn sources(p: &Project, alert: &str) -> Vec<String> {
    let mut events: Vec<_> =
        told(p, alert).iter().filter_map(|it| it.split(':').next()).map(str::to_owned).collect();
    events.sort();
    events
}

fn a_flood_is_told_once_in_few_alerts_across_a_takeover(p: &Project) {
    alerting(p, "lease = 2");
    let [leader, _] = p.serve();
    let ids: Vec<_> = (100..400).map(|number| format!("e{number}")).collect();
    let start = std::time::Instant::now();
    p.submit(&ids[0], "missing", "");
    p.wait_for("SELECT alert, source_event FROM told WHERE alert = 'rejected'", "rejected|e100");
    p.controller().wait_for_log("standing by");
    for (number, id) in ids.iter().enumerate().skip(1) {
        p.submit(id, "missing", "");
        if number == 150 {
            p.ended(id);
            leader.kill();
        }
    }
    wait_until("all causes", || told(p, "rejected").len() >= ids.len());
    assert_eq!(sources(p, "rejected"), ids);
    // Two seconds apart at least, but for the first of each leader.
    let most = 8.max(2 + start.elapsed().as_secs() as usize / 2);
    assert!(p.count("told WHERE alert = 'rejected'") <= most);
}

fn deadlines_are_told_once_though_all_capacity_is_taken(p: &Project) {
    alerting(p, "controller.capacity = 2\ntaskserver.capacity = 1");
    p.map("single").set("deadline = 0.5, maxparallel = 1").step("a", "WORK");
    p.map("inner").set("deadline = 0.5").step("a", "WORK");
    p.map("outer").submap("s", "inner");
    p.map("other").set("deadline = 0.5").step("a", "WORK");
    p.map("timely").set("deadline = 3600").step("a", "WORK");
    let hold = p.hold("running/a");
    let [controller, _] = p.serve();
    p.submit("running", "single", "");
    p.wait_for_start("running/a");
    for (id, map) in
        [("behind", "single"), ("nested", "outer"), ("outside", "other"), ("timely", "timely")]
    {
        p.submit(id, map, "");
    }
    let late = ["behind", "nested", "outside", "running"];
    wait_until("four deadlines", || told(p, "deadline").len() >= late.len());
    assert_mentions(
        &told(p, "deadline").concat(),
        &["behind: it has not started", "nested: s has not ended"],
    );
    assert_eq!(p.starts(), ["running/a"]);

    controller.terminate().ok();
    p.controller();
    hold.release();
    assert!(late.iter().chain(&["timely"]).all(|id| p.ended(id) == "COMPLETED"));
    // Alerts of a kind go out in order, so any repeat would come with this one or before it.
    p.rowcall(&["submit", "other", "--event-id", "zero", "--runat", "2020-01-01T00:00:00Z"]).ok();
    wait_until("the last deadline", || sources(p, "deadline").contains(&"zero".to_owned()));
    assert_eq!(sources(p, "deadline"), [&late[..], &["zero"]].concat());
}

fn each_kind_of_cause_is_told(p: &Project) {
    alerting(p, "lease = 2");
    p.map("m").step("a", "WORK");
    p.map("holding").step("a", "WORK").splitby("item").set("rerun = 3");
    p.map("orphan").step("a", "NOBODYS");
    ["failing/a", "held/a:2"].iter().for_each(|label| p.fail(label));
    // With no controller, the cause is kept for the next.
    p.rowcall(&["run", "m", "--event-id", "failing"]).exits(1);
    p.serve();
    let doomed = p.taskserver_with("doomed", "[tasks.OTHER]\nkind = 'noop'");
    doomed.wait_for_log("ready");
    doomed.kill();
    p.submit("held", "holding", "item=1..3");
    p.submit("unserved", "orphan", "");
    p.wait_for("SELECT COUNT(DISTINCT alert) FROM told", "4");
    let cause = "exit status 1; the script's output ends with: failing/a was told to fail";
    assert_eq!(told(p, "failed"), [format!("failing: a failed: {cause}")]);
    assert_mentions(&told(p, "held").concat(), &["held: a[2] failed"]);
    assert_eq!(told(p, "unserved"), ["unserved: no task server serves the name 'NOBODYS'"]);
    wait_until("the loss", || told(p, "server_lost").concat().contains("the process doomed on"));

    p.obey("failing", "REFRESH", "");
    p.obey("failing", "RESTART", "");
    wait_until("the second failure", || told(p, "failed").len() >= 2);
    assert_eq!((told(p, "failed").len(), told(p, "unserved").len()), (2, 1));
}

fn a_purge_spares_a_loss_until_it_is_told(p: &Project) {
    p.settings("lease = 2");
    let [controller, doomed] = p.serve();
    doomed.wait_for_log("ready");
    doomed.kill();
    controller.wait_for_log("counts as lost");
    controller.terminate().ok();
    alerting(p, "");
    p.rowcall(&["purge", "--older-than", "0s"]).ok();
    p.serve();
    wait_until("the loss", || told(p, "server_lost").len() == 1);
    p.rowcall(&["purge", "--older-than", "0s"]).ok();
    assert_eq!(p.count("bt_servers WHERE state = 'LOST'"), 0);
}

fn an_alerts_own_failure_raises_none(p: &Project) {
    alerting(p, "");
    p.sql("DROP TABLE told; UPDATE bt_nodes SET maxattempts = 1");
    p.serve();
    p.submit("e", "missing", "");
    p.wait_for("SELECT status FROM bt_eventsrunlog WHERE nodemapid = 'page'", "FAILED");
    p.let_others_pass();
    assert_eq!(p.count("bt_events WHERE nodemapid = 'page' AND rectime IS NOT NULL"), 1);
    p.settings("alerts.map = 'pgae'");
    assert_mentions(&p.rowcall(&["check"]).exits(1), &["alerts.map", "did you mean 'page'?"]);
    let unread = p.rowcall(&["check", "--database", "sqlite://missing.db"]).exits(1);
    assert!(!unread.contains("alerts.map"), "{unread}");
}
