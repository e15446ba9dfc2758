//! Job XML on the command line, and jobs that need no Rust.

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database, wait_until};

use crate::chunk_examples::install;
use crate::job_support::{faults, jsl};

on_every_database!(
    a_job_is_applied_whole_without_its_passwords,
    listeners_and_mappers_may_be_tasks
);
on_databases!([sqlite]:
    check_lists_every_fault_and_needs_no_database,
    the_skeleton_defines_what_a_job_needs,
    graph_draws_the_transitions,
    a_file_is_read_in_the_encoding_that_it_declares,
    rows_written_by_sql_are_judged_like_files,
    refresh_gives_a_failed_job_its_mended_document,
    a_restart_keeps_the_plan_of_a_task_that_lists_what_is_left,
    partitions_may_not_share_a_file,
    a_target_holds_across_a_stop_element,
    a_stop_during_after_step_repeats_no_work,
);

fn batchlet(head: &str, task: &str) -> String {
    format!(r#"<step {head}><batchlet ref="{task}"/></step>"#)
}

fn a_job_is_applied_whole_without_its_passwords(p: &Project) {
    let document = jsl("夜", "{{password=hunter2}}\n<step id='a'><batchlet ref='NOOP'/></step>");
    p.write("good.xml", &document);
    p.write("bad.xml", jsl("bad", "\n<step/>"));
    assert_mentions(&p.rowcall(&["apply", "good.xml", "bad.xml"]).exits(1), &["bad.xml:2: "]);
    p.write("twin.xml", &document);
    assert_mentions(
        &p.rowcall(&["apply", "good.xml", "twin.xml"]).exits(1),
        &["already defined at good.xml:1"],
    );
    assert_eq!(p.count("bt_nodemap"), 0);

    assert_mentions(&p.rowcall(&["apply", "good.xml"]).ok(), &["Applied 1 map: 夜"]);
    assert_mentions(
        &p.rowcall(&["check", "good.xml"]).exits(0),
        &["good.xml:1: 'password' is taken"],
    );
    let doubtful = jsl("j", "{{q=set password=null}}<step id='a'><batchlet ref='NOOP'/></step>");
    assert_mentions(&faults(p, &doubtful), &["'q' may hold a password"]);
    assert_eq!(p.rowcall(&["export", "夜"]).ok(), document.replace("hunter2", ""));
    p.sql("UPDATE bt_nodemap SET maxparallel = 1");
    assert_mentions(&p.rowcall(&["apply", "good.xml"]).ok(), &["Nothing to change"]);
    assert_eq!(p.text("SELECT type, maxparallel FROM bt_nodemap"), "2|1");
    assert_mentions(&p.rowcall(&["run", "夜"]).ok(), &["COMPLETED", "exit_status=COMPLETED"]);
}

fn check_lists_every_fault_and_needs_no_database(p: &Project) {
    p.settings_at("sqlite://absent.db", "");
    let body = "\n<step id='a' next='b'><batchlet ref='x'/></step>\n<step id='a' start-limit='x'><batchlet ref='x'/></step>";
    let expected = [
        "bad.xml:2: there is no element 'b'",
        "bad.xml:3: start-limit",
        "bad.xml:3: the id 'a'",
        "3 faults",
    ];
    assert_mentions(&faults(p, &jsl("j", body)), &expected);
    p.write(
        "odd.xml",
        jsl("j", "{{x=#{jobParameter['x']} }}<step id='a'><batchlet ref='Undefined'/></step>"),
    );
    assert_mentions(
        &p.rowcall(&["check", "odd.xml"]).exits(0),
        &["note: odd.xml:1: a #{ begins no expression", "No faults"],
    );
    assert!(!p.path("absent.db").exists());
}

fn the_skeleton_defines_what_a_job_needs(p: &Project) {
    install(p, "jsl-report");
    install(p, "echo");
    p.write("taskdefine.toml", "");
    assert_mentions(
        &p.rowcall(&["run", "overdue.xml"]).exits(1),
        &["nobody has the reader 'overdueInvoices'", "--skeleton"],
    );
    assert_eq!(p.count("bt_events"), 0);
    let list = p.rowcall(&["check", "--artifacts", "overdue.xml"]).ok();
    let lines: Vec<_> =
        list.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    let expected = [
        "batchlet sampleInvoices",
        "batchlet upload report",
        "decider anyRows",
        "reader overdueInvoices days",
        "writer reportFile report",
    ];
    assert_eq!(lines, expected);

    let skeleton = p.rowcall(&["check", "--skeleton", "overdue.xml", "echo.xml"]).ok();
    assert_mentions(
        &skeleton,
        &["[readers.\"example.PriceLines\"]\nkind = \"csv\"\npath = \"{FILENAME}\""],
    );
    p.write("taskdefine.toml", skeleton);
    p.rowcall(&["check", "taskdefine.toml"]).ok();
    assert_mentions(
        &p.rowcall(&["run", "overdue.xml"]).exits(1),
        &["prepare failed: cannot start", "FILL-IN"],
    );
    p.tasks("[readers.wrong]\nkind = 'csv'\nfile = 'x'");
    assert_mentions(
        &p.rowcall(&["check", "taskdefine.toml"]).exits(1),
        &["reader 'wrong': unknown key 'file'"],
    );
}

fn graph_draws_the_transitions(p: &Project) {
    install(p, "jsl-report");
    let tree = p.rowcall(&["graph", "overdue.xml"]).ok();
    assert_mentions(
        &tree,
        &["chunk overdueInvoices → reportFile", "then any", "end on EMPTY; on * to upload"],
    );
    let flows = format!("<split id='s'><flow id='f'>{}</flow></split>", batchlet("id='b'", "B"));
    p.write("j.xml", jsl("j", &(batchlet("id='a' next='s'", "A") + &flows)));
    p.rowcall(&["apply", "j.xml"]).ok();
    assert_mentions(
        &p.rowcall(&["graph", "j", "--format", "mermaid"]).ok(),
        &["subgraph n_1_0 [\"f, flow\"]", "n_0 --> n_1"],
    );
    assert_mentions(
        &p.rowcall(&["graph", "j", "--format", "dot"]).ok(),
        &["n_0 -> n_1 [lhead=cluster_n_1]"],
    );
}

fn a_file_is_read_in_the_encoding_that_it_declares(p: &Project) {
    let job = jsl("j", &batchlet("id='Prüfung'", "NOOP"));
    let job = &job[job.find("<job").expect("a root")..];
    let text = format!("<?xml version='1.0' encoding='ISO-8859-1'?>{job}");
    p.write("j.xml", text.chars().map(|it| it as u8).collect::<Vec<_>>());
    p.rowcall(&["run", "j.xml", "--event-id", "e"]).ok();
    assert_eq!(p.nodes("e", "path"), ["Prüfung"]);
    assert_eq!(p.rowcall(&["export", "j"]).ok(), text.replace("ISO-8859-1", "UTF-8"));
}

fn rows_written_by_sql_are_judged_like_files(p: &Project) {
    let insert = |id: &str, kind: u8, body: &str| {
        let document = p.quote(&jsl("j", body));
        p.sql(&format!("INSERT INTO bt_nodemap (nodemapid, type, params, document) VALUES ('{id}', {kind}, 'task=WORK', {document})"));
    };
    insert("good", 2, &batchlet("id='a'", "P(task)"));
    insert("faulty", 2, "\n\n<stpe/>");
    insert("mistyped", 3, &batchlet("id='a'", "NOOP"));
    p.sql("INSERT INTO bt_finynoderela VALUES ('good', 1, 'n'); INSERT INTO bt_nodes (nodeid, name) VALUES ('n', 'WORK')");
    p.map("outer").submap("a", "good");
    p.serve();
    assert_eq!(p.run("e", "good", ""), "COMPLETED");
    assert_eq!(p.attempts("e", "path, name"), ["a|WORK", "finally/1|WORK"]);
    for (map, cause) in [
        ("faulty", "line 3: <job> has no element 'stpe'"),
        ("mistyped", "of the type 2"),
        ("outer", "only as an event's own map"),
    ] {
        assert_eq!(p.run(map, map, ""), "REJECTED");
        assert_mentions(&p.event(map, "message"), &[cause]);
    }
}

fn refresh_gives_a_failed_job_its_mended_document(p: &Project) {
    p.fail("e/b");
    p.write(
        "j.xml",
        jsl("j", &(batchlet("id='a' next='b'", "WORK") + &batchlet("id='b'", "WORK"))),
    );
    p.rowcall(&["run", "j.xml", "--event-id", "e"]).exits(1);
    let mended = [
        batchlet("id='new' next='a'", "WORK"),
        batchlet("id='a' next='b'", "WORK"),
        batchlet("id='b'", "NOOP"),
    ];
    p.write("j.xml", jsl("j", &mended.concat()));
    p.rowcall(&["run", "j.xml", "--event-id", "e", "--refresh"]).ok();
    assert_eq!(p.starts(), ["e/a", "e/b", "e/new"]);
}

fn listeners_and_mappers_may_be_tasks(p: &Project) {
    p.sql("CREATE TABLE heard (what VARCHAR(100))");
    p.tasks(
        r#"[tasks.hear]
        kind = 'sql'
        sql = 'insert into heard values (:callback), (:exit_status)'
        [tasks.divide]
        kind = 'command'
        shell = 'printf "region=north;south\nyear=2026\n" >$ROWCALL_OUTPUT'
        [tasks.count]
        kind = 'command'
        shell = 'echo $ROWCALL_PARAM_the_place >>counted; [ $ROWCALL_PARAM_the_place != south-2026 ] || [ -e mended ]'"#,
    );
    let listeners = "<listeners><listener ref='hear'/></listeners>";
    let work = "<batchlet ref='count'>{{the.place=#{partitionPlan['region']}-#{partitionPlan['year']} }}</batchlet>".replace(" }}", "}}");
    p.write("j.xml", jsl("j", &format!("{listeners}<step id='a'>{listeners}{work}<partition><mapper ref='divide'/></partition></step>")));
    let heard = |what| p.count(&format!("heard WHERE what = '{what}'"));

    assert_mentions(
        &p.rowcall(&["run", "j.xml", "--event-id", "e"]).exits(1),
        &["a[1] failed: exit status 1"],
    );
    assert_eq!(
        ["before_job", "before_step", "after_step", "after_job", "FAILED"].map(heard),
        [1, 1, 1, 1, 2]
    );
    p.write("mended", "");
    p.rowcall(&["run", "j.xml", "--event-id", "e"]).ok();
    assert_eq!(["before_job", "after_job", "COMPLETED"].map(heard), [2, 2, 2]);
    assert_eq!(p.sorted_lines("counted"), ["north-2026", "south-2026", "south-2026"]);
}

fn a_restart_keeps_the_plan_of_a_task_that_lists_what_is_left(p: &Project) {
    p.sql("CREATE TABLE due (id INTEGER PRIMARY KEY, posted INTEGER CHECK (posted = 0 OR is_sound), is_sound INTEGER)");
    p.sql("INSERT INTO due VALUES (1, 0, 1), (2, 0, 0), (3, 0, 1)");
    p.tasks(
        "[tasks.list]\nkind = 'sql'\nsql = 'select id from due where posted = 0 order by id'\n\
         [tasks.post]\nkind = 'sql'\nsql = 'update due set posted = posted + 1 where id = :id'",
    );
    let work =
        "<batchlet ref='post'>{{id=#{partitionPlan['id']} }}</batchlet>".replace(" }}", "}}");
    p.write(
        "j.xml",
        jsl("j", &format!("<step id='a'>{work}<partition><mapper ref='list'/></partition></step>")),
    );
    p.rowcall(&["run", "j.xml", "--event-id", "e"]).exits(1);
    p.sql("UPDATE due SET is_sound = 1");
    p.rowcall(&["run", "j.xml", "--event-id", "e"]).ok();
    assert_eq!(p.rows("SELECT posted FROM due"), ["1", "1", "1"]);

    p.rowcall(&["run", "j.xml", "--event-id", "nothing-left"]).ok();
    assert_eq!(p.count("bt_tasksrunlog WHERE eventid = 'nothing-left' AND path LIKE 'a[%'"), 0);
}

fn partitions_may_not_share_a_file(p: &Project) {
    p.write("in.csv", "id\n1\n");
    p.tasks("[readers.in]\nkind = 'csv'\npath = 'in.csv'\n[writers.out]\nkind = 'csv'\npath = 'same.csv'");
    let chunk = "<chunk><reader ref='in'/><writer ref='out'/></chunk>";
    p.write(
        "j.xml",
        jsl(
            "j",
            &format!("<step id='a'>{chunk}<partition><plan partitions='2'/></partition></step>"),
        ),
    );
    for _execution in 1..=2 {
        let told = p.rowcall(&["run", "j.xml", "--event-id", "e"]).exits(1);
        assert_mentions(&told, &["writes same.csv too"]);
    }
}

fn a_target_holds_across_a_stop_element(p: &Project) {
    let pause = "<step id='a'><batchlet ref='NOOP'/><stop on='*' restart='b'/></step>";
    let body = batchlet("id='x' next='a'", "NOOP") + pause + &batchlet("id='b'", "NOOP");
    p.write("j.xml", jsl("j", &body));
    p.rowcall(&["apply", "j.xml"]).ok();
    p.serve();
    assert_eq!(p.run("e", "j", ""), "STOPPED");
    for (target, status) in [("", "COMPLETED"), ("x", "STOPPED"), ("", "COMPLETED")] {
        p.obey("e", "RESTART", target);
        assert_eq!(p.ended("e"), status);
    }
    assert_eq!(p.count("bt_tasksrunlog WHERE path = 'b'"), 2);

    p.obey("e", "RESTART", "b");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(
        ["x", "b"].map(|it| p.count(&format!("bt_tasksrunlog WHERE path = '{it}'"))),
        [2, 3]
    );
}

fn a_stop_during_after_step_repeats_no_work(p: &Project) {
    p.tasks(
        "[tasks.post]\nkind = 'command'\nshell = 'echo once >>posted'\n\
         [tasks.hear]\nkind = 'command'\n\
         shell = '[ $ROWCALL_PARAM_callback = before_step ] || [ -e heard ] || { touch heard; sleep 100; }'",
    );
    let step = "<step id='a' next='b'><listeners><listener ref='hear'/></listeners><batchlet ref='post'/></step>";
    p.write("j.xml", jsl("j", &(step.to_owned() + &batchlet("id='b'", "NOOP"))));
    p.rowcall(&["apply", "j.xml"]).ok();
    p.serve();
    p.submit("e", "j", "");
    wait_until("after_step", || p.path("heard").exists());
    p.obey("e", "STOP", "");
    assert_eq!(p.ended("e"), "STOPPED");
    p.obey("e", "RESTART", "");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.sorted_lines("posted"), ["once"]);
}
