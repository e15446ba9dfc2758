//! JSL's partitions. A test's number is that of its rule in docs/job-xml-rules.md.

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};

use crate::job_support::{Jobs, LISTENER, step};

on_every_database!(
    a_complete_partitioned_step_that_may_start_again_runs_all_partitions,
    a_failing_analyzer_fails_the_job_only_when_all_partitions_have_ended,
);
on_databases!([sqlite]:
    r46_each_partition_has_its_own_properties_and_data,
    r47_the_coordinator_calls_in_order,
    r48_any_failure_or_stop_leads_to_the_rollback_call,
    r49_the_collector_runs_after_each_checkpoint_and_at_the_end,
    r50_only_the_analyzer_gives_the_step_an_exit_status,
    r51_a_restart_runs_the_unfinished_partitions_of_the_old_count,
    r52_an_overriding_mapper_starts_all_partitions_anew,
    a_step_has_up_to_10000_partitions,
    at_most_1000_partitions_run_at_once,
);

/// A partition whose artifacts each fail at the call that the parameter `call` names.
fn partition(plan: &str) -> String {
    let artifact =
        |role| format!(r#"<{role} ref="probe">{{{{fail=P(call)|exit=P(exit)}}}}</{role}>"#);
    format!(
        "<partition>{plan}{}</partition>",
        ["collector", "analyzer", "reducer"].map(artifact).concat()
    )
}

fn plan(attributes: &str) -> String {
    partition(&format!("<plan {attributes}/>"))
}

fn mapped() -> String {
    partition(
        r#"<mapper ref="probe">{{count=P(count)|override=P(override)|word=P(word)|fail=P(call)}}</mapper>"#,
    )
}

/// The step `a` of 30 items by 10. The reader of the partition `who` fails at the item `fail`.
fn chunk(attributes: &str, partition: &str) -> String {
    let reader = "count=P(items)?:30;|fail=#{jobParameters['fail']}|keep=yes";
    format!(
        r#"<step id="a" {attributes}><chunk><reader ref="probe">{{{{{reader}}}}}</reader><writer ref="probe"/></chunk>{partition}</step>"#
    )
}

fn r46_each_partition_has_its_own_properties_and_data(p: &Project) {
    let jobs = Jobs::new(p);
    jobs.run(&step("a", "", "<partition><plan/></partition>"), "").noted("do", "do a @0");
    let own = |index| {
        format!(
            r#"<properties partition="{index}"><property name="k" value="k{index}"/></properties>"#
        )
    };
    let three = format!(
        r#"<partition><plan partitions="3" threads="2">{}{}</plan></partition>"#,
        own(0),
        own(2)
    );
    let body =
        step("a", "look=yes|keep=#{partitionPlan['k']}|job=mine|hold=P(hold)|fail=P(fail)", &three);
    let running =
        jobs.start(&body, "hold=yes,fail=yes").reaches("holding @0", 1).reaches("holding @1", 1);
    p.let_others_pass();
    assert_eq!(p.count("bt_running") + p.count("bt_tasks"), 2);
    let second = running.release().end().is("FAILED").restart("").is("COMPLETED");
    second.noted_in_any_order("sees", "sees - - - - @1; sees - - - k0 @0; sees - - - k2 @2");
}

fn r47_the_coordinator_calls_in_order(p: &Project) {
    let body = step("a", "", &mapped()).replace("<batchlet", &format!("{LISTENER}<batchlet"));
    Jobs::new(p).run(&body, "count=1").is("COMPLETED").ran("a").noted(
        "",
        "before_step a; begin; map; do a @0; collect @0; analyze_data 0; analyze_status COMPLETED COMPLETED; \
         before_completion; after_completion true; after_step COMPLETED",
    );
}

fn r48_any_failure_or_stop_leads_to_the_rollback_call(p: &Project) {
    let (jobs, body) = (Jobs::new(p), step("a", "fail=P(fail)|hold=P(hold)", &mapped()));
    let (calls, rolled_back) = ("rollback|after_completion", "rollback; after_completion false");
    for cause in [
        "fail=1",
        "call=map",
        "call=collect",
        "call=analyze_data",
        "call=begin",
        "call=before_completion",
    ] {
        let first = jobs
            .run(&body, &format!("count=2,{cause}"))
            .is("FAILED")
            .has("a", "FAILED")
            .noted(calls, rolled_back);
        first.restart("count=2").is("COMPLETED").noted(calls, "after_completion true");
    }
    let stopped = jobs.start(&body, "count=2,hold=1").reaches("holding @1", 1).stop().end();
    stopped.is("STOPPED").has("a", "STOPPED").noted(calls, rolled_back);
}

fn r49_the_collector_runs_after_each_checkpoint_and_at_the_end(p: &Project) {
    let (jobs, body) = (Jobs::new(p), chunk("", &plan("")));
    for (parameters, calls) in [("items=30", 4), ("items=25", 4), ("fail=25", 2)] {
        let ended = jobs.run(&body, parameters);
        assert_eq!(
            ["collect", "analyze_data"].map(|it| ended.notes(it).len()),
            [calls; 2],
            "{parameters}"
        );
    }
    jobs.run(&step("a", "fail=yes", &plan("")), "")
        .noted("collect|analyze", "collect @0; analyze_data 0; analyze_status FAILED FAILED");
}

fn r50_only_the_analyzer_gives_the_step_an_exit_status(p: &Project) {
    let (jobs, body) = (Jobs::new(p), step("a", "exit=own", &plan(r#"partitions="2""#)));
    let one = |index| format!("analyze_data {index}; analyze_status COMPLETED own");
    jobs.run(&body, "").has("a", "COMPLETED").noted("analyze", &[one(0), one(1)].join("; "));
    jobs.run(&body, "exit=seen").is("COMPLETED").has("a", "COMPLETED seen2");
}

fn r51_a_restart_runs_the_unfinished_partitions_of_the_old_count(p: &Project) {
    let jobs = Jobs::new(p);
    let body = step("a", "say=#{partitionPlan['word']}|fail=P(fail)", &mapped());
    let first = jobs.run(&body, "count=3,word=old,fail=1").is("FAILED");
    assert_mentions(&jobs.message(&first), &["a[1] failed: as asked"]);
    let second = first.restart("count=5,word=new").is("COMPLETED");
    let second = second
        .noted("map|do|analyze_status", "map; do a new @1; analyze_status COMPLETED COMPLETED");
    assert_mentions(
        &p.nodes(&second.id.instance, "path, status, total, done").join(" "),
        &["a|COMPLETED|3|3"],
    );
    let resumed =
        jobs.run(&chunk("", &mapped()), "count=2,fail=25").restart("count=2").is("COMPLETED");
    resumed.noted_in_any_order("reader.open", "reader.open 20 @0; reader.open 20 @1");
}

fn r52_an_overriding_mapper_starts_all_partitions_anew(p: &Project) {
    let jobs = Jobs::new(p);
    let first = jobs
        .run(&chunk("", &mapped()), "count=3,fail=25,override=true")
        .noted("map|rollback", "map; rollback");
    let second = first
        .restart("count=2,override=true")
        .is("COMPLETED")
        .counted("a", [60, 60, 0, 8, 0, 0, 0, 0]);
    assert_eq!(second.trace[..3], ["begin", "map", "rollback"]);
    second.noted_in_any_order("reader.open", "reader.open - @0; reader.open - @1");
}

fn a_complete_partitioned_step_that_may_start_again_runs_all_partitions(p: &Project) {
    let body = chunk(r#"allow-start-if-complete="true" next="b""#, &plan(r#"partitions="3""#))
        + &step("b", "fail=P(b)", "");
    let jobs = Jobs::new(p);
    let second = jobs
        .run(&body, "b=yes")
        .is("FAILED")
        .restart("")
        .is("COMPLETED")
        .counted("a", [90, 90, 0, 12, 0, 0, 0, 0]);
    second
        .noted_in_any_order("reader.open", "reader.open - @0; reader.open - @1; reader.open - @2");
}

fn a_failing_analyzer_fails_the_job_only_when_all_partitions_have_ended(p: &Project) {
    let jobs = Jobs::new(p);
    let body = step("a", "hold=P(hold)", &plan(r#"partitions="2""#));
    let running = jobs.start(&body, "hold=1,call=analyze_status").reaches("holding @1", 1);
    p.wait_for("SELECT done FROM bt_nodesrunlog WHERE path = 'a'", "1");
    p.let_others_pass();
    assert_eq!(running.status().as_str(), "STARTED");
    running.release().end().is("FAILED").restart("").is("COMPLETED").noted("do", "");
}

fn a_step_has_up_to_10000_partitions(p: &Project) {
    p.settings("taskserver.capacity = 100");
    let jobs = Jobs::new(p);
    let mapper = r#"<mapper ref="probe">{{count=P(count)}}</mapper>"#;
    let body = step("a", "fail=P(fail)", &format!("<partition>{mapper}</partition>"));
    let first = jobs.run(&body, "count=10000,fail=9999").is("FAILED");
    let mut notes = first.notes("do");
    assert_eq!(notes.len(), 10_000);
    notes.sort_unstable();
    notes.dedup();
    assert_eq!(notes.len(), 10_000);
    assert_eq!(p.rows("SELECT DISTINCT attempt FROM bt_tasksrunlog"), ["1"]);
    first.restart("count=10000").is("COMPLETED").noted("do", "do a @9999");

    let refused = jobs.run(&body, "count=10001").is("FAILED").noted("do", "");
    assert_mentions(&jobs.message(&refused), &["10001 partitions are over the limit of 10000"]);
}

fn at_most_1000_partitions_run_at_once(p: &Project) {
    let jobs = Jobs::new(p);
    // No server has the task of the first 999 partitions, so those never end.
    let unserved = |index| {
        format!(
            r#"<properties partition="{index}"><property name="task" value="no"/></properties>"#
        )
    };
    let unserved: String = (0..999).map(unserved).collect();
    let plan = format!(r#"<partition><plan partitions="1001">{unserved}</plan></partition>"#);
    let body = step("a", "hold=yes", &plan)
        .replace(r#"ref="do""#, r##"ref="#{partitionPlan['task']}?:do;""##);
    let running = jobs.start(&body, "").reaches("holding @999", 1);
    p.let_others_pass();
    assert_eq!(p.count("bt_running"), 1);
    running.release().reaches("holding @1000", 1).stop().end().is("STOPPED");
}
