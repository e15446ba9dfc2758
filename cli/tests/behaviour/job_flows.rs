//! JSL's substitution, transitions and restarts. A test's number is that of its rule in
//! docs/job-xml-rules.md.

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};

use crate::job_support::{Jobs, LISTENER, faults, jsl, step};

on_every_database!(r27_deciders_run_again_and_flows_are_entered_again);
on_databases!([sqlite]:
    r01_two_namespaces_share_one_grammar,
    r02_faults_keep_a_job_from_starting_and_unreachable_steps_do_not,
    r03_any_attribute_mixes_text_and_expressions,
    r04_a_default_stands_in_for_an_empty_value,
    r05_job_properties_are_found_outward_and_backward,
    r06_substitution_is_made_anew_for_each_execution_and_partition,
    r07_an_artifact_gets_only_its_own_properties,
    r08_an_exit_status_defaults_to_the_batch_status,
    r09_a_step_s_exit_status_is_not_the_job_s,
    r10_the_first_element_runs_first_and_is_no_decision,
    r11_the_first_matching_transition_wins,
    r12_without_a_match_an_error_fails_the_job_and_next_leads_on,
    r13_a_failed_step_is_matched_too,
    r14_a_pattern_matches_the_whole_status,
    r15_end_fail_and_stop_end_the_job_from_any_depth,
    r16_no_element_is_reached_twice,
    r17_a_flow_is_left_only_through_its_own_transitions,
    r18_a_split_runs_its_flows_at_once_and_waits_for_all,
    r19_a_branch_that_ends_the_job_lets_the_others_finish,
    r20_a_decider_gets_the_steps_before_it,
    r21_a_decision_may_follow_a_decision,
    r23_a_restart_by_the_library_forgets_parameters_and_one_by_command_amends_them,
    r24_a_stop_names_where_the_next_execution_begins,
    r25_a_completed_step_does_not_run_again_but_is_matched_again,
    r26_allow_start_if_complete_runs_a_step_again,
    r28_start_limit_counts_real_starts,
    r53_listeners_are_called_in_order_and_after_failures,
    r54_transient_data_lasts_an_execution_and_persistent_data_outlasts_it,
    an_operator_skips_a_step_or_starts_over_from_one,
    data_past_its_limit_fails_the_step,
);

