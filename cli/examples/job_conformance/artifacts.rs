//! The artifacts that the job files name.

use rowcall::chunk::{Fault, Result};
use rowcall::job::{Listener, StepExecution};
use rowcall::{Context, Params, Registry};

use crate::job_kit::artifacts::{Probe, batchlet, probe};
use crate::job_kit::params;

pub const PARENT: &str = "com.ibm.jbatch.tck.artifacts.reusable.MyParentException";
const CHILD: &str = "com.ibm.jbatch.tck.artifacts.reusable.MyChildException";
const GOOD: &str = "VERY GOOD INVOCATION";

pub fn registry() -> Registry {
    let mut registry = Registry::default();
    batchlets(&mut registry);
    state_machines(&mut registry);
    deciders(&mut registry);
    parts(&mut registry);
    listeners(&mut registry);
    crate::transactions::register(&mut registry);
    crate::other_files::register(&mut registry);
    registry
}

/// A probe's properties: `fixed`, and those that the job file gives under other names.
pub fn adapted(given: &Params, fixed: &str, names: &[(&str, &str)]) -> Params {
    let mut own = params(&format!("class={PARENT},{fixed}"));
    for (ours, theirs) in names {
        given
            .get(theirs)
            .filter(|it| !it.is_empty())
            .inspect(|value| own.set(*ours, (*value).clone()));
    }
    own
}

fn note_step(it: &Probe) {
    it.note(format!("did {}", it.context.step().name()));
}

fn fail_if(fails: bool, exit_status: &str) -> Result<Option<String>> {
    if fails { Err(Fault::fatal("as asked")) } else { Ok(Some(exit_status.to_owned())) }
}

fn batchlets(registry: &mut Registry) {
    for name in [
        "myBatchletImpl",
        "com.ibm.jbatch.tck.artifacts.reusable.MyBatchletImpl",
        "transitionTrackerBatchlet",
        "flowTransitionToDecisionTestBatchlet",
        "flowTransitionWithinFlowTestBatchlet",
        "splitFlowTransitionLoopTestBatchlet",
        "splitTransitionToDecisionTestBatchlet",
        "splitTransitionToStepTestBatchlet",
        "myParallelSubJobsExitStatusBatchlet",
    ] {
        batchlet(registry, name, |it| {
            note_step(it);
            if it.context.split_value().is_some() {
                it.context.job().set_exit_status("of a partition");
            }
            Ok(Some(GOOD.to_owned()))
        });
    }
    for name in [
        "jobContextTestBatchlet",
        "stepContextTestBatchlet",
        "contextsGetIdJobContextTestBatchlet",
        "contextsGetIdStepContextTestBatchlet",
    ] {
        batchlet(registry, name, |it| {
            let (job, step) = (it.context.job(), it.context.step());
            it.note(format!("job {} {} {}", job.name(), job.instance_id(), job.execution()));
            it.note(format!("step {} {}", step.name(), step.id()));
            Ok(None)
        });
    }
    for name in [
        "jobLevelPropertiesCountBatchlet",
        "jobLevelPropertiesPropertyValueBatchlet",
        "jobLevelPropertiesShouldNotBeAvailableThroughStepContextBatchlet",
        "stepLevelPropertiesCountBatchlet",
        "stepLevelPropertiesPropertyValueBatchlet",
        "stepLevelPropertiesShouldNotBeAvailableThroughJobContextBatchlet",
        "myBatchletWithPropertiesImpl",
    ] {
        batchlet(registry, name, |it| {
            let (job, step) = (it.context.job(), it.context.step());
            for (scope, properties) in
                [("job", job.properties()), ("step", step.properties()), ("own", &it.properties)]
            {
                properties
                    .iter()
                    .for_each(|(name, value)| it.note(format!("{scope} {name}={value}")));
            }
            Ok(None)
        });
    }
    batchlet(registry, "myLongRunningBatchlet", |it| {
        note_step(it);
        if it.get("run.indefinitely") == "true" {
            it.hold();
        }
        fail_if(it.get("throw.exc.on.number.3") == "true", "GOOD.STEP")
    });
    for name in ["failRestartBatchlet", "jobAttributesTestBatchlet"] {
        batchlet(registry, name, |it| {
            if it.number("sleep.time") > 0 {
                it.hold();
            }
            fail_if(it.number("execution.number") == 1, GOOD)
        });
    }
    batchlet(registry, "batchletUsingStepContextImpl", |it| {
        let step = it.context.step();
        let runs = step.persistent::<u32>()?.unwrap_or(0) + 1;
        step.set_persistent(runs)?;
        step.set_transient("own")?;
        it.context.job().set_exit_status(format!(
            "run {runs} {}",
            step.transient::<String>()?.unwrap_or_default()
        ));
        fail_if(it.get("force.failure") == "true", GOOD)
    });
    batchlet(registry, "myPartitionedBatchletImpl", |it| {
        let (job, step) = (it.context.job(), it.context.step());
        note_step(it);
        job.set_exit_status("of a partition or a flow");
        let has_both = job
            .properties()
            .get("job.level.prop")
            .and(step.properties().get("step.level.prop"))
            .is_some();
        fail_if(
            !has_both || Some(it.get("fail.this.partition")) == it.context.split_value(),
            it.get("good.partition.status"),
        )
    });
    batchlet(registry, "deciderTestsBatchlet", |it| {
        note_step(it);
        it.context.job().set_transient(it.get("action"))?;
        Ok(Some(it.get("actualValue").to_owned()))
    });
    batchlet(registry, "multipleExitStatusBatchlet", |it| {
        let name = it.context.step().name().to_owned();
        Ok(Some(match () {
            () if [it.get("stop.job.after.this.step"), it.get("stop.job.after.this.step2")]
                .contains(&&*name) =>
            {
                it.get("step.complete.but.force.job.stopped.status").to_owned()
            }
            () if it.get("fail.job.after.this.step") == name => {
                it.get("step.complete.but.force.job.failed.status").to_owned()
            }
            () => format!("{name}_CONTINUE"),
        }))
    });
}

