//! The classes on transitions, restarts, contexts and properties.

use crate::artifacts::START_LIMITS;
use crate::job_kit::Ended;
use crate::{Class, Tck, class};

const FORCED: &str = "step.complete.but.force.job.stopped.status=FORCE_STOP,step.complete.but.force.job.failed.status=FORCE_FAIL";

fn decide(t: &Tck<'_>, file: &str, action: &str, is_special: bool, expected: &str) {
    let (normal, special) = (format!("{action}Normal"), format!("{action}Special"));
    let value = if is_special { "special" } else { "plain" };
    let ended =
        t.run(file, &format!("action={normal},actualValue={value},SpecialExitStatus={special}"));
    ended.is(expected).ran(if action == "Next" { "step1 step2" } else { "step1" });
}

/// Has the decider after a step stop the job. With `again`, the step then runs anew and leads on;
/// without, its old execution is decided on again, and the pattern must change.
fn decide_again(t: &Tck<'_>, step: &str, decisions: u32, again: bool) {
    let is_split = step.starts_with("split");
    let file = if is_split {
        "decider_transitions_from_split_on_restart"
    } else {
        "decider_transitions_on_restart"
    };
    let base = format!("{FORCED},allow.start.if.complete={again}");
    let first = t.run(file, &format!("{base},stop.job.after.this.step={step}"));
    let first = first.is(&format!("STOPPED {decisions}:FORCE_STOP"));
    let second = first.restart(&base);
    let got = format!("got {step} of {}", if again { 2 } else { 1 });
    assert!(second.trace.contains(&got), "{:?}", second.trace);
    match (again, is_split) {
        (true, false) => second.is("COMPLETED 3:flow1step2_CONTINUE"),
        (true, true) => second.is("COMPLETED 4:split1flow2step2_CONTINUE"),
        (false, _) => second.is(&format!("STOPPED {decisions}:FORCE_STOP")).ran(""),
    };
}

fn start_limit(t: &Tck<'_>, variation: usize, statuses: &str) {
    let mut last: Option<Ended<'_>> = None;
    for ((run, script), status) in (1..).zip(START_LIMITS[variation - 1]).zip(statuses.split(' ')) {
        let passed = |step| if variation == 2 && run > step { "NO_MATCH" } else { "" };
        let given = format!(
            "execution.number={run},batchlet.ref=variation{variation},stop.after.step.3={},stop.after.step.4={}",
            passed(3),
            passed(4)
        );
        let ended =
            last.map_or_else(|| t.run("startLimitTests", &given), |last| last.restart(&given));
        let steps: Vec<_> = script.split(',').map(|entry| format!("step{}", &entry[1..])).collect();
        last = Some(ended.is(&format!("{status} {script}")).ran(&steps.join(" ")));
    }
}

fn property(t: &Tck<'_>, parameters: &str, name: &str, expected: &str) {
    let note = format!("own {name}=");
    t.run("job_properties2", parameters)
        .is("COMPLETED")
        .ran("step1 step2")
        .noted(&note, &format!("{note}{expected}"));
}

fn all_complete(ended: &Ended<'_>, count: usize) {
    assert_eq!(
        ended.steps.iter().filter(|it| it.batch_status.as_str() == "COMPLETED").count(),
        count
    );
    assert_eq!(ended.steps.len(), count);
}