fn flow(head: &str, inside: &str) -> String {
    let (id, attributes) = head.split_once(' ').unwrap_or((head, ""));
    format!(r#"<flow id="{id}" {attributes}>{inside}</flow>"#)
}

fn split(attributes: &str, flows: &[String]) -> String {
    let flows: String =
        (0..).zip(flows).map(|(index, it)| flow(&format!("f{index}"), it)).collect();
    format!(r#"<split id="split" {attributes}>{flows}</split>"#)
}

fn decision(id: &str, properties: &str, transitions: &str) -> String {
    format!(r#"<decision id="{id}" ref="decide">{{{{{properties}}}}}{transitions}</decision>"#)
}

fn r01_two_namespaces_share_one_grammar(p: &Project) {
    let (jobs, new) = (Jobs::new(p), jsl("j", &step("a", "", "")));
    let old =
        new.replace("https://jakarta.ee/xml/ns/jakartaee", "http://xmlns.jcp.org/xml/ns/javaee");
    jobs.start_document(&new, "").end().is("COMPLETED").ran("a");
    jobs.start_document(&old.replace("2.0", "1.0"), "").end().is("COMPLETED").ran("a");
    assert_mentions(&faults(p, &old), &["must have version=\"1.0\""]);
    for (body, fault) in [
        (step("a", "", "") + LISTENER, "<listeners> must come before <step>"),
        (step("a", "", "") + &flow("f", &step("a", "", "")), "the id 'a' is in use at line 1"),
        (step("1st", "", ""), "'1st' is no id"),
        (step(r#"a parent="b""#, "", ""), "JBeret extension"),
    ] {
        assert_mentions(&faults(p, &jsl("j", &body)), &["bad.xml:1: ", fault]);
    }
}

fn r02_faults_keep_a_job_from_starting_and_unreachable_steps_do_not(p: &Project) {
    let jobs = Jobs::new(p);
    for body in [String::new(), step(r#"a next="nowhere""#, "", ""), "<step id='a'/>".to_owned()] {
        p.write("bad.xml", jsl("bad", &body));
        let (file, none) = (p.path("bad.xml"), Default::default());
        assert_eq!(jobs.rig.refusal(jobs.rig.operator.start_file(file, &none)), "JobStart");
    }
    assert_eq!(p.count("bt_events") + p.count("bt_nodemap"), 0);
    let ended = jobs.run(&step(r#"a next="P(to)""#, "", ""), "to=nowhere").is("FAILED");
    assert_mentions(&jobs.message(&ended), &["line 1: there is no element 'nowhere'"]);
    jobs.run(&(step("a", "", "") + &step("unreachable", "", "")), "").is("COMPLETED").ran("a");
}

fn r03_any_attribute_mixes_text_and_expressions(p: &Project) {
    p.settings("[controller]\nsystem_properties = 'data.dir=/srv'");
    let say = "say=#{systemProperties['data.dir']}#{systemProperties['file.separator']}P(x).P(unknown)csv|exit=go";
    let body = format!(
        r#"<step id="a"><batchlet ref="P(ref)">{{{{{say}}}}}</batchlet><next on="P(on)" to="step-P(x)"/></step>"#
    ) + &step(r#"step-7 start-limit="P(x)""#, "say=#{systemProperties['PATH']}", "");
    Jobs::new(p).run(&body, "x=7,ref=do,on=g*").noted("do", "do a /srv/7.csv; do step-7");
}

fn r04_a_default_stands_in_for_an_empty_value(p: &Project) {
    let jobs = Jobs::new(p);
    let body = step("a", "say=P(x)?:one;-P(y)?:P(x)+P(z)?:deep;;-end", "");
    jobs.run(&body, "y=").noted("do", "do a one-+deep-end");
    jobs.run(&body, "x=1,z=3").noted("do", "do a 1-1+3-end");
    jobs.run(&body, "x=1,y=2").noted("do", "do a 1-2-end");
    let chunk = r#"<step id="a"><chunk item-count="P(n)" time-limit="P(n)" checkpoint-policy="P(n)">
        <reader ref="probe">{{count=11}}</reader><writer ref="probe"/></chunk></step>"#;
    jobs.run(chunk, "").noted("write ", "write [1,2,3,4,5,6,7,8,9,10]; write [11]");
}

fn r05_job_properties_are_found_outward_and_backward(p: &Project) {
    let of = |name: &str| format!("#{{jobProperties['{name}']}}");
    let own = format!(
        "w=own|say={}-{}-{}-{}-{}|later=1",
        of("w"),
        of("x"),
        of("y"),
        of("z"),
        of("later")
    );
    let body = format!("{{{{w=job|x=job|y=job|z={}2}}}}", of("y"))
        + &step("a", &own, "").replace("<batchlet", "{{w=step|x=step}}<batchlet");
    Jobs::new(p).run(&body, "").noted("do", "do a own-step-job-job2-");
}

fn r06_substitution_is_made_anew_for_each_execution_and_partition(p: &Project) {
    let plan = r#"<partition><plan partitions="2"><properties partition="0"><property name="k" value="P(x)a"/></properties>
        <properties partition="1"><property name="k" value="P(x)b"/></properties></plan></partition>"#;
    let jobs = Jobs::new(p);
    let first =
        jobs.run(&step("a", "say=#{partitionPlan['k']}|fail=P(fail)", plan), "x=1,fail=yes");
    let first = first.noted_in_any_order("do", "do a 1a @0; do a 1b @1");
    first.restart("x=2").is("COMPLETED").noted_in_any_order("do", "do a 2a @0; do a 2b @1");
}

fn r07_an_artifact_gets_only_its_own_properties(p: &Project) {
    let jobs = Jobs::new(p);
    let body = "{{j=1}}".to_owned()
        + &step("a", "list=yes|x.y=3", "").replace("<batchlet", "{{s=2}}<batchlet");
    jobs.run(&body, "given=4").noted("has", "has list=yes,x.y=3 | s=2 | j=1");
    // Only an instance that outlives the rollback has used its one failure up.
    let chunk = r#"<step id="a"><chunk retry-limit="1"><reader ref="probe">{{count=2}}</reader><writer ref="probe">{{fail=1}}</writer>
        <retryable-exception-classes><include class="Parent"/></retryable-exception-classes></chunk></step>"#;
    jobs.run(chunk, "").is("COMPLETED");
}

fn r08_an_exit_status_defaults_to_the_batch_status(p: &Project) {
    let jobs = Jobs::new(p);
    let body = step("a", "look=yes|fail=P(fail)|hold=P(hold)", "");
    jobs.run(&body, "").is("COMPLETED").has("a", "COMPLETED").noted("sees", "sees - - - -");
    jobs.run(&body, "fail=yes").is("FAILED").has("a", "FAILED");
    let running = jobs.start(&body, "hold=yes").reaches("holding", 1);
    assert_eq!(running.status().as_str(), "STARTED");
    running.stop().end().is("STOPPED").has("a", "STOPPED");
}

fn r09_a_step_s_exit_status_is_not_the_job_s(p: &Project) {
    let jobs = Jobs::new(p);
    let body = step(r#"a next="b""#, "exit=returned|job=P(first)", "")
        + &step(
            "b",
            "exit=returned|set=set|job=P(second)",
            r#"<end on="*" exit-status="P(last)"/>"#,
        );
    jobs.run(&body, "").is("COMPLETED").has("a", "COMPLETED returned").has("b", "COMPLETED set");
    jobs.run(&body, "first=1").is("COMPLETED 1");
    jobs.run(&body, "first=1,second=2").is("COMPLETED 2");
    let ended = jobs.run(&body, "first=1,second=2,last=3").is("COMPLETED 3");
    assert_eq!(p.event(&ended.id.instance, "outputs"), r#"{"exit_status":"3"}"#);
}

fn r10_the_first_element_runs_first_and_is_no_decision(p: &Project) {
    let body = step(r#"z next="a""#, "", "") + &step("m", "", "") + &step(r#"a next="m""#, "", "");
    Jobs::new(p).run(&body, "").ran("z a m");
    for first in [decision("d", "", ""), flow("f", &decision("d", "", ""))] {
        assert_mentions(&faults(p, &jsl("j", &(first + &body))), &["a decision cannot run first"]);
    }
}

fn r11_the_first_matching_transition_wins(p: &Project) {
    let transitions = r#"<fail on="COMPLETED"/><next on="g*" to="b"/><stop on="go"/>"#;
    Jobs::new(p)
        .run(&(step("a", "exit=go", transitions) + &step("b", "", "")), "")
        .is("COMPLETED")
        .ran("a b");
}

fn r12_without_a_match_an_error_fails_the_job_and_next_leads_on(p: &Project) {
    let jobs = Jobs::new(p);
    let body = step(r#"a next="b""#, "fail=P(fail)", r#"<stop on="other"/>"#)
        + &step("b", "", r#"<fail on="other"/>"#);
    jobs.run(&body, "").is("COMPLETED").ran("a b");
    let ended = jobs.run(&body, "fail=yes").is("FAILED").ran("a");
    assert_eq!(jobs.message(&ended), "a failed: as asked");
}

fn r13_a_failed_step_is_matched_too(p: &Project) {
    let body = step("a", "fail=yes", r#"<next on="*" to="b"/>"#) + &step("b", "", "");
    let jobs = Jobs::new(p);
    let ended = jobs.run(&body, "").is("COMPLETED").has("a", "FAILED");
    assert_eq!(p.nodes(&ended.id.instance, "path, status"), ["a|FAILED", "b|COMPLETED"]);
}

fn r14_a_pattern_matches_the_whole_status(p: &Project) {
    let (jobs, body) = (Jobs::new(p), step("a", "exit=P(exit)", r#"<stop on="P(on)"/>"#));
    for (on, exit, matches) in [
        ("a*c", "ac", true),
        ("a?c", "a中c", true),
        ("a?c", "ac", false),
        ("b", "abc", false),
        ("ABC", "abc", false),
        ("[a].\\*", "[a].\\x", true),
        ("a.c", "abc", false),
    ] {
        jobs.run(&body, &format!("on={on},exit={exit}")).is(if matches {
            "STOPPED"
        } else {
            "COMPLETED"
        });
    }
}

fn r15_end_fail_and_stop_end_the_job_from_any_depth(p: &Project) {
    let jobs = Jobs::new(p);
    for (element, status) in [("end", "COMPLETED"), ("fail", "FAILED"), ("stop", "STOPPED")] {
        let inner =
            flow("inner", &step("a", "exit=x|job=mine", &format!(r#"<{element} on="x"/>"#)));
        let body = flow(r#"outer next="b""#, &inner) + &step("b", "", "");
        jobs.run(&body, "").is(&format!("{status} mine")).ran("a").has("a", "COMPLETED x");
    }
}

fn r16_no_element_is_reached_twice(p: &Project) {
    let jobs = Jobs::new(p);
    let body = step(r#"a next="b""#, "", "") + &step(r#"b next="a""#, "", "");
    let first = jobs.run(&body, "").is("FAILED").ran("a b");
    assert_mentions(&jobs.message(&first), &["'a' is reached a second time"]);
    first.restart("").is("FAILED").ran("");
}

fn r17_a_flow_is_left_only_through_its_own_transitions(p: &Project) {
    let rest = step("b", "", "") + &step("c", "", "");
    let inside = step("a", "exit=P(exit)", "") + r#"<next on="x" to="c"/>"#;
    let (jobs, body) = (Jobs::new(p), flow(r#"f next="b""#, &inside) + &rest);
    jobs.run(&body, "").ran("a b");
    jobs.run(&body, "exit=x").ran("a c");
    let outward = flow("f", &step(r#"a next="b""#, "", "")) + &rest;
    assert_mentions(&faults(p, &jsl("j", &outward)), &["no element 'b' directly in the flow 'f'"]);
}

fn r18_a_split_runs_its_flows_at_once_and_waits_for_all(p: &Project) {
    let body = split(r#"next="c""#, &[step("a", "hold=yes", ""), step("b", "hold=yes", "")])
        + &step("c", "", "");
    let jobs = Jobs::new(p);
    let running = jobs.start(&body, "").reaches("holding", 2);
    assert_eq!(p.nodes(&running.id.instance, "path"), ["a", "b"]);
    running.release().end().is("COMPLETED").ran("a b c");
    assert_mentions(
        &faults(p, &jsl("j", &body.replace(r#"id="f0""#, r#"id="f0" next="f1""#))),
        &["is in a split"],
    );
    assert_mentions(
        &faults(p, &jsl("j", &body.replace("</split>", "<end on='*'/></split>"))),
        &["<split> has no element 'end'"],
    );
}

fn r19_a_branch_that_ends_the_job_lets_the_others_finish(p: &Project) {
    let ending =
        |id, how: &str| step(id, "", &format!(r#"<{how} on="*" exit-status="by-{how}"/>"#));
    let slow = step(r#"slow next="after""#, "hold=yes", "") + &step("after", "", "");
    let jobs = Jobs::new(p);
    for (other, expected) in [("end", "STOPPED by-stop"), ("fail", "FAILED by-fail")] {
        let body = split(r#"next="z""#, &[ending("a", "stop"), ending("b", other), slow.clone()])
            + &step("z", "", "");
        let running = jobs.start(&body, "").reaches("holding", 1);
        ["a", "b"].iter().for_each(|path| p.wait_for_node(&running.id.instance, path, "COMPLETED"));
        assert_eq!(running.status().as_str(), "STARTED");
        running.release().end().is(expected).ran("a b slow after");
    }
}

fn r20_a_decider_gets_the_steps_before_it(p: &Project) {
    let body = step(r#"a next="d1""#, "exit=x", "")
        + &decision("d1", "say=on|fail=P(fail)", r#"<next on="*" to="f"/>"#)
        + &flow(r#"f next="d2""#, &(step(r#"b next="c""#, "", "") + &step("c", "exit=y", "")))
        + &decision("d2", "say=on", r#"<next on="on" to="split"/>"#)
        + &split(r#"next="d3""#, &[step("e", "exit=1", ""), step("g", "exit=2", "")])
        + &decision("d3", "say=last", "");
    let jobs = Jobs::new(p);
    jobs.run(&body, "")
        .is("COMPLETED last")
        .noted("decide", "decide a:1:x; decide c:1:y; decide e:1:1 g:1:2");
    jobs.run(&body, "fail=yes").is("FAILED").ran("a");
}

fn r21_a_decision_may_follow_a_decision(p: &Project) {
    let body = step(r#"a next="d1""#, "exit=x", "")
        + &decision("d1", "say=1", r#"<next on="1" to="d2"/>"#)
        + &decision("d2", "say=2", "");
    Jobs::new(p).run(&body, "").is("COMPLETED 2").noted("decide", "decide a:1:x; decide a:1:x");
}

fn r23_a_restart_by_the_library_forgets_parameters_and_one_by_command_amends_them(p: &Project) {
    let jobs = Jobs::new(p);
    let first = jobs.run(&step("a", "say=P(x)/P(y)|fail=yes", ""), "x=1,y=1");
    let second = first.restart("y=2").noted("do", "do a /2");
    assert_eq!(second.execution.parameters.to_string(), "y=2");
    assert_eq!(p.order(&second.id.instance, "RESTART", "", "x=3"), "OK");
    let third = rowcall::job::ExecutionId { number: 3, ..second.id };
    assert_eq!(jobs.rig.get(jobs.rig.operator.wait(&third)).parameters.to_string(), "x=3,y=2");
    assert_eq!(crate::job_kit::artifacts::trace(&third), ["do a 3/2"]);
}

fn r24_a_stop_names_where_the_next_execution_begins(p: &Project) {
    let body = step(
        r#"a allow-start-if-complete="true" next="c""#,
        "",
        r#"<stop on="P(stop)" restart="b"/>"#,
    ) + &step("b", "fail=yes", "")
        + &step("c", "", "");
    let jobs = Jobs::new(p);
    jobs.run(&body, "stop=*")
        .is("STOPPED")
        .restart("")
        .is("FAILED")
        .ran("b")
        .restart("")
        .is("COMPLETED")
        .ran("a c");
}

fn r25_a_completed_step_does_not_run_again_but_is_matched_again(p: &Project) {
    let body =
        step(r#"a next="b""#, "exit=x", r#"<fail on="P(fail)"/><stop on="P(stop)" restart="a"/>"#)
            + &step("b", "", "");
    let jobs = Jobs::new(p);
    let second =
        jobs.run(&body, "fail=x").is("FAILED").ran("a").restart("fail=x").is("FAILED").ran("");
    second.restart("stop=x").is("STOPPED").ran("").restart("").is("COMPLETED").ran("b");
}

fn r26_allow_start_if_complete_runs_a_step_again(p: &Project) {
    let chunk = |head: &str| {
        format!(
            r#"<step {head}><chunk item-count="2"><reader ref="probe">{{{{count=3|fail=P({})}}}}</reader>
            <writer ref="probe"/></chunk></step>"#,
            &head[4..5]
        )
    };
    let body = chunk(r#"id="a" allow-start-if-complete="true" next="b""#) + &chunk(r#"id="b""#);
    let jobs = Jobs::new(p);
    let second = jobs.run(&body, "b=3").is("FAILED").restart("").is("COMPLETED").ran("a b");
    second.noted(
        "reader.open|write ",
        "reader.open -; write [1,2]; write [3]; reader.open 2; write [3]",
    );
}

fn r27_deciders_run_again_and_flows_are_entered_again(p: &Project) {
    let again = step(r#"a next="b""#, "", "")
        + &step(r#"b allow-start-if-complete="true""#, "exit=new", "");
    let body = split(r#"next="d""#, &[again, step("c", "exit=old", "")])
        + &decision("d", "say=P(say)", r#"<stop on="stop"/>"#);
    let jobs = Jobs::new(p);
    let second = jobs.run(&body, "say=stop").is("STOPPED stop").restart("say=go");
    second.is("COMPLETED go").ran("b").noted("decide", "decide b:2:new c:1:old");
}

fn r28_start_limit_counts_real_starts(p: &Project) {
    let body = step(r#"a start-limit="1" next="b""#, "", "")
        + &step(r#"b start-limit="2""#, "fail=yes", r#"<end on="P(end)"/>"#);
    let jobs = Jobs::new(p);
    let third =
        jobs.run(&body, "").ran("a b").restart("").ran("b").restart("end=*").is("FAILED").ran("");
    assert_mentions(&jobs.message(&third), &["'b' has used up its start-limit of 2"]);
}

fn r53_listeners_are_called_in_order_and_after_failures(p: &Project) {
    let both = |fail| {
        format!(
            r#"<listeners><listener ref="probe">{{{{tag=1.|fail=P({fail})}}}}</listener><listener ref="probe">{{{{tag=2.}}}}</listener></listeners>"#
        )
    };
    let body = both("job")
        + &step("a", "fail=P(fail)", "").replace("<batchlet", &(both("step") + "<batchlet"));
    let jobs = Jobs::new(p);
    jobs.run(&body, "fail=yes").is("FAILED").noted(
        "",
        "1.before_job; 2.before_job; 1.before_step a; 2.before_step a; do a; 1.after_step FAILED (as asked); \
         2.after_step FAILED (as asked); 1.after_job FAILED; 2.after_job FAILED",
    );
    jobs.run(&body, "job=before_job").is("FAILED").ran("").noted("2.", "2.after_job FAILED");
    jobs.run(&body, "job=after_job").is("FAILED").has("a", "COMPLETED");
    jobs.run(&body, "step=before_step").is("FAILED").has("a", "FAILED").noted("do", "");
    jobs.run(&body, "step=after_step").is("FAILED").has("a", "FAILED").noted("do", "do a");
}

fn r54_transient_data_lasts_an_execution_and_persistent_data_outlasts_it(p: &Project) {
    let body = step(r#"a next="split""#, "share=from-a|keep=kept-a", "")
        + &split(r#"next="c""#, &[step("b", "look=yes|share=from-b|job=by-b", "")])
        + &step("c", "look=yes|keep=kept-c|fail=P(fail)", "");
    let jobs = Jobs::new(p);
    let first = jobs
        .run(&body, "fail=yes")
        .is("FAILED")
        .noted("sees", "sees - from-a - -; sees - from-a - -");
    assert_eq!(first.step("c").persistent_data, "kept-c");
    first.restart("").is("COMPLETED").noted("sees", "sees - - - kept-c");
}

fn an_operator_skips_a_step_or_starts_over_from_one(p: &Project) {
    let body = step(r#"a next="b""#, "", "")
        + &step(r#"b next="c""#, "fail=P(fail)", "")
        + &step("c", "", "");
    let jobs = Jobs::new(p);
    let first = jobs.run(&body, "fail=yes").is("FAILED");
    let event = &first.id.instance;
    assert_mentions(&p.rowcall(&["status", event]).ok(), &["b (do) failed in attempt 1: as asked"]);
    p.obey(event, "SKIP", "b");
    first.restart("fail=yes").is("COMPLETED").ran("c");
    let preview = p.rowcall(&["restart", event, "b", "--dry-run"]).ok();
    assert!(
        preview.contains("  b ") && preview.contains("  c ") && !preview.contains("  a "),
        "{preview}"
    );
    // What comes after the target stays stale though the execution fails before it gets there.
    p.obey(event, "RESTART", "b");
    assert_eq!(p.ended(event), "FAILED");
    assert_eq!(p.order(event, "RESTART", "", "fail="), "OK");
    assert_eq!(p.ended(event), "COMPLETED");
    assert_eq!(p.attempts(event, "execution, path"), ["1|a", "1|b", "2|c", "3|b", "4|b", "4|c"]);
}

fn data_past_its_limit_fails_the_step(p: &Project) {
    let (jobs, body) =
        (Jobs::new(p), step(r#"a next="b""#, "keep=P(data)", "") + &step("b", "fail=P(fail)", ""));
    let first = jobs.run(&body, &format!("fail=yes,data={}", "x".repeat(300_000))).ran("a b");
    assert_eq!(first.step("a").persistent_data.as_str().map(str::len), Some(300_000));
    first.restart("").is("COMPLETED").ran("b");
    let ended = jobs.run(&body, &format!("data={}", "x".repeat(1_100_000))).is("FAILED");
    assert_mentions(&jobs.message(&ended), &["over the limit of 1048576"]);
}