/// Adds an entry to the list in the job's transient data.
fn remember(context: &Context, entry: &str) -> Result<Vec<String>> {
    let mut list: Vec<String> = context.job().transient()?.unwrap_or_default();
    list.push(entry.to_owned());
    context.job().set_transient(&list)?;
    Ok(list)
}

/// Does what the script says for this run and step: complete, throw, or ask to stop or fail.
fn follow(it: &Probe, script: &[&str]) -> Result<Option<String>> {
    let run: usize = it.get("runNumber").trim_start_matches("runNumber.").parse()?;
    let number = it.context.step().name().trim_start_matches("step").to_owned();
    let entry =
        script[run - 1].split(',').find(|entry| entry[1..] == number).unwrap_or("unexpected");
    remember(&it.context, entry)?;
    fail_if(
        entry.starts_with('x'),
        match &entry[..1] {
            "s" => "JSL.STOP",
            "f" => "JSL.FAIL",
            _ => "DONE",
        },
    )
}

pub const START_LIMITS: [&[&str]; 3] = [
    &["c1,c2,x3", "c1,c2,x3", "c1,c2,x3", "c1,c2"],
    &["c1,c2,x3", "c1,c2,x3", "c1,c2,s3", "c1,c2,s4", "f4", "c1,c2,c4,f5", "c1,c2"],
    &["c1,c2,c3,c4,s5", "f5", "c1,c2,c4,c5"],
];

/// Makes the list that the steps have left the job's exit status.
struct Summary(Context);

impl Listener for Summary {
    fn after_job(&mut self) -> Result<()> {
        self.0.job().set_exit_status(
            self.0.job().transient::<Vec<String>>()?.unwrap_or_default().join(","),
        );
        Ok(())
    }
}

fn state_machines(registry: &mut Registry) {
    batchlet(registry, "variation1", |it| follow(it, START_LIMITS[0]));
    batchlet(registry, "variation2", |it| follow(it, START_LIMITS[1]));
    batchlet(registry, "variation3", |it| follow(it, START_LIMITS[2]));
    registry.listener("startLimitJobListener", |(), context| Ok(Summary(context)));
    batchlet(registry, "batchletRestartStateMachineImpl", |it| {
        Ok(Some(match (it.context.step().name(), it.number("execution.number")) {
            ("step1", run @ (1 | 2 | 5)) | ("step3", run @ (3 | 4)) => format!("STOP.{run}"),
            ("step1", 4) | ("step2", 3) | ("step3" | "step4", 6) => "GO".to_owned(),
            _ => "ILLEGAL.STATE".to_owned(),
        }))
    });
    batchlet(registry, "overrideOnAttributeValuesUponRestartBatchlet", |it| {
        Ok(Some(format!("ES.{}", it.context.step().name().to_uppercase())))
    });
}

fn last_exit_status(steps: &[StepExecution]) -> &str {
    steps.last().and_then(|step| step.exit_status.as_deref()).unwrap_or_default()
}

fn deciders(registry: &mut Registry) {
    registry.decider("deciderTestsDecider", |properties: Params, steps, context| {
        let action: String = context.job().transient()?.unwrap_or_default();
        let special =
            properties.get("SpecialExitStatus").filter(|_| last_exit_status(steps) == "special");
        Ok(format!("{}:{}", steps.len(), special.map_or(action, ToString::to_string)))
    });
    registry.decider("transitionDecider", |properties: Params, steps, context| {
        let (count, it) = (remember(&context, "decided")?.len(), Probe::new(properties, context));
        steps
            .iter()
            .for_each(|step| it.note(format!("got {} of {}", step.step_name, step.execution)));
        Ok(format!("{count}:{}", last_exit_status(steps)))
    });
    registry.decider("flowTransitionToDecisionTestDecider", |(), steps, _| {
        Ok(format!("DECIDER_EXIT_STATUS*{}", last_exit_status(steps)))
    });
    registry.decider("splitTransitionToDecisionTestDecider", |(), steps, _| {
        Ok(format!("DECIDER_EXIT_STATUS*{}", steps.len()))
    });
}