pub fn classes() -> Vec<Class> {
    vec![
        class! { BatchletRestartStateMachineTests:
            "`on` takes new values at a restart" => |t| t
                .run("overrideOnAttributeValuesUponRestartBatchlet", "step1.stop=ES.STEP1,step1.next=x").is("STOPPED").ran("step1")
                .restart("step1.stop=x,step1.next=ES.STEP1,step2.fail=ES.STEP2").is("FAILED EXPECTED_FAILURE").ran("step2")
                .restart("step1.next=ES.STEP1,step2.fail=x,step2.next=ES.STEP2").is("COMPLETED").ran("step3");
            "allow-start-if-complete over six executions" => |t| t
                .run("batchletRestartStateMachine", "execution.number=1").is("STOPPED EXECUTION.1").ran("step1")
                .restart("execution.number=2").is("STOPPED EXECUTION.2").ran("step1")
                .restart("execution.number=3").is("STOPPED EXECUTION.3").ran("step2 step3")
                .restart("execution.number=4").is("STOPPED EXECUTION.4").ran("step1 step3")
                .restart("execution.number=5").is("STOPPED EXECUTION.5").ran("step1")
                .restart("execution.number=6").is("COMPLETED EXECUTION.6").ran("step3 step4");
        },
        class! { ContextAndListenerTests:
            "the job's context" => |t| {
                let ended = t.run("JobContextTestBatchlet", "");
                assert_eq!(ended.notes("job"), [format!("job job1 {} 1", ended.id.instance)])
            };
            "the step's context" => |t| {
                let ended = t.run("StepContextTestBatchlet", "");
                assert_eq!(ended.notes("step"), [format!("step step1 {}", ended.step("step1").id)])
            };
            "one artifact listens to the job and its steps" => |t| {
                let step = |n| format!("before_step step{n}; did step{n}; after_step COMPLETED VERY GOOD INVOCATION");
                t.run("oneArtifactIsJobAndStepListener", "").noted("", &format!("before_job; {}; {}; after_job COMPLETED", step(1), step(2)))
            };
            "a reader's error is the step's" => |t| t.run("job_chunk_getException", "").is("FAILED")
                .noted("on_|after_step", &format!("on_chunk_error {}; after_step FAILED (record 1: failed at 1)", crate::artifacts::PARENT));
            "a listener's error is the step's" => |t| t.run("job_chunk_getExceptionListeners", "").is("FAILED")
                .noted("on_|after_step", &format!("on_chunk_error {}; after_step FAILED (failed at before_chunk)", crate::artifacts::PARENT));
            "a partition has a job context of its own" => |t| t.run("job_partitioned_1step", "").is("COMPLETED");
            "a flow of a split has a job context of its own" => |t| t.run("job_split_batchlet_4steps", "").is("COMPLETED");
            "a partition has a step context of its own" => |t| t.run("job_partitioned_1step", "").has("step1", "COMPLETED");
        },
        class! { ContextsGetIdTests:
            "the job's name" => |t| assert_eq!(t.run("contexts_getid_jobcontext", "").notes("job job1 ").len(), 1);
            "the step's name" => |t| assert_eq!(t.run("contexts_getid_stepcontext", "").notes("step step1 ").len(), 1);
        },
        class! { DeciderTests:
            "end, normal" => |t| decide(t, "job_decider_incompleterun", "End", false, "COMPLETED EndNormal");
            "end, special" => |t| decide(t, "job_decider_incompleterun", "End", true, "COMPLETED EndSpecial");
            "stop, normal" => |t| decide(t, "job_decider_incompleterun", "Stop", false, "STOPPED StopNormal");
            "stop, special" => |t| decide(t, "job_decider_incompleterun", "Stop", true, "STOPPED StopSpecial");
            "fail, normal" => |t| decide(t, "job_decider_incompleterun", "Fail", false, "FAILED FailNormal");
            "fail, special" => |t| decide(t, "job_decider_incompleterun", "Fail", true, "FAILED FailSpecial");
            "next, normal" => |t| decide(t, "job_decider_completerun", "Next", false, "COMPLETED 1:NextNormal");
            "next, special" => |t| decide(t, "job_decider_completerun", "Next", true, "COMPLETED 1:NextSpecial");
            "a decision is the job's exit status" => |t| t
                .run("decider_transitions_on_restart", &format!("{FORCED},fail.job.after.this.step=step1")).is("FAILED 1:FORCE_FAIL");
            "a decision cannot be first" => |t| t.cannot_start("decider_as_first_job_element_fails");
            "after a step that runs again" => |t| decide_again(t, "step1", 1, true);
            "after a step in a flow that runs again" => |t| decide_again(t, "flow1step1", 2, true);
            "after a flow that runs again" => |t| decide_again(t, "flow1step2", 3, true);
            "after a split that runs again" => |t| decide_again(t, "split1flow2step2", 4, true);
            "after a step that stays complete" => |t| decide_again(t, "step1", 1, false);
            "after a step in a flow that stays complete" => |t| decide_again(t, "flow1step1", 2, false);
            "after a flow that stays complete" => |t| decide_again(t, "flow1step2", 3, false);
            "after a split that stays complete" => |t| decide_again(t, "split1flow2step2", 4, false);
        },
        class! { ExecuteTests:
            "a batchlet uses its step's context" => |t| t.run("test_batchlet_stepCtx", "").is("COMPLETED run 1 own");
        },
        class! { ExecutionTests:
            "one batchlet" => |t| t.run("job_batchlet_1step", "").is("COMPLETED STEP 1 COMPLETED");
            "two batchlets" => |t| t.run("job_batchlet_2steps", "").is("COMPLETED STEP 2 COMPLETED");
            "four batchlets" => |t| t.run("job_batchlet_4steps", "").is("COMPLETED STEP 3 COMPLETED").ran("step1 step2 step4 step3");
            "fail" => |t| t.run("job_batchlet_failElement", "").is("FAILED TEST_FAIL").ran("step1");
            "stop" => |t| t.run("job_batchlet_stopElement", "").is("STOPPED TEST_STOPPED").ran("step1");
            "end" => |t| t.run("job_batchlet_endElement", "").is("COMPLETED TEST_ENDED").ran("step1");
            "a simple chunk" => |t| t.run("job_chunk_simple", "").is("COMPLETED").counted("step2", [9, 9, 0, 10, 0, 0, 0, 0]);
            "a chunk with all attributes" => |t| t.run("job_chunk_full_attributes", "").is("COMPLETED").counted("chunkStep1", [9, 9, 0, 1, 0, 0, 0, 0]);
            "checkpoints" => |t| t.run("job_chunk_checkpoint", "").is("COMPLETED").counted("step2", [30, 30, 0, 5, 0, 0, 0, 0]);
            "two flows" => |t| t.run("job_flow_batchlet_4steps", "").is("COMPLETED").ran("step1 step2 step3 step4");
        },
        class! { FlowTransitioningTests:
            "to a step" => |t| t.run("flow_transition_to_step", "").is("COMPLETED").ran("flow1step1 flow1step2 flow1step3 step1");
            "to a step out of scope" => |t| t.cannot_start("flow_transition_to_step_out_of_scope");
            "to a decision" => |t| t.run("flow_transition_to_decision", "").is("COMPLETED ThatsAllFolks");
            "within the flow" => |t| t.run("flow_transition_within_flow", "").ran("flow1step1 flow1step2 flow1step3");
        },
        class! { JobAttributeRestartTests:
            "restartable" => |t| t.run("job_attributes_restart_true_test", "execution.number=1").is("FAILED").restart("execution.number=2").is("COMPLETED");
        },
        class! { JobExecutableSequenceTests:
            "to an unknown step" => |t| t.cannot_start("job_executable_sequence_invalid");
        },
        class! { JobLevelPropertiesTests:
            "their count" => |t| assert_eq!(t.run("job_level_properties_count", "").notes("job ").len(), 3);
            "a value" => |t| t.run("job_level_properties_value", "").noted("job foo", "job foo=bar");
            "they are not the step's" => |t| t.run("job_level_properties_scope", "").noted("step ", "step frozz=bozz");
        },
        class! { PropertySubstitutionTests:
            "an artifact's property" => |t| property(t, "", "myProperty1", "value1");
            "a property overrides an initial value" => |t| property(t, "", "myProperty2", "value2");
            "a job parameter" => |t| property(t, "mySubmittedProp=given", "mySubmittedProp", "given");
            "a property by its field's name" => |t| property(t, "", "myProperty4", "value4");
            "a property that the file does not give" => |t| t.run("job_properties2", "myProperty3=x").is("COMPLETED").noted("own myProperty3", "");
            "the inner scope wins" => |t| property(t, "", "batchletProp", "batchletPropValue");
            "a simple default" => |t| property(t, "", "defaultPropName1", "myfile1.txt");
            "two defaults" => |t| property(t, "", "defaultPropName2", "/myfile2.txt");
            "concatenation" => |t| property(t, "myFilename=testfile1", "myConcatProp", "testfile1.txt");
            "a system property" => |t| property(t, "myFilename=testfile2", "myJavaSystemProp", "/test/testfile2.txt");
        },
        class! { SplitFlowTransitionLoopTests:
            "a split in a flow of a split" => |t| {
                let ended = t.run("split_flow_transition_loop_splitflowsplit", "").is("COMPLETED");
                all_complete(&ended, 6);
                assert_eq!(ended.notes("did split1").last(), Some(&"did split1FlowStep2"))
            };
        },
        class! { SplitTransitioningTests:
            "to a step" => |t| assert_eq!(t.run("split_transition_to_step", "").is("COMPLETED").notes("did").get(4), Some(&"did step1"));
            "to a step out of scope" => |t| t.cannot_start("split_transition_to_step_out_of_scope");
            "to a decision" => |t| t.run("split_transition_to_decision", "").is("COMPLETED ThatsAllFolks");
        },
        class! { StartLimitTests:
            "used up by failures" => |t| start_limit(t, 1, "FAILED FAILED FAILED FAILED");
            "used up by a step that may start again" => |t| start_limit(t, 2, "FAILED FAILED STOPPED STOPPED FAILED FAILED FAILED");
            "not used up" => |t| start_limit(t, 3, "STOPPED FAILED COMPLETED");
        },
        class! { StepExecutionTests:
            "one step" => |t| all_complete(&t.run("job_batchlet_1step", ""), 1);
            "four steps" => |t| all_complete(&t.run("job_batchlet_4steps", ""), 4);
            "the step before a fail" => |t| all_complete(&t.run("job_batchlet_failElement", "").is("FAILED TEST_FAIL"), 1);
            "the step before a stop" => |t| all_complete(&t.run("job_batchlet_stopElement", "").is("STOPPED TEST_STOPPED"), 1);
            "persistent data" => |t| {
                let first = t.run("job_batchlet_persistedData", "force.failure=true").has("step1", "FAILED");
                let second = first.restart("force.failure=false").is("COMPLETED run 2 own");
                assert_eq!([&first, &second].map(|it| it.steps[0].persistent_data.as_u64()), [Some(1), Some(2)])
            };
            "the exit status" => |t| t.run("job_batchlet_step_listener", "").has("step1", "COMPLETED VERY GOOD INVOCATION");
            "steps in flows" => |t| all_complete(&t.run("job_flow_batchlet_4steps", ""), 4);
            "steps in a split" => |t| all_complete(&t.run("split_batchlet_4steps", ""), 4);
        },
        class! { StepLevelPropertiesTests:
            "their count" => |t| assert_eq!(t.run("step_level_properties_count", "").notes("step ").len(), 3);
            "a value" => |t| t.run("step_level_properties_value", "").noted("step foo", "step foo=bar");
            "they are not the job's" => |t| t.run("step_level_properties_scope", "").noted("job ", "job foo=bar");
        },
        class! { StopOrFailOnExitStatusWithRestartTests:
            "an operator's stop, then a restart" => |t| t
                .start("job_batchlet_longrunning", "run.indefinitely=true").reaches("holding", 1).stop().end().is("STOPPED").ran("step1")
                .restart("run.indefinitely=false").is("COMPLETED").ran("step1 step2");
            "an error, then a restart" => |t| t
                .run("job_batchlet_longrunning", "throw.exc.on.number.3=true").is("FAILED").ran("step1")
                .restart("throw.exc.on.number.3=false").is("COMPLETED").has("step1", "COMPLETED GOOD.STEP");
        },
    ]
}
