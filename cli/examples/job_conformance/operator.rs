//! The classes on the `JobOperator`.

use rowcall::Params;
use rowcall::job::ExecutionId;

use crate::job_kit::Ended;
use crate::{Class, Tck, class};

const JOB: &str = "chunksize5commitinterval5";
const FAILING: &str = "app.arraysize=30,readrecord.fail=13";

fn failed<'a>(t: &'a Tck<'_>) -> Ended<'a> {
    t.run(JOB, FAILING).is("FAILED")
}

fn restarted<'a>(t: &'a Tck<'_>) -> Ended<'a> {
    failed(t).restart("app.arraysize=30").is("COMPLETED")
}

fn unknown() -> ExecutionId {
    ExecutionId { instance: "unknown".to_owned(), number: 1 }
}

fn refused_restart(t: &Tck<'_>, id: &ExecutionId) -> String {
    t.rig.refusal(t.rig.operator.restart(id, &Params::new()))
}

pub fn classes() -> Vec<Class> {
    vec![
        class! { JobOperatorTests:
            "start" => |t| t.run("job_batchlet_1step", "").is("COMPLETED STEP 1 COMPLETED");
            "restart" => |t| assert_eq!(restarted(t).id.number, 2);
            "restart of a completed execution" => |t| assert_eq!(refused_restart(t, &restarted(t).id), "JobExecutionAlreadyComplete");
            "abandon during a restart" => |t| {
                let running = t.run("abandonActiveRestart", "execution.number=1").restarting("execution.number=2,sleep.time=1");
                assert_eq!(t.rig.refusal(t.rig.operator.abandon(&running.id)), "JobExecutionIsRunning");
                assert!(["STARTING", "STARTED"].contains(&running.status().as_str()));
                running.release().end()
            };
            "restart of an abandoned execution" => |t| {
                let id = t.run("abandonActiveRestart", "execution.number=1").is("FAILED").id;
                t.rig.get(t.rig.operator.abandon(&id));
                assert_eq!(refused_restart(t, &id), "JobRestart")
            };
            "stop" => |t| t.start("job_batchlet_longrunning", "run.indefinitely=true").reaches("holding", 1).stop().end().is("STOPPED");
            "step executions" => |t| t.run("job_batchlet_1step", "").ran("step1").has("step1", "COMPLETED VERY GOOD INVOCATION");
            "job names" => |t| {
                let is_known = || t.rig.get(t.rig.operator.job_names()).contains(&"job_unique_get_job_names".to_owned());
                assert!(!is_known());
                t.run("job_unique_get_job_names", "");
                assert!(is_known())
            };
            "abandon" => |t| {
                let id = t.run("job_batchlet_4steps", "").id;
                t.rig.get(t.rig.operator.abandon(&id));
                assert_eq!(t.rig.get(t.rig.operator.execution(&id)).batch_status.as_str(), "ABANDONED")
            };
            "the count of instances" => |t| {
                let before = t.rig.get(t.rig.operator.instance_count(JOB));
                restarted(t);
                assert_eq!(t.rig.get(t.rig.operator.instance_count(JOB)), before + 1)
            };
            "the count for an unknown job" => |t| assert_eq!(t.rig.refusal(t.rig.operator.instance_count("unknown")), "NoSuchJob");
            "instances" => |t| {
                let started: Vec<_> = (0..10).map(|_| t.start(JOB, FAILING)).collect();
                let newest_first: Vec<_> = started.into_iter().rev().map(|it| it.end().id.instance).collect();
                let listed = t.rig.get(t.rig.operator.instances(JOB, 0, 10));
                assert_eq!(listed.into_iter().map(|it| it.id).collect::<Vec<_>>(), newest_first)
            };
            "instances of an unknown job" => |t| assert_eq!(t.rig.refusal(t.rig.operator.instances("unknown", 0, 10)), "NoSuchJob");
            "parameters" => |t| {
                let last = restarted(t);
                let first = t.rig.get(t.rig.operator.execution(&ExecutionId { number: 1, ..last.id }));
                assert_eq!([first.parameters, last.execution.parameters].map(|it| it.to_string()), [FAILING, "app.arraysize=30"])
            };
            "parameters, or anything else, of an unknown execution" => |t| {
                assert_eq!(t.rig.refusal(t.rig.operator.execution(&unknown())), "NoSuchJobExecution");
                assert_eq!(t.rig.refusal(t.rig.operator.instance(&unknown())), "NoSuchJobExecution");
                assert_eq!(t.rig.refusal(t.rig.operator.executions("unknown")), "NoSuchJobInstance")
            };
            "executions" => |t| {
                let all = t.rig.get(t.rig.operator.executions(&restarted(t).id.instance));
                assert_eq!(all.iter().map(|it| it.batch_status.as_str()).collect::<Vec<_>>(), ["FAILED", "COMPLETED"])
            };
            "running executions" => |t| {
                let all = [(); 2].map(|()| t.start("job_batchlet_longrunning", "run.indefinitely=true").reaches("holding", 1));
                let running = || t.rig.get(t.rig.operator.running_executions("job_batchlet_longrunning"));
                assert_eq!(running(), all.each_ref().map(|it| it.id.clone()));
                drop(all.map(|it| it.release().end()));
                assert_eq!(running(), [])
            };
            "running executions of an unknown job" => |t| assert_eq!(t.rig.refusal(t.rig.operator.running_executions("unknown")), "NoSuchJob");
            "one execution" => |t| {
                let ended = failed(t);
                assert_eq!((&ended.execution.id, &*ended.execution.job_name), (&ended.id, JOB));
                assert_eq!(t.rig.get(t.rig.operator.instance(&ended.id)).id, ended.id.instance)
            };
        },
        class! { RestartNotMostRecentTests:
            "restart of an older execution" => |t| {
                let first = t.run("abandonActiveRestart", "execution.number=1");
                first.restart("execution.number=1").is("FAILED");
                assert_eq!(refused_restart(t, &first.id), "JobExecutionNotMostRecent")
            };
        },
    ]
}
