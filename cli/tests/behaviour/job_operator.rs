//! The library's `JobOperator`. A test's number is that of its rule in docs/job-xml-rules.md.

use rowcall::Params;
use rowcall::job::{ExecutionId, JobOperator};
use rowcall_testkit::{Project, on_databases, on_every_database};

use crate::job_support::{Jobs, jsl, step};

on_every_database!(r57_queries_show_instances_executions_and_steps);
on_databases!([sqlite]: r22_only_the_latest_unfinished_execution_restarts, r56_each_refusal_has_its_error);
on_databases!([postgres, mysql]: a_login_without_rights_is_a_security_error);

fn job() -> String {
    jsl("j", &step("a", "fail=P(fail)|hold=P(hold)", ""))
}

fn r22_only_the_latest_unfinished_execution_restarts(p: &Project) {
    let jobs = Jobs::new(p);
    let (rig, none) = (&jobs.rig, &Params::new());
    let [first, other] = [(); 2].map(|()| jobs.start_document(&job(), "fail=yes").end());
    assert_ne!(first.id.instance, other.id.instance);
    let second = first.restarting("hold=yes").reaches("holding", 1);
    assert_eq!(second.id, ExecutionId { number: 2, ..first.id.clone() });
    assert_eq!(rig.refusal(rig.operator.restart(&second.id, none)), "JobRestart");
    let second = second.stop().end().is("STOPPED");
    assert_eq!(rig.refusal(rig.operator.restart(&first.id, none)), "JobExecutionNotMostRecent");
    // The controller refuses it too, should two programs race.
    assert!(p.order(&first.id.instance, "RESTART", "", "*=1").contains("not the most recent"));
    second.restart("").is("COMPLETED");

    let once = jobs.run(&format!(r#"restartable="false">{}"#, step("a", "fail=yes", "")), "");
    assert_eq!(rig.refusal(rig.operator.restart(&once.id, none)), "JobRestart");
    assert!(p.order(&once.id.instance, "RESTART", "", "").contains("restartable=\"false\""));
}

fn r56_each_refusal_has_its_error(p: &Project) {
    let jobs = Jobs::new(p);
    let (rig, operator, none) = (&jobs.rig, &jobs.rig.operator, &Params::new());
    p.map("tree").step("a", "NOOP");
    assert_eq!(p.run("of-a-tree", "tree", ""), "COMPLETED");
    assert_eq!(rig.refusal(operator.start("unknown", none)), "JobStart");
    assert_eq!(rig.refusal(operator.start("tree", none)), "JobStart");
    assert_eq!(rig.refusal(operator.start_file(p.path("missing.xml"), none)), "JobStart");

    let running = jobs.start_document(&job(), "hold=yes").reaches("holding", 1);
    assert_eq!(rig.refusal(operator.abandon(&running.id)), "JobExecutionIsRunning");
    let done = running.release().end().id;
    assert_eq!(rig.refusal(operator.restart(&done, none)), "JobExecutionAlreadyComplete");
    assert_eq!(rig.refusal(operator.stop(&done)), "JobExecutionNotRunning");

    let failed = jobs.start_document(&job(), "fail=yes").end().id;
    rig.get(operator.abandon(&failed));
    assert_eq!(rig.get(operator.execution(&failed)).batch_status.as_str(), "ABANDONED");
    assert_eq!(rig.refusal(operator.restart(&failed, none)), "JobRestart");

    assert_eq!(rig.refusal(operator.instance_count("tree")), "NoSuchJob");
    assert_eq!(rig.refusal(operator.executions("of-a-tree")), "NoSuchJobInstance");
    assert_eq!(
        rig.refusal(operator.step_executions(&ExecutionId { number: 2, ..done })),
        "NoSuchJobExecution"
    );
}

fn r57_queries_show_instances_executions_and_steps(p: &Project) {
    let jobs = Jobs::new(p);
    let (rig, operator) = (&jobs.rig, &jobs.rig.operator);
    let old = jobs.start_document(&job(), "fail=yes").end().restart("x=1");
    let running = jobs.start_document(&job(), "hold=yes").reaches("holding", 1);
    p.sql("INSERT INTO bt_events (eventid, nodemapid, runat) VALUES ('later', 'j', '2037-01-01 00:00:00')");
    let later = ExecutionId { instance: "later".to_owned(), number: 1 };

    assert_eq!(rig.get(operator.job_names()), ["j"]);
    assert_eq!(rig.get(operator.instance_count("j")), 3);
    let page: Vec<_> = rig.get(operator.instances("j", 1, 5)).into_iter().map(|it| it.id).collect();
    assert_eq!(page, [running.id.instance.clone(), old.id.instance.clone()]);
    assert_eq!(rig.get(operator.running_executions("j")), [running.id.clone(), later.clone()]);
    assert_eq!(rig.get(operator.execution(&later)).batch_status.as_str(), "STARTING");
    assert_eq!(rig.get(operator.instance(&old.id)).job_name, "j");
    let executions = rig.get(operator.executions(&old.id.instance));
    let shown: Vec<_> =
        executions.iter().map(|it| format!("{} {}", it.batch_status, it.parameters)).collect();
    assert_eq!(shown, ["FAILED fail=yes", "COMPLETED x=1"]);
    let (first, second, step) = (&executions[0], &executions[1], &old.steps[0]);
    assert!(
        [first.start, first.end, second.start, Some(step.start), step.end, second.end].is_sorted()
            && first.start.is_some()
    );
    let [under_way] = &rig.get(operator.step_executions(&running.id))[..] else {
        panic!("one step")
    };
    assert_eq!((under_way.batch_status.as_str(), under_way.end), ("STARTED", None));

    rig.get(operator.stop(&later));
    assert_eq!(rig.get(operator.wait(&later)).exit_status.as_deref(), Some("STOPPED"));
    running.release().end();
}

fn a_login_without_rights_is_a_security_error(p: &Project) {
    let jobs = Jobs::new(p);
    jobs.start_document(&job(), "").end();
    let user = p.create_user();
    for table in [
        "bt_migrations",
        "bt_nodemap",
        "bt_nodes",
        "bt_treenodemaprela",
        "bt_layernodemaprela",
        "bt_finynoderela",
    ] {
        p.sql(&format!("GRANT SELECT ON {table} TO {}", p.grantee()));
    }
    let reader = jobs.rig.get(JobOperator::connect(&user.url));
    assert_eq!(jobs.rig.get(reader.job_names()), ["j"]);
    assert_eq!(jobs.rig.refusal(reader.start("j", &Params::new())), "JobSecurity");
}
