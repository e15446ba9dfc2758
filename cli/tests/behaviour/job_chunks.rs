//! JSL's chunk steps, skips and retries. A test's number is that of its rule in
//! docs/job-xml-rules.md.

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};

use crate::chunk_support::{ids, ids_in};
use crate::job_support::{Jobs, LISTENER};

on_every_database!(r42_a_retry_rolls_the_database_back, built_in_parts_skip_single_records);
on_databases!([sqlite]:
    r30_thirteen_items_by_five_are_written_in_the_specified_order,
    r31_a_chunk_ends_by_count_time_or_algorithm,
    r32_item_count_counts_reads,
    r33_a_chunk_that_is_all_filtered_is_still_written,
    r34_an_empty_last_chunk_commits_without_a_write,
    r35_a_chunk_past_its_timeout_is_rolled_back,
    r36_a_fatal_error_closes_the_parts_and_then_tells_the_listeners,
    r37_the_nearest_listed_class_decides,
    r38_error_listeners_come_first_and_a_failed_commit_is_a_failed_write,
    r39_one_limit_counts_all_phases_and_starts_anew_at_a_restart,
    r40_a_write_skip_drops_the_whole_list,
    r41_retry_wins_at_first_and_skip_during_a_retry,
    r43_items_are_read_again_one_at_a_time,
    r44_no_rollback_repeats_only_the_call,
    r45_metrics_count_what_has_committed,
    r55_a_stop_lets_a_chunk_write_what_it_has,
);

