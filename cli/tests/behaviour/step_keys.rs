//! `when`, `with`, `pool`, exit codes and the outputs of a skip, and what `check` and `graph` say.

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};

use crate::night_support::{apply, json, script, wait_for_status};

on_every_database!(
    only_the_servers_of_a_pool_claim_its_tasks,
    every_key_is_stored_exported_and_drawn
);
on_databases!([sqlite]:
    a_failure_step_runs_before_the_finally_nodes,
    a_failure_step_follows_an_ignored_failure,
    a_step_need_not_inherit_a_condition,
    with_wins_over_the_event_and_the_outputs,
    exit_codes_decide_success_and_retries,
    a_skip_gives_outputs,
    check_notes_what_may_be_a_mistake,
    faulty_keys_are_refused,
);

fn a_failure_step_runs_before_the_finally_nodes(p: &Project) {
    script(p, "TELL", r#"echo "$ROWCALL_PARAM_failed_step: $ROWCALL_PARAM_failed_cause" >> told"#);
    apply(
        p,
        "[maps.m]\nfinally = ['WORK']\n[maps.m.steps]\npost = { task = 'WORK' }\nslow = { task = 'WORK' }\n\
         next = { task = 'WORK', after = ['post'] }\n\
         undo = { task = 'WORK', after = ['post'], when = 'failure' }\n\
         tell = { task = 'TELL', after = ['undo'] }\n\
         other = { task = 'WORK', after = ['slow'], when = 'failure' }",
    );
    let holds = [p.hold("e/post"), p.hold("e/slow")];
    p.fail("e/post");
    p.serve();
    p.submit("e", "m", "");
    p.wait_for_starts(2);
    let [post, slow] = holds;
    post.release();
    p.wait_for_node("e", "post", "FAILED");
    slow.release();
    assert_eq!(p.ended("e"), "FAILED");
    assert_eq!(p.started(), ["e/finally/1", "e/post", "e/slow", "e/undo"]);
    p.assert_order("e/slow", "e/undo");
    p.assert_order("e/undo", "e/finally/1");
    assert_mentions(&p.read("told"), &["post: post failed: exit status 1", "was told to fail"]);

    p.mend("e/post");
    p.obey("e", "RESTART", "");
    assert_eq!(p.ended("e"), "COMPLETED");
    let skipped = p.rows("SELECT path FROM bt_nodesrunlog WHERE status = 'SKIPPED' ORDER BY path");
    assert_eq!(
        (skipped, p.read("told").lines().count()),
        (["other", "tell", "undo"].map(String::from).to_vec(), 1)
    );
    assert_mentions(&p.rowcall(&["status", "e"]).ok(), &["no parent has failed"]);
}

fn a_failure_step_follows_an_ignored_failure(p: &Project) {
    apply(
        p,
        "[maps.m.steps]\nfeed = { task = 'WORK', rerun = 'ignore' }\n\
         spare = { task = 'WORK', after = ['feed'], when = 'failure' }\n\
         post = { task = 'WORK', after = ['feed', 'spare'] }",
    );
    p.fail("bad/feed");
    p.serve();
    assert_eq!(["good", "bad"].map(|it| p.run(it, "m", "")), ["COMPLETED"; 2]);
    assert_eq!(p.starts(), ["good/feed", "good/post", "bad/feed", "bad/spare", "bad/post"]);
}

const MONTH_END: &str = "[maps.m.steps]\nclose = { task = 'WORK', runif = 'month_end=yes' }\n\
                         report = { task = 'WORK', after = ['close'] }\n\
                         send = { task = 'WORK', after = ['report'], when = 'success_or_skipped' }\n";

fn a_step_need_not_inherit_a_condition(p: &Project) {
    apply(p, MONTH_END);
    p.serve();
    assert_eq!(p.run("e", "m", "month_end=no"), "COMPLETED");
    assert_eq!(p.starts(), ["e/send"]);
    let inherited = "skipped with its parents, since close runs only if month_end=yes";
    assert_eq!(p.rowcall(&["graph", "m"]).ok().matches(inherited).count(), 1);
    let notes = p.rowcall(&["check", "maps.toml"]).stderr;
    assert_mentions(&notes, &["step 'report' of map 'm'", inherited]);
    assert!(!notes.contains("'send'"), "{notes}");
}

fn with_wins_over_the_event_and_the_outputs(p: &Project) {
    script(p, "GIVE", "echo file=output >> $ROWCALL_OUTPUT; echo total=7 >> $ROWCALL_OUTPUT");
    script(p, "SHOW", r#"echo "$ROWCALL_NODE $ROWCALL_PARAM_file" >> shown"#);
    apply(
        p,
        "[maps.feed.steps]\nload = { task = 'SHOW', params = { file = 'default' } }\n\
         [maps.m.steps]\ngive = { task = 'GIVE' }\n\
         host = { map = 'feed', after = ['give'], with = { file = 'host_{bizdate}.ebc' } }\n\
         each = { task = 'SHOW', after = ['give'], splitby = 'n', with = { file = 'in/{n}_{total}' } }\n\
         plain = { task = 'SHOW', after = ['give'] }",
    );
    p.serve();
    assert_eq!(p.run("e", "m", "bizdate=0129,file=event,n=a;b"), "COMPLETED");
    assert_eq!(
        p.sorted_lines("shown"),
        ["each in/a_7", "each in/b_7", "host/load host_0129.ebc", "plain output"]
    );
    let event = json(p, &["status", "e"]);
    let origin = |path: &str, name: &str| {
        let node =
            event["nodes"].as_array().and_then(|all| all.iter().find(|it| it["path"] == path));
        node.map(|it| it["params"][name]["from"].clone()).unwrap_or_default()
    };
    assert_eq!(origin("host/load", "file"), "the with of host");
    assert_eq!(origin("plain", "file"), "the output of give");
    assert_eq!(origin("plain", "bizdate"), "the event");
    for (params, cause) in [
        ("n=a", "with file: the parameter 'bizdate' is missing"),
        ("bizdate=1,n=a;../b", "would lead out of 'in/'"),
    ] {
        assert_eq!(p.run(params, "m", params), "FAILED");
        assert_mentions(&p.event(params, "message"), &[cause]);
    }
}

fn only_the_servers_of_a_pool_claim_its_tasks(p: &Project) {
    apply(
        p,
        "[maps.m.steps]\nany = { task = 'WORK' }\nown = { task = 'WORK', pool = 'gl', splitby = 'item' }",
    );
    assert_mentions(
        &p.rowcall(&["run", "m", "-p", "item=1"]).exits(1),
        &["in the pool 'gl'", "taskserver.pools"],
    );
    p.controller();
    p.taskserver("plain");
    // Many small parameters are stored apart from their task, which must keep its pool.
    let many: String = (0..400).map(|it| format!(",p{it}={}", "x".repeat(100))).collect();
    p.submit("e", "m", &format!("item=1..9{many}"));
    p.wait_for_node("e", "any", "COMPLETED");
    wait_for_status(p, "e", "no task server in the pool 'gl' serves the name 'WORK'");
    p.settings("taskserver.pools = ['gl', 'other']");
    p.taskserver("ledger");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.rows("SELECT DISTINCT server FROM bt_tasksrunlog WHERE path = 'own'"), ["ledger"]);
    assert_mentions(&p.rowcall(&["servers"]).ok(), &["also for the pools gl, other: NOOP, WORK"]);
}

fn exit_codes_decide_success_and_retries(p: &Project) {
    p.tasks("[tasks.EXIT]\nkind = 'command'\nshell = 'exit $ROWCALL_PARAM_code'\nok_exit = [0, 4]\nretry_exit = [75]");
    apply(p, "[maps.m.steps]\na = { task = 'EXIT', maxattempts = 3, retrydelay = 0 }");
    p.serve();
    for (code, status, attempts) in
        [("0", "COMPLETED", 1), ("4", "COMPLETED", 1), ("75", "FAILED", 3), ("8", "FAILED", 1)]
    {
        assert_eq!(p.run(code, "m", &format!("code={code}")), status);
        assert_eq!(p.attempts(code, "status").len(), attempts);
    }
    assert_eq!(
        ["0", "4"].map(|it| p.event(it, "outputs")),
        [r#"{"exit_code":"0"}"#, r#"{"exit_code":"4"}"#]
    );
    p.write("bad.toml", "[tasks.A]\nkind = 'command'\nshell = 'sort; post'\nok_exit = [0, 4]");
    assert_mentions(&p.rowcall(&["check", "bad.toml"]).exits(1), &["the rest would never run"]);
}

fn a_skip_gives_outputs(p: &Project) {
    script(
        p,
        "SUM",
        r#"[ "$ROWCALL_PARAM_n" != 2 ]; echo part=$ROWCALL_PARAM_n >> $ROWCALL_OUTPUT"#,
    );
    script(p, "SHOW", r#"echo "$ROWCALL_PARAM_amount $ROWCALL_PARAM_part" > shown"#);
    apply(
        p,
        "[maps.m.steps]\neach = { task = 'SUM', splitby = 'n', rerun = 'hold' }\n\
         total = { task = 'WORK', after = ['each'] }\nshow = { task = 'SHOW', after = ['total'] }",
    );
    p.fail("e/total");
    p.serve();
    p.submit("e", "m", "n=1..3");
    p.wait_for_node("e", "each", "HELD");
    assert_mentions(&p.rowcall(&["skip", "e", "each", "-o", "part=7"]).exits(1), &["each[2]"]);
    p.rowcall(&["skip", "e", "each[2]", "-o", "part=by hand"]).ok();
    assert_eq!(p.ended("e"), "FAILED");
    p.rowcall(&["skip", "e", "total", "-o", "amount=153"]).ok();
    p.obey("e", "RESTART", "");
    assert_eq!(
        (p.ended("e"), p.read("shown")),
        ("COMPLETED".to_owned(), "153 1;by hand;3\n".to_owned())
    );
}

fn every_key_is_stored_exported_and_drawn(p: &Project) {
    let keys = [
        r#"due = "06:00 Europe/Berlin""#,
        r#"unique_by = ["bizdate"]"#,
        r#"locks = ["ledger"]"#,
        r#"b = { task = "WORK", pool = "gl", after = ["a"], when = "failure", with = { file = "{bizdate}.csv" }, locks = ["x", "y-{file}"] }"#,
        "day_starts = \"06:00\"\nfrom = \"2026-01-01\"\nuntil = \"2026-12-31\"",
        "[locks]\nx = 2",
    ];
    let [due, unique_by, locks, step, dates, holders] = keys;
    apply(
        p,
        &format!(
            "[maps.m]\n{due}\n{unique_by}\n{locks}\n[maps.m.steps]\na = {{ task = 'WORK' }}\n{step}\n[schedules.s]\nmap = 'm'\ncron = '30 1 * * *'\n{dates}\n{holders}"
        ),
    );
    assert_mentions(&p.rowcall(&["export", "m"]).ok(), &keys);
    assert_eq!(
        p.text("SELECT run_when, with_params, locks FROM bt_treenodemaprela WHERE relaid = 'b'"),
        "failure|file={bizdate}.csv|x,y-{file}"
    );
    for format in ["tree", "dot"] {
        let parts = [
            "unique by bizdate",
            "locks ledger",
            "due 06:00 Europe/Berlin",
            "only if a parent has failed",
            "with file=",
            "locks x, y-",
            "in the pool gl",
        ];
        assert_mentions(&p.rowcall(&["graph", "m", "--format", format]).ok(), &parts);
    }
}

fn check_notes_what_may_be_a_mistake(p: &Project) {
    let file = "[maps.m.steps]\na = { task = 'WORK', once = true, params = { file = 'a_{bizdate}' } }\n\
                [schedules.s]\nmap = 'm'\ncron = '30 1 * * *'\ncalendar = 'bank'\n[calendars.bank]\n";
    apply(p, file);
    let parts = ["give the map unique_by", "{bizdate} stays text", "'s' fires before 06:00"];
    assert_mentions(&p.rowcall(&["check"]).stderr, &parts);
    let mended = file.replace("params", "with").replace("cron", "day_starts = '06:00'\ncron");
    apply(p, &format!("[maps.m]\nunique_by = ['bizdate']\n{mended}"));
    assert_eq!(p.rowcall(&["check"]).stderr, "");
}

fn faulty_keys_are_refused(p: &Project) {
    let step = |keys| {
        format!(
            "[maps.inner.steps]\na = {{ task = 'WORK' }}\n[maps.m.steps]\na = {{ task = 'WORK' }}\nb = {{ {keys} }}"
        )
    };
    let schedule = |keys| format!("[schedules.s]\nmap = 'm'\ncron = '@daily'\n{keys}");
    for (file, cause) in [
        (step("task = 'WORK', after = ['a'], when = 'failur'"), "did you mean 'failure'?"),
        (step("task = 'WORK', when = 'failure'"), "comes after no step"),
        (step("map = 'inner', after = ['a'], when = 'failure'"), "must be a task"),
        (step("task = 'WORK', pool = 'g l'"), "no name for a pool"),
        (step("task = 'WORK', locks = 'a;b'"), "separate locks with commas"),
        ("[locks]\nmainframe = 0".to_owned(), "holders is '0'"),
        (
            "[maps.m]\ndue = '6 Europe/Berlin'\nfinally = ['WORK']".to_owned(),
            "such as 06:00 Europe/Berlin",
        ),
        (schedule("day_starts = '6am'"), "day_starts is '6am'"),
        (schedule("from = 2027-02-01\nuntil = 2027-01-31"), "before from"),
    ] {
        p.write("bad.toml", file);
        assert_mentions(&p.rowcall(&["check", "bad.toml"]).exits(1), &["bad.toml:", cause]);
    }
}
