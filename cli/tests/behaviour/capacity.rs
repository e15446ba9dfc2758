//! Weights, priorities and `maxparallel`.

use rowcall_testkit::{Project, on_every_database, wait_until};

on_every_database!(
    a_server_runs_tasks_up_to_its_capacity,
    the_controller_runs_events_up_to_its_capacity,
    a_heavy_task_runs_amid_endless_light_ones,
    work_heavier_than_the_capacity_runs_alone,
    a_small_event_does_not_wait_for_a_huge_split,
    higher_priority_events_are_taken_first,
    higher_priority_tasks_are_claimed_first,
    a_nodes_maxparallel_spans_servers_and_events,
    a_maps_maxparallel_holds_only_its_own_events,
    tasks_that_maxparallel_holds_are_in_nobodys_way,
);

/// Inserts events of the map `m`, each given as `('eventid', weight, priority)`.
fn submit_all(p: &Project, events: &[(&str, u32, i32)]) {
    let row =
        |(id, weight, priority): &(&str, u32, i32)| format!("('{id}', 'm', {weight}, {priority})");
    let rows = events.iter().map(row).collect::<Vec<_>>().join(", ");
    p.sql(&format!("INSERT INTO bt_events (eventid, nodemapid, weight, priority) VALUES {rows}"));
}

/// Starts an event that keeps every slot of every server busy, with tasks that end at odd times.
fn flood(p: &Project) {
    p.tasks("[tasks.LIGHT]\nkind = 'command'\nshell = 'sleep 0.$((ROWCALL_PARAM_n % 7 + 10))'");
    p.map("flood").step("a", "LIGHT").splitby("n");
    p.serve();
    p.submit("flood", "flood", "n=1..10000000");
    wait_until("the flood to flow", || p.count("bt_tasksrunlog") > 8);
}

fn a_server_runs_tasks_up_to_its_capacity(p: &Project) {
    p.map("m").step("a", "WORK").splitby("item").set("weight = 3");
    p.settings("taskserver.capacity = 7");
    let hold = p.hold("e/a");
    p.serve();
    p.submit("e", "m", "item=1..6");
    p.wait_for_starts(2);
    assert_eq!(p.count("bt_running"), 2);
    hold.release();
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.peak(), 2);
}

fn the_controller_runs_events_up_to_its_capacity(p: &Project) {
    p.map("m").step("a", "WORK");
    p.settings("controller.capacity = 10");
    let holds = ["e1/a", "e2/a"].map(|label| p.hold(label));
    submit_all(p, &[("e1", 5, 0), ("e2", 4, 0), ("e3", 5, 0), ("e4", 5, 0)]);
    p.serve();
    p.wait_for_starts(2);
    assert_eq!(
        p.rows("SELECT eventid FROM bt_events WHERE rectime IS NULL ORDER BY id"),
        ["e3", "e4"]
    );
    assert!(p.rowcall(&["status", "e3"]).ok().contains("capacity"));
    drop(holds);
    p.wait_for_completed(4);
    assert_eq!(p.peak(), 2);
}

fn a_heavy_task_runs_amid_endless_light_ones(p: &Project) {
    flood(p);
    p.map("m").step("a", "WORK").set("weight = 8");
    let hold = p.hold("e/a");
    p.submit("e", "m", "");
    p.wait_for_start("e/a");
    assert_eq!(p.text("SELECT eventid FROM bt_running"), "e");
    hold.release();
    assert_eq!(p.ended("e"), "COMPLETED");
}

fn work_heavier_than_the_capacity_runs_alone(p: &Project) {
    p.map("m").step("a", "WORK").set("weight = 100");
    p.settings("controller.capacity = 3");
    let (before, heavy) = (p.hold("before/a"), p.hold("heavy/a"));
    submit_all(p, &[("before", 1, 0), ("heavy", 100, 0), ("after1", 1, 0), ("after2", 1, 0)]);
    p.serve();
    p.wait_for_start("before/a");
    before.release();
    p.wait_for_start("heavy/a");
    assert_eq!(p.text("SELECT eventid FROM bt_eventsrunlog WHERE status = 'RUNNING'"), "heavy");
    heavy.release();
    p.wait_for_completed(4);
    p.assert_order("heavy/a", "after2/a");
    assert_eq!(p.peak(), 1);
}