/// The step `a`, of probes with these properties, and a listener.
fn chunk(attributes: &str, [reader, processor, writer]: [&str; 3], tail: &str) -> String {
    let part = |(role, properties)| format!(r#"<{role} ref="probe">{{{{{properties}}}}}</{role}>"#);
    let parts =
        [("reader", reader), ("processor", processor), ("writer", writer)].map(part).concat();
    format!(r#"<step id="a">{LISTENER}<chunk {attributes}>{parts}{tail}</chunk></step>"#)
}

/// Lists that each include `Parent`.
fn classes(lists: &str) -> String {
    let list = |it| {
        format!(r#"<{it}-exception-classes><include class="Parent"/></{it}-exception-classes>"#)
    };
    lists.split(' ').map(list).collect()
}

fn r30_thirteen_items_by_five_are_written_in_the_specified_order(p: &Project) {
    let mut expected = vec!["before_step a; reader.open -; writer.open -".to_owned()];
    for items in [1..=5, 6..=10, 11..=13] {
        expected.push("before_chunk".to_owned());
        expected.extend(items.clone().map(|n| {
            format!("before_read; read {n}; after_read {n}; before_process {n}; process {n}; after_process {n}>{n}")
        }));
        expected
            .extend(items.contains(&13).then(|| "before_read; read end; after_read".to_owned()));
        let list = items.map(|n| n.to_string()).collect::<Vec<_>>().join(",");
        expected.push(format!("before_write {list}; write [{list}]; after_write {list}"));
        expected.push("after_chunk; reader.position; writer.position".to_owned());
    }
    expected.push("writer.close; reader.close; after_step COMPLETED".to_owned());
    let body = chunk(r#"item-count="5""#, ["count=13", "", ""], "");
    Jobs::new(p).run(&body, "").is("COMPLETED").noted("", &expected.join("; "));
}

fn r31_a_chunk_ends_by_count_time_or_algorithm(p: &Project) {
    let jobs = Jobs::new(p);
    jobs.run(&chunk("", ["count=11", "", ""], ""), "")
        .noted("write ", "write [1,2,3,4,5,6,7,8,9,10]; write [11]");
    jobs.run(&chunk(r#"time-limit="1""#, ["count=2|millis=1000", "", ""], ""), "")
        .noted("write ", "write [1]; write [2]");
    let algorithm = r#"<checkpoint-algorithm ref="probe">{{at=2}}</checkpoint-algorithm>"#;
    let custom =
        chunk(r#"checkpoint-policy="custom" item-count="1""#, ["count=3", "", ""], algorithm);
    let one = |write| {
        format!(
            "algorithm.timeout; algorithm.begin; before_chunk; algorithm.is_ready; algorithm.is_ready; \
             write {write}; writer.position; algorithm.end"
        )
    };
    jobs.run(&custom, "")
        .noted("algorithm|before_chunk|write |writer.pos", &[one("[1,2]"), one("[3]")].join("; "));
    let without = chunk(r#"checkpoint-policy="P(policy)""#, ["", "", ""], "");
    assert_mentions(
        &jobs.message(&jobs.run(&without, "policy=custom").is("FAILED")),
        &["needs a <checkpoint-algorithm>"],
    );
}

fn r32_item_count_counts_reads(p: &Project) {
    let body =
        chunk(r#"item-count="3""#, ["count=6|fail=4", "filter=2", ""], &classes("skippable"));
    Jobs::new(p).run(&body, "").noted("write ", "write [1,3]; write [5,6]");
}

fn r33_a_chunk_that_is_all_filtered_is_still_written(p: &Project) {
    let (jobs, body) =
        (Jobs::new(p), chunk(r#"item-count="2""#, ["count=3", "filter=1;2", ""], ""));
    jobs.run(&body, "").noted("write |after_process 1", "after_process 1>; write []; write [3]");
    let without = body.replace(r#"<processor ref="probe">{{filter=1;2}}</processor>"#, "");
    jobs.run(&without, "").noted("write |before_process", "write [1,2]; write [3]");
}

fn r34_an_empty_last_chunk_commits_without_a_write(p: &Project) {
    let jobs = Jobs::new(p);
    let ended = jobs
        .run(&chunk(r#"item-count="3""#, ["count=9", "", ""], ""), "")
        .counted("a", [9, 9, 0, 4, 0, 0, 0, 0]);
    assert_eq!(["write ", "after_chunk", "after_read"].map(|it| ended.notes(it).len()), [3, 4, 10]);
}

fn r35_a_chunk_past_its_timeout_is_rolled_back(p: &Project) {
    p.sql("CREATE TABLE t (n INT)");
    p.tasks("[writers.table]\nkind = 'table'\ntable = 't'");
    let slow = chunk("", ["count=1|millis=1100", "", ""], "")
        .replace(r#"<writer ref="probe">"#, r#"<writer ref="table">"#);
    let (jobs, body) =
        (Jobs::new(p), slow.replace(LISTENER, "{{P(prefix).transaction.global.timeout=1}}"));
    let both = ["prefix=jakarta", "prefix=javax"].map(|it| jobs.start(&body, it));
    for ended in both.map(|it| it.end().is("FAILED")) {
        assert_mentions(&jobs.message(&ended), &["past its transaction timeout of 1s"]);
    }
    assert_eq!(p.count("t"), 0);
    jobs.run(&body, "prefix=other").is("COMPLETED");
    assert_eq!(p.count("t"), 1);
}

fn r36_a_fatal_error_closes_the_parts_and_then_tells_the_listeners(p: &Project) {
    let jobs = Jobs::new(p);
    let ended = jobs
        .run(&chunk("", ["count=3", "", "fail=2"], ""), "")
        .is("FAILED")
        .counted("a", [0, 0, 0, 0, 1, 0, 0, 0]);
    ended.noted(
        "on_|writer.close|reader.close|after_step|after_chunk",
        "on_write_error 1,2,3; writer.close; reader.close; on_chunk_error Child; after_step FAILED (failed at 2)",
    );
}

fn r37_the_nearest_listed_class_decides(p: &Project) {
    let list = r#"<skippable-exception-classes><include class="P(a)"/><include class="P(b)"/><exclude class="P(not)"/></skippable-exception-classes>"#;
    let (jobs, body) =
        (Jobs::new(p), chunk("", ["count=1|fail=1|class=Grandchild;Child;Parent", "", ""], list));
    for (lists, expected) in [
        ("a=Parent", "COMPLETED"),
        ("a=Parent,not=Child", "FAILED"),
        ("a=Parent,not=Child,b=Grandchild", "COMPLETED"),
        ("a=Child,not=Child", "FAILED"),
        ("a=java.lang.Exception", "COMPLETED"),
        ("a=java.lang.Throwable,not=Other", "COMPLETED"),
        ("a=Other", "FAILED"),
    ] {
        jobs.run(&body, lists).is(expected);
    }
}

fn r38_error_listeners_come_first_and_a_failed_commit_is_a_failed_write(p: &Project) {
    p.sql("CREATE TABLE known (n INT PRIMARY KEY); CREATE TABLE t (n INT REFERENCES known DEFERRABLE INITIALLY DEFERRED)");
    p.tasks("[writers.table]\nkind = 'table'\ntable = 't'");
    let jobs = Jobs::new(p);
    jobs.run(&chunk("", ["count=3|fail=1", "fail=2", "fail=3"], &classes("skippable")), "").noted(
        "on_",
        "on_read_error Child; on_skip_read Child; on_process_error 2; on_skip_process 2; on_write_error 3; on_skip_write 3",
    );
    let list = classes("retryable").replace("Parent", "java.sql.SQLException");
    let refused = chunk(r#"retry-limit="1""#, ["count=1", "", ""], &list)
        .replace(r#"<writer ref="probe">"#, r#"<writer ref="table">"#);
    jobs.run(&refused, "")
        .is("FAILED")
        .noted("on_write|on_retry", "on_write_error 1; on_retry_write 1; on_write_error 1");
}

fn r39_one_limit_counts_all_phases_and_starts_anew_at_a_restart(p: &Project) {
    let jobs = Jobs::new(p);
    let failing = ["count=4|fail=1", "fail=2", "fail=3;4"];
    let body = chunk(r#"item-count="1" skip-limit="P(limit)""#, failing, &classes("skippable"));
    jobs.run(&body, "").is("COMPLETED").counted("a", [3, 0, 0, 5, 0, 1, 1, 2]);
    jobs.run(&body, "limit=0").is("FAILED").noted("on_skip", "");
    let first = jobs.run(&body, "limit=2").is("FAILED").counted("a", [1, 0, 0, 2, 1, 1, 1, 0]);
    assert_mentions(&jobs.message(&first), &["the limit of 2 skips is used up"]);
    first.restart("limit=2").is("COMPLETED").counted("a", [2, 0, 0, 3, 0, 0, 0, 2]);
    let body = chunk(r#"item-count="1" retry-limit="P(limit)""#, failing, &classes("retryable"));
    jobs.run(&body, "limit=4").is("COMPLETED");
    assert_eq!(jobs.run(&body, "limit=3").is("FAILED").notes("on_retry").len(), 3);
}

fn r40_a_write_skip_drops_the_whole_list(p: &Project) {
    let body =
        chunk(r#"item-count="3""#, ["count=6|fail=1", "fail=2", "fail=5"], &classes("skippable"));
    let jobs = Jobs::new(p);
    let ended = jobs
        .run(&body, "")
        .noted("write |on_skip_write|on_chunk", "write [3]; on_skip_write 4,5,6");
    let ended = ended.counted("a", [5, 1, 0, 3, 0, 1, 1, 1]);
    assert_eq!(p.rowcall(&["skipped", &ended.id.instance, "--records"]).ok().lines().count(), 5);
}

fn r41_retry_wins_at_first_and_skip_during_a_retry(p: &Project) {
    let body = chunk(
        r#"retry-limit="P(limit)""#,
        ["count=2", "fail=2;2", ""],
        &classes("skippable retryable"),
    );
    let jobs = Jobs::new(p);
    jobs.run(&body, "")
        .is("COMPLETED")
        .noted("on_retry|on_skip", "on_retry_process 2; on_skip_process 2");
    jobs.run(&body, "limit=0").is("COMPLETED").noted("on_retry|on_skip", "on_skip_process 2");
}

fn r42_a_retry_rolls_the_database_back(p: &Project) {
    p.sql("CREATE TABLE t (id INT CHECK (id <> 4))");
    p.tasks(
        "[writers.insert]\nkind = 'sql'\nsql = 'insert into t values (:n)'\nerror_class = 'Parent'",
    );
    let body = chunk(r#"item-count="3""#, ["count=7", "", ""], &classes("skippable retryable"));
    let jobs = Jobs::new(p);
    let ended = jobs
        .run(&body.replace(r#"<writer ref="probe">"#, r#"<writer ref="insert">"#), "")
        .is("COMPLETED");
    ended.counted("a", [7, 6, 0, 5, 1, 0, 0, 1]).noted(
        "on_|reader.open|reader.close",
        "reader.open -; on_write_error 4; on_retry_write 4; reader.close; \
         on_chunk_error java.sql.SQLIntegrityConstraintViolationException; reader.open 3; \
         on_write_error 4; on_skip_write 4; reader.close",
    );
    assert_eq!(ids_in(p, "t"), "1 2 3 5 6 7");
    jobs.run(&chunk(r#"item-count="1""#, ["count=2", "", "fail=2"], &classes("retryable")), "").noted(
        "on_chunk|reader.open|reader.close|writer.open|writer.close",
        "reader.open -; writer.open -; writer.close; reader.close; on_chunk_error Child; reader.open 1; \
         writer.open 1; writer.close; reader.close",
    );
}

fn r43_items_are_read_again_one_at_a_time(p: &Project) {
    let jobs = Jobs::new(p);
    let body = chunk(r#"item-count="4""#, ["count=12", "fail=7", ""], &classes("retryable"));
    jobs.run(&body, "").noted(
        "write ",
        "write [1,2,3,4]; write [5]; write [6]; write [7]; write [8,9,10,11]; write [12]",
    );
    // Both items of the retried chunk are skipped, and then the next chunk rolls back.
    let body = chunk(
        r#"item-count="2""#,
        ["count=4", "", "fail=1;1;2;3"],
        &classes("skippable retryable"),
    );
    jobs.run(&body, "").noted(
        "reader.open|write ",
        "reader.open -; reader.open -; reader.open 2; write [3]; write [4]",
    );
}

fn r44_no_rollback_repeats_only_the_call(p: &Project) {
    let (jobs, failing) = (Jobs::new(p), ["count=2|fail=1|stay=1", "fail=2", "fail=1"]);
    let ended = jobs
        .run(&chunk("", failing, &classes("retryable no-rollback")), "")
        .counted("a", [2, 2, 0, 1, 0, 0, 0, 0]);
    ended.noted(
        "read |process|before_write|write |reader.open",
        "reader.open -; read 1; read 1; process 1; read 2; process 2; process 2; read end; before_write 1,2; \
         before_write 1,2; write [1,2]",
    );
    jobs.run(&chunk("", failing, &classes("no-rollback")), "").is("FAILED");
}

fn r45_metrics_count_what_has_committed(p: &Project) {
    let jobs = Jobs::new(p);
    let body = chunk(r#"item-count="4""#, ["count=10|fail=P(read)", "filter=1;9", ""], "");
    let first = jobs.run(&body, "read=7").counted("a", [4, 3, 1, 1, 1, 0, 0, 0]);
    first.restart("").counted("a", [6, 5, 1, 2, 0, 0, 0, 0]);
    let divided =
        body.replace("</chunk>", r#"</chunk><partition><plan partitions="3"/></partition>"#);
    jobs.run(&divided, "").counted("a", [30, 24, 6, 9, 0, 0, 0, 0]);
}

fn r55_a_stop_lets_a_chunk_write_what_it_has(p: &Project) {
    let jobs = Jobs::new(p);
    let body = LISTENER.to_owned()
        + &chunk(r#"item-count="5""#, ["count=9|hold=P(hold)", "", ""], "")
            .replace("</chunk>", r#"</chunk><fail on="*"/>"#);
    let stopped = jobs
        .start(&body, "hold=7")
        .reaches("holding", 1)
        .stop()
        .end()
        .is("STOPPED")
        .has("a", "STOPPED");
    let stopped = stopped.noted(
        "write |after_step|after_job",
        "write [1,2,3,4,5]; write [6,7]; after_step STOPPED; after_job STOPPED",
    );
    stopped.restart("").noted("write ", "write [8,9]");

    let mut registry = rowcall::Registry::default();
    crate::job_kit::artifacts::batchlet(&mut registry, "patient", |it| {
        it.note("waiting");
        let id =
            rowcall::job::ExecutionId { instance: it.context.event_id().to_owned(), number: 1 };
        rowcall_testkit::wait_until("stop()", || {
            crate::job_kit::artifacts::trace(&id).contains(&"stop".to_owned())
        });
        it.note("stopped");
        rowcall_testkit::wait_until("the test", || std::path::Path::new(it.get("file")).exists());
        Ok(Some("interrupted".to_owned()))
    });
    let _second = crate::program::task_server(p, registry);
    let body = format!(
        r#"<step id="a"><batchlet ref="patient">{{{{file={}}}}}</batchlet></step>"#,
        p.path("go").display()
    );
    let stopping = jobs.start(&body, "").reaches("waiting", 1).stop().reaches("stopped", 1);
    assert_eq!(stopping.status().as_str(), "STOPPING");
    p.write("go", "");
    stopping.end().is("STOPPED").has("a", "STOPPED interrupted");
}

fn built_in_parts_skip_single_records(p: &Project) {
    p.sql("CREATE TABLE t (id INT PRIMARY KEY)");
    p.write("in.csv", ids(9).replace('3', "\"3\"x").replace('5', "five").replace('8', "7"));
    p.tasks(
        "[readers.in]\nkind = 'csv'\npath = '{input_file}'\n[writers.out]\nkind = 'table'\ntable = 't'\n\
         [[processors.tidy]]\nkind = 'filter'\nkeep = 'id != \"{without}\"'\n[[processors.tidy]]\nkind = 'pass'",
    );
    let body = r#"<step id="a"><chunk item-count="4" skip-limit="P(limit)"><reader ref="in">{{input.file=in.csv}}</reader>
        <processor ref="tidy">{{without=1}}</processor><writer ref="out"/>
        <skippable-exception-classes><include class="P(class)"/></skippable-exception-classes></chunk></step>"#;
    let jobs = Jobs::new(p);
    let first = jobs.run(body, "").is("FAILED");
    assert_mentions(&jobs.message(&first), &["in.csv, line 4", "include rowcall.BadRecord"]);
    let second = first.restart("class=java.lang.Exception,limit=2").is("FAILED");
    assert_eq!(ids_in(p, "t"), "2 4");
    second
        .restart("class=rowcall.BadRecord")
        .is("COMPLETED")
        .counted("a", [5, 3, 0, 2, 0, 0, 1, 1]);
    assert_eq!(ids_in(p, "t"), "2 4 6 7 9");
    // An error that is no record's is never skipped.
    let missing =
        jobs.run(&body.replace("in.csv", "none.csv"), "class=java.lang.Exception").is("FAILED");
    assert_mentions(&jobs.message(&missing), &["none.csv"]);
}