/// With a property of this name set to `true`, it fails at the first of `causes`.
fn failing_at_once(given: &Params, name: &str, fixed: &str, cause: &str) -> Params {
    let fails = given.get(name).is_some_and(|it| it == "true");
    adapted(given, &format!("{fixed},fail={}", if fails { cause } else { "" }), &[])
}

fn parts(registry: &mut Registry) {
    const ARRAY: [(&str, &str); 3] =
        [("count", "app.arraysize"), ("fail", "readrecord.fail"), ("millis", "app.sleeptime")];
    for name in ["doSomethingArrayItemReaderImpl", "doSomethingSimpleTimeArrayReader"] {
        probe(registry, name, |it| adapted(&it, "keep=yes", &ARRAY));
    }
    probe(registry, "skipReader", |it| adapted(&it, &format!("class.30={CHILD};{PARENT}"), &ARRAY));
    probe(registry, "doSomethingItemReaderImpl", |it| {
        failing_at_once(&it, "fail.immediate", "count=9", "1")
    });
    probe(registry, "listenerOnErrorReader", |it| {
        failing_at_once(&it, "read.fail.immediate", "count=9", "1")
    });
    probe(registry, "listenerOnErrorProcessor", |it| {
        failing_at_once(&it, "process.fail.immediate", "", "1")
    });
    probe(registry, "listenerOnErrorWriter", |it| {
        failing_at_once(&it, "write.fail.immediate", "", "1")
    });
    for name in ["nullChkPtInfoReader", "nullChkPtInfoWriter", "artifactInstanceTestReader"] {
        probe(registry, name, |it| adapted(&it, "count=1,forget=yes", &[]));
    }
    for name in
        ["doSomethingArrayItemProcessorImpl", "doSomethingItemProcessorImpl", "skipProcessor"]
    {
        probe(registry, name, |it| {
            adapted(&it, "", &[("fail", "processrecord.fail"), ("filter", "app.processFilterItem")])
        });
    }
    for name in [
        "doSomethingSimpleArrayWriter",
        "doSomethingSimpleTimeArrayWriter",
        "defaultValueArrayWriter",
        "doSomethingItemWriterImpl",
        "artifactInstanceTestWriter",
        "skipWriter",
    ] {
        probe(registry, name, |it| adapted(&it, "", &[("fail", "writerecord.fail")]));
    }
    probe(registry, "myCustomCheckpointAlgorithm", |it| adapted(&it, "", &[("at", "writepoints")]));
    probe(registry, "myPartitionMapper", |it| {
        let names = [
            ("count", "numPartitionsProp"),
            ("override", "partitionsOverride"),
            ("fail.this.partition", "failThisPartition"),
        ];
        adapted(&it, "good.partition.status=GOOD", &names)
    });
    for name in ["myPartitionCollector", "myPartitionAnalyzer", "myPartitionReducer"] {
        probe(registry, name, |it| it);
    }
    probe(registry, "parsingPartitionAnalyzer", |_| params("exit=ANALYZED "));
}

/// Notes the step's metrics as an artifact sees them.
struct MetricsListener(Probe);

impl Listener for MetricsListener {
    fn after_step(&mut self) -> Result<()> {
        let it = self.0.context.step().metrics();
        self.0.note(format!(
            "metrics {} {} {} {}",
            it.read, it.read_skip, it.process_skip, it.write_skip
        ));
        Ok(())
    }
}

fn listeners(registry: &mut Registry) {
    for (names, calls) in [
        (
            "myCustomCheckpointListener myTimeCheckpointListener chunkOnErrorCheckpointListener",
            "chunk",
        ),
        ("mySkipReadListener mySkipReaderExceedListener numbersSkipReadListener", "skip_read"),
        ("mySkipProcessListener numbersSkipProcessListener", "skip_process"),
        ("mySkipWriteListener numbersSkipWriteListener", "skip_write"),
        ("myRetryReadListener numbersRetryReadListener", "retry_read"),
        ("myRetryProcessListener numbersRetryProcessListener", "retry_process"),
        ("myRetryWriteListener numbersRetryWriteListener", "retry_write"),
        ("myItemReadListenerImpl", "e_read;r_read;read_error"),
        ("myItemProcessListenerImpl", "e_process;r_process;process_error"),
        ("myItemWriteListenerImpl", "e_write;r_write;write_error"),
        ("myUniversalListener deciderTestsJobListener", "job;step"),
        ("artifactInstanceTestJobListener", "job"),
        ("artifactInstanceTestStepListener", "step"),
        ("artifactInstanceTestChunkListener", "chunk"),
    ] {
        for name in names.split(' ') {
            registry.listener(name, move |given: Params, context| {
                let tags =
                    [("tag", "job.property"), ("tag", "step.property"), ("tag", "chunk.property")];
                Ok(Probe::new(adapted(&given, &format!("hears={calls}"), &tags), context))
            });
        }
    }
    probe(registry, "myChunkListener", |it| {
        failing_at_once(&it, "fail.immediate", "hears=chunk;after_step", "before_chunk")
    });
    registry.listener("metricsStepListener", |properties, context| {
        Ok(MetricsListener(Probe::new(properties, context)))
    });
}
