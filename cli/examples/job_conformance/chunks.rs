//! The classes on chunk steps, metrics and partitions. Items are numbered from 1.

use crate::job_kit::Ended;
use crate::{Class, Tck, class};

const THIRTY: &str = "app.arraysize=30";
const SLOW: &str = "app.arraysize=30,app.sleeptime=500";

fn thirty<'a>(t: &'a Tck<'_>, file: &str, more: &str) -> Ended<'a> {
    t.run(file, &format!("{THIRTY},{more}"))
}

/// The sizes of the lists that the writer has taken.
fn sizes(ended: &Ended<'_>) -> Vec<usize> {
    ended.notes("write [").iter().map(|list| list.split(',').count()).collect()
}

fn count(ended: &Ended<'_>, starts: &str) -> usize {
    ended.notes(starts).len()
}

/// Fails at the 13th item, and goes on from the last checkpoint before it.
fn restart(t: &Tck<'_>, file: &str, before: &[usize], after: &[usize]) {
    let points = |sizes: &[usize]| {
        let ends =
            sizes.iter().scan(0, |end, size| Some(std::mem::replace(end, *end + size) + size));
        format!("app.writepoints={}", ends.map(|it| it.to_string()).collect::<Vec<_>>().join(";"))
    };
    let first = thirty(t, file, &format!("readrecord.fail=13,{}", points(before))).is("FAILED");
    let second = first.restart(&format!("{THIRTY},{}", points(after))).is("COMPLETED");
    assert_eq!((sizes(&first), sizes(&second)), (before.to_vec(), after.to_vec()));
    let at = before.iter().sum::<usize>();
    second.noted("reader.open|writer.open", &format!("reader.open {at}; writer.open {at}"));
}

/// Ten seconds hold twenty items, or a few less on a busy machine.
fn is_cut_by_time(ended: &Ended<'_>) {
    assert!(matches!(sizes(ended)[..], [18..=20, 10..=12]), "{:?}", sizes(ended));
}

/// Runs the file with an error in each phase in turn.
fn each_phase(t: &Tck<'_>, file: &str, check: impl Fn(&Ended<'_>, &str)) {
    for phase in ["read", "process", "write"] {
        check(&thirty(t, file, &format!("{phase}record.fail=2;7")).is("COMPLETED"), phase);
    }
}

fn exceeds(t: &Tck<'_>, phase: &str) {
    let ended = thirty(t, "chunkSkipExceededTest", &format!("{phase}record.fail=2;8")).is("FAILED");
    assert_eq!([count(&ended, "on_skip"), count(&ended, &format!("on_skip_{phase}"))], [1, 1]);
}

fn retries(t: &Tck<'_>, phase: &str) {
    let ended =
        thirty(t, "job_retry_listener_test", &format!("{phase}record.fail=8;13;22")).is("FAILED");
    assert_eq!([count(&ended, "on_retry"), count(&ended, &format!("on_retry_{phase}"))], [1, 1]);
}

/// The calls around the partitions, a word for each.
#[track_caller]
fn coordinated(ended: &Ended<'_>, collections: usize, before: &str, after: &str) {
    let calls = ended.notes("begin|analyze_data|before_completion|rollback|after_completion");
    let calls: Vec<_> = calls.iter().filter_map(|it| it.split(' ').next()).collect();
    assert_eq!(
        calls.join(" "),
        format!("begin {before}{}{after} after_completion", "analyze_data ".repeat(collections))
    );
    assert_eq!(count(ended, "collect"), collections);
}

fn overrides(t: &Tck<'_>, old: u32, new: usize) {
    let first = t
        .run("job_partitioned_artifacts", &format!("numPartitionsProp={old},failThisPartition=0"))
        .is("FAILED");
    let second =
        first.restart(&format!("numPartitionsProp={new},partitionsOverride=true")).is("COMPLETED");
    coordinated(&second, new, "rollback ", "before_completion");
}