fn a_small_event_does_not_wait_for_a_huge_split(p: &Project) {
    flood(p);
    let map = p.map("m");
    map.step("same_name", "LIGHT").splitby("n");
    map.step("other_name", "WORK").after("same_name");
    assert_eq!(p.run("e", "m", "n=1..3"), "COMPLETED");
    assert_eq!(p.nodes("flood", "status, total"), ["RUNNING|10000000"]);
    p.obey("flood", "STOP", "");
    assert_eq!(p.ended("flood"), "STOPPED");
    p.wait_until_idle();
}

const BY_PRIORITY: &[(&str, u32, i32)] =
    &[("low", 1, -1), ("plain", 1, 0), ("high", 1, 9), ("later", 1, 0)];

fn higher_priority_events_are_taken_first(p: &Project) {
    p.map("m").step("a", "WORK");
    p.settings("controller.capacity = 1");
    submit_all(p, BY_PRIORITY);
    p.serve();
    p.wait_for_completed(4);
    assert_eq!(p.starts(), ["high/a", "plain/a", "later/a", "low/a"]);
}

fn higher_priority_tasks_are_claimed_first(p: &Project) {
    p.map("m").step("a", "WORK");
    p.settings("taskserver.capacity = 1");
    p.controller();
    for event in BY_PRIORITY {
        submit_all(p, &[*event]);
        p.wait_for_node(event.0, "a", "RUNNING");
    }
    p.taskserver("server");
    p.wait_for_completed(4);
    assert_eq!(p.starts(), ["high/a", "plain/a", "later/a", "low/a"]);
}

fn a_nodes_maxparallel_spans_servers_and_events(p: &Project) {
    p.map("m").step("a", "WORK").splitby("item").set("maxparallel = 3");
    let holds = ["e1/a", "e2/a"].map(|label| p.hold(label));
    let [controller, _] = p.serve();
    p.taskserver("second");
    p.submit("e1", "m", "item=1;2");
    p.submit("e2", "m", "item=1..8");
    p.wait_for_starts(3);
    // A new controller must count the permits that are out.
    controller.terminate().ok();
    p.controller();
    p.let_others_pass();
    assert_eq!(p.count("bt_running"), 3);
    drop(holds);
    p.wait_for_completed(3);
    assert_eq!((p.starts().len(), p.peak()), (10, 3));
}

fn a_maps_maxparallel_holds_only_its_own_events(p: &Project) {
    p.map("m").set("maxparallel = 1").step("a", "WORK");
    let hold = p.hold("e1/a");
    submit_all(p, &[("e1", 1, 0), ("e2", 1, 0), ("e3", 1, 0)]);
    p.serve();
    p.wait_for_start("e1/a");
    p.let_others_pass();
    assert_eq!(p.count("bt_events WHERE rectime IS NULL"), 2);
    assert!(p.rowcall(&["status", "e2"]).ok().contains("maxparallel"));
    hold.release();
    p.wait_for_completed(4);
    assert_eq!(p.starts(), ["e1/a", "e2/a", "e3/a"]);
    assert_eq!(p.peak(), 1);
}

fn tasks_that_maxparallel_holds_are_in_nobodys_way(p: &Project) {
    p.map("narrow").step("a", "WORK").splitby("item").set("maxparallel = 1");
    p.map("m").step("a", "WORK");
    let _forever = p.hold("narrow/a");
    p.serve();
    p.submit("narrow", "narrow", "item=0..1000");
    p.wait_for_starts(1);
    assert_eq!(p.run("e", "m", ""), "COMPLETED");
    assert_eq!(p.starts(), ["narrow/a:0", "e/a"]);
}
