//! System properties and partition counts of jobs.

use rowcall_testkit::{Project, assert_mentions, on_databases};

use crate::job_support::{Jobs, expand, jsl, step};

on_databases!([sqlite]:
    a_standard_jvm_property_without_a_value_fails_the_execution,
    a_missing_property_in_a_partition_takes_no_transition,
    the_setting_and_a_refresh_mend_a_missing_property,
    a_mapper_with_an_empty_list_gives_no_partitions,
    a_step_without_partitions_says_why,
    a_count_of_0_gives_no_partitions,
);

const HOME: &str = "#{systemProperties['user.home']}";

fn a_standard_jvm_property_without_a_value_fails_the_execution(p: &Project) {
    p.settings("[controller]\nsystem_properties = 'user.dir=/work'");
    let jobs = Jobs::new(p);
    let say = |value: &str| jobs.run(&step("a", &format!("say={value}"), "<end on='*'/>"), "x=1");
    let failed = say(&format!("{HOME}/out")).is("FAILED").ran("");
    assert_mentions(
        &jobs.message(&failed),
        &["line 1", "user.home", "controller.system_properties"],
    );
    say(&format!("P(none)?:{HOME};")).is("FAILED");
    say("#{systemProperties['java.io.tmpdir']}").is("FAILED");
    say(&format!("{HOME}?:/srv;/out")).noted("do", "do a /srv/out");
    say(&format!("P(x)?:{HOME};")).noted("do", "do a 1");
    say("#{systemProperties['user.dir']}#{systemProperties['own']}").noted("do", "do a /work");
}

fn a_missing_property_in_a_partition_takes_no_transition(p: &Project) {
    let body = step("a", &format!("say={HOME}"), "<partition><plan/></partition><end on='*'/>");
    let jobs = Jobs::new(p);
    assert_mentions(&jobs.message(&jobs.run(&body, "").is("FAILED")), &["user.home"]);
}

fn the_setting_and_a_refresh_mend_a_missing_property(p: &Project) {
    let body =
        format!("<step id='a'><batchlet ref='WORK'>{{{{item={HOME}/out}}}}</batchlet></step>");
    p.write("j.xml", jsl("j", &body));
    p.rowcall(&["run", "j.xml", "--event-id", "e"]).exits(1);
    p.settings("[controller]\nsystem_properties = 'user.home=/srv'");
    p.serve();
    p.obey("e", "REFRESH", "");
    p.obey("e", "RESTART", "");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.starts(), ["e/a:/srv/out"]);
}

fn a_mapper_with_an_empty_list_gives_no_partitions(p: &Project) {
    p.tasks("[tasks.list]\nkind = 'command'\nshell = 'cat outputs > \"$ROWCALL_OUTPUT\"'");
    let say = "say=#{partitionPlan['dir']}/#{partitionPlan['file']}";
    let body = step("a next='b'", say, "<partition><mapper ref='list'/></partition>");
    let (jobs, body) = (Jobs::new(p), body + &step("b", "", ""));
    for (outputs, notes) in [
        ("file=\ndir=in\n", "do b"),
        ("partitions=0\ndir=in\n", "do b"),
        ("file=x\ndir=in\n", "do a in/x @0; do b"),
        ("file=x;y\ndir=\n", "do a /x @0; do a /y @1; do b"),
        ("file=x\ndir=\npartitions=1\n", "do a /x @0; do b"),
    ] {
        p.write("outputs", outputs);
        jobs.run(&body, "").is("COMPLETED").noted_in_any_order("do", notes);
    }
}

fn a_step_without_partitions_says_why(p: &Project) {
    p.tasks("[tasks.list]\nkind = 'command'\nshell = '(echo n=a; echo k=) > \"$ROWCALL_OUTPUT\"'");
    let step =
        "<step id='a'><batchlet ref='WORK'/><partition><mapper ref='list'/></partition></step>";
    p.write("j.xml", jsl("j", step));
    p.rowcall(&["run", "j.xml", "--event-id", "e"]).ok();
    let reason = ["it has no partitions", "output 'k' is an empty list", "also output partitions"];
    assert_mentions(&p.rowcall(&["status", "e"]).ok(), &reason);
    let row = p.text("SELECT status, message FROM bt_nodesrunlog WHERE path = 'a'");
    assert!(row.starts_with("COMPLETED|"), "{row}");
    assert_mentions(&row, &reason);
}

fn a_count_of_0_gives_no_partitions(p: &Project) {
    let jobs = Jobs::new(p);
    for count in ["0", "P(count)"] {
        let first = "<properties partition='0'><property name='k' value='v'/></properties>";
        let plan = format!(r#"<partition><plan partitions="{count}">{first}</plan></partition>"#);
        let body = step("a next='b'", "", &plan) + &step("b", "", "");
        jobs.run(&body, "count=0").is("COMPLETED").has("a", "COMPLETED").noted("do", "do b");
    }
    let subjobs = r#"<job name="x"><run instances="multiple">{{com.ibm.websphere.batch.parallel.parameterizer=BuiltInParameterizer|com.ibm.wsspi.batch.parallel.jobs=0}}</run>
        <job-step name="a"><classname>do</classname></job-step></job>"#;
    let ended = jobs.start_document(&expand(subjobs, ("props", "prop")), "").end();
    ended.is("COMPLETED 0").noted("do", "");
}