pub fn classes() -> Vec<Class> {
    vec![
        class! { ChunkTests:
            "no processor" => |t| assert_eq!(sizes(&thirty(t, "chunkNoProcessorDefined", "").is("COMPLETED")), [10; 3]);
            "null checkpoints" => |t| t.run("nullChkPtInfo", "").is("COMPLETED").noted("reader.open|writer.open", "reader.open -; writer.open -");
            "each ref is an instance of its own" => |t| {
                let calls = [("job", "before_job"), ("step", "before_step step1"), ("chunk", "before_chunk"), ("chunk", "after_chunk"), ("step", "after_step COMPLETED"), ("job", "after_job COMPLETED")];
                let calls = calls.map(|(sort, call)| format!("{sort}ListenerA{call}; {sort}ListenerB{call}"));
                t.run("uniqueInstanceTest", "").is("COMPLETED").noted("job|step|chunk", &calls.join("; "))
            };
            "a chunk listener hears of an error" => |t| assert_eq!(count(&thirty(t, "chunkListenerTest", "readrecord.fail=6,app.writepoints=10").is("FAILED"), "on_chunk_error"), 1);
            "a restart, by 7" => |t| restart(t, "chunkStopOnEndOn", &[7], &[7, 7, 7, 2]);
            "a restart, by 10" => |t| restart(t, "chunkrestartCheckpt10", &[10], &[10, 10]);
            "a restart, by 5" => |t| restart(t, "chunksize5commitinterval3", &[5, 5], &[5; 4]);
            "the default item-count" => |t| assert_eq!(sizes(&thirty(t, "chunksizeDEFAULTcommitIntervalDEFAULT", "").is("COMPLETED")), [10; 3]);
            "a restart, by an algorithm" => |t| restart(t, "chunkCustomCheckpoint", &[4, 5], &[4, 2, 5, 2, 5, 3]);
            "no time-limit" => |t| assert_eq!(sizes(&t.run("chunkTimeBasedDefaultCheckpoint", SLOW).is("COMPLETED")), [30]);
            "a time-limit of 0" => |t| assert_eq!(sizes(&t.run("chunkTimeLimit0", SLOW).is("COMPLETED")), [30]);
            "a time-limit of 10" => |t| is_cut_by_time(&t.run("chunkTimeBasedCheckpoint", SLOW).is("COMPLETED"));
            "a restart with a time-limit" => |t| is_cut_by_time(&t
                .run("chunkTimeBasedCheckpoint", &format!("{SLOW},readrecord.fail=13")).is("FAILED").noted("write ", "").restart(SLOW).is("COMPLETED"));
            "a restart with no time-limit" => |t| assert_eq!(sizes(&t
                .run("chunkTimeBasedDefaultCheckpoint", &format!("{SLOW},readrecord.fail=3")).is("FAILED").restart(SLOW).is("COMPLETED")), [30]);
            "skipped reads" => |t| assert_eq!(count(&thirty(t, "chunkSkipInitialTest", "readrecord.fail=2;4").is("COMPLETED"), "on_skip_read"), 2);
            "skipped items" => |t| thirty(t, "chunkSkipInitialTest", "processrecord.fail=7;13").is("COMPLETED").noted("on_skip", "on_skip_process 7; on_skip_process 13");
            "skipped writes" => |t| thirty(t, "chunkSkipInitialTest", "writerecord.fail=1;7").is("COMPLETED").noted("on_skip", "on_skip_write 1,2,3; on_skip_write 7,8,9");
            "error listeners hear of skips" => |t| each_phase(t, "chunkSkipOnErrorTest", |it, phase| assert_eq!(count(it, &format!("on_{phase}_error")), 2));
            "error listeners hear of retries" => |t| each_phase(t, "chunkRetryOnError", |it, phase| assert_eq!(count(it, &format!("on_{phase}_error")), 2));
            "the skip-limit, in reads" => |t| exceeds(t, "read");
            "the skip-limit, in processing" => |t| exceeds(t, "process");
            "the skip-limit, in writes" => |t| exceeds(t, "write");
            "an excluded subclass" => |t| assert_eq!(count(&thirty(t, "chunkSkipNoSkipChildExTest", "readrecord.fail=2;3;30").is("FAILED"), "on_skip_read"), 2);
            "retried reads" => |t| thirty(t, "chunkRetryInitialTest", "readrecord.fail=9;14;23").is("COMPLETED").counted("step1", [27, 27, 0, 1, 0, 0, 0, 0]);
            "item listeners" => |t| {
                let ended = thirty(t, "testListeners", "").is("COMPLETED");
                let calls = ["before_read", "after_read", "before_process", "after_process", "before_write", "after_write"];
                assert_eq!(calls.map(|it| count(&ended, it)), [31, 31, 30, 30, 6, 6])
            };
            "item listeners hear of fatal errors" => |t| for phase in ["read", "process", "write"] {
                let ended = t.run("testListenersOnError", &format!("{phase}.fail.immediate=true")).is("FAILED");
                assert_eq!([count(&ended, "on_"), count(&ended, &format!("on_{phase}_error"))], [1, 1]);
            };
            "persistent data outlasts a failed chunk" => |t| {
                let first = thirty(t, "chunkrestartCheckpt10", "readrecord.fail=13").is("FAILED");
                let second = first.restart(THIRTY).is("COMPLETED");
                assert_eq!([&first, &second].map(|it| it.steps[0].persistent_data.as_u64()), [Some(13), Some(30)])
            };
        },
        class! { MetricsTests:
            "as an artifact sees them" => |t| thirty(t, "testChunkMetrics", "").noted("metrics", "metrics 30 0 0 0");
            "read skips" => |t| thirty(t, "testMetricsSkipCount", "readrecord.fail=2;4;5;13").counted("step1", [26, 26, 0, 2, 0, 4, 0, 0]).noted("metrics", "metrics 26 4 0 0");
            "write skips" => |t| thirty(t, "testMetricsSkipWriteCount", "writerecord.fail=1;7;10").counted("step1", [30, 21, 0, 11, 0, 0, 0, 3]);
            "process skips" => |t| thirty(t, "testMetricsSkipCount", "processrecord.fail=7;13").counted("step1", [30, 28, 0, 2, 0, 0, 2, 0]).noted("metrics", "metrics 30 0 2 0");
            "reads" => |t| assert_eq!(t.run("testMetricCount", "").step("step1Metric").metrics.read, 9);
            "writes" => |t| assert_eq!(t.run("testMetricCount", "").step("step1Metric").metrics.write, 9);
            "filtered items" => |t| t.run("testMetricsFilterCount", "app.processFilterItem=3").counted("step1FM", [9, 8, 1, 1, 0, 0, 0, 0]);
            "commits" => |t| t.run("testMetricsCommitCount", "").counted("step1CCM", [9, 9, 0, 4, 0, 0, 0, 0]);
            "a step's times" => |t| {
                let (before, ended) = (rowcall::job::Timestamp::on_this_host(), t.run("testMetricsCommitCount", ""));
                let step = ended.step("step1CCM");
                assert!(before.0 - 1_000_000 < step.start.0 && Some(step.start) < step.end)
            };
            "an execution's times" => |t| {
                let (before, ended) = (rowcall::job::Timestamp::on_this_host(), t.run("testMetricsCommitCount", "").execution);
                assert!(ended.start.is_some_and(|start| before.0 - 1_000_000 < start.0) && ended.start < ended.end)
            };
        },
        class! { RetryListenerTests:
            "reads" => |t| retries(t, "read");
            "processing" => |t| retries(t, "process");
            "writes" => |t| retries(t, "write");
        },
        class! { ParallelExecutionTests:
            "a partitioned step" => |t| assert_eq!(count(&t.run("job_partitioned_1step", "").is("COMPLETED").ran("step1"), "did step1 @"), 10);
            "an analyzer's exit status" => |t| t.run("job_partitioned_1step_exitStatusTest", "").has("step1", "COMPLETED ANALYZED10");
            "stopping partitions" => |t| t
                .start("job_batchlet_longrunning_partitioned", "run.indefinitely=true").reaches("holding @3", 1).stop().end().is("STOPPED").has("step1", "STOPPED");
            "stopping and restarting partitions" => |t| assert_eq!(count(&t
                .start("job_batchlet_longrunning_partitioned", "run.indefinitely=true").reaches("holding @3", 1).stop().end().is("STOPPED")
                .restart("run.indefinitely=false").is("COMPLETED"), "did step1"), 4);
            "a split" => |t| t.run("job_split_batchlet_4steps", "").is("COMPLETED").noted_in_any_order("did", "did step1; did step2; did step3; did step4");
            "collector, analyzer and reducer" => |t| coordinated(&t.run("job_partitioned_artifacts", "numPartitionsProp=3").is("COMPLETED"), 3, "", "before_completion");
            "a rollback" => |t| coordinated(&t.run("job_partitioned_artifacts", "numPartitionsProp=3,failThisPartition=0").is("FAILED"), 3, "", "rollback");
            "partitions of chunks restart" => |t| {
                let first = thirty(t, "chunkrestartPartitionedCheckpt10", "readrecord.fail=24").is("FAILED");
                coordinated(&first, 8, "", "rollback");
                coordinated(&first.restart(THIRTY).is("COMPLETED"), 4, "", "before_completion")
            };
            "the old count stays" => |t| coordinated(&t
                .run("job_partitioned_artifacts", "numPartitionsProp=3,failThisPartition=0").is("FAILED")
                .restart("numPartitionsProp=7,failThisPartition=5,partitionsOverride=false").is("COMPLETED"), 1, "", "before_completion");
            "an override, with another count" => |t| overrides(t, 2, 4);
            "an override, with the same count" => |t| overrides(t, 3, 3);
        },
    ]
}
