//! The kind `command`: what a program is given, what it gives back, and how it is ended.

use std::os::unix::process::CommandExt;

use rowcall_testkit::{Project, Signal, assert_mentions, eventually, is_alive, wait_until};
use rowcall_testkit::{on_databases, on_every_database};

on_every_database!(
    parameters_go_in_and_outputs_come_out,
    a_failure_tells_the_status_and_the_last_line,
    a_running_commands_output_can_be_read,
);
on_databases!([sqlite]:
    secrets_are_not_inherited,
    long_values_arrive_in_the_file,
    what_cannot_start_or_answers_badly_fails_saying_why,
    a_low_limit_on_open_files_fails_no_task,
    a_background_child_holds_nothing_up,
    a_failed_command_leaves_nothing_running,
    a_timeout_ends_even_those_who_hide,
    a_killed_process_group_leaves_nothing_behind,
    a_second_signal_ends_what_the_first_lets_run,
);

/// Starts children that leave the group, clear their environment, do both, and ignore TERM.
const HIDERS: &str = r#"
    setsid sleep 300 & echo $! >> pids
    env -i sleep 300 & echo $! >> pids
    env -i setsid sleep 300 & echo $! >> pids
    (setsid sleep 300 & echo $! >> pids)
    (trap '' TERM; exec sleep 300) & echo $! >> pids
    trap 'echo told >> terms' TERM
    echo $$ >> pids
    wait; wait
"#;

/// Defines a task, and a map of that name whose one step, `a`, runs it.
fn define(p: &Project, name: &str, keys: &str) {
    p.tasks(&format!("[tasks.{name}]\nkind = 'command'\n{keys}"));
    p.map(name).step("a", name);
}

fn shell(p: &Project, name: &str, script: &str) {
    define(p, name, &format!("shell = '''{script}\n'''"));
}

fn pids(p: &Project, count: usize) -> Vec<String> {
    eventually(|| {
        let pids = p.sorted_lines("pids");
        if pids.len() == count { Ok(pids) } else { Err(format!("{count} processes: {pids:?}")) }
    })
}

fn parameters_go_in_and_outputs_come_out(p: &Project) {
    p.write(
        "show.sh",
        r#"printf '%s\n' "$1" "$ROWCALL_PARAM_Note" "$ROWCALL_EVENT_ID $ROWCALL_NODE $ROWCALL_ATTEMPT" \
             "${#ROWCALL_TASK_KEY} ${ROWCALL_EVENT_STATUS-none}" "$(cat "$ROWCALL_PARAMS")" > seen
           printf 'total=1.50\r\n\nnames=年;报\n' > "$ROWCALL_OUTPUT""#,
    );
    define(p, "show", "run = ['sh', 'show.sh', '<{Note}> {{Note}}']");
    p.serve();

    assert_eq!(p.run("e", "show", "Note=a b; $(touch x) '"), "COMPLETED");
    let seen = [
        "<a b; $(touch x) '> {Note}",
        "a b; $(touch x) '",
        "e a 1",
        "32 none",
        r#"{"Note":"a b; $(touch x) '"}"#,
    ];
    assert_eq!(p.read("seen").lines().collect::<Vec<_>>(), seen);
    assert!(!p.path("x").exists());
    assert_mentions(&p.event("e", "outputs"), &["\"1.50\"", "\"年;报\""]);
}

fn a_failure_tells_the_status_and_the_last_line(p: &Project) {
    let script = r"echo first; echo second >&2; yes 年报 | head -c 700000; printf 'no\0 \377disk\n\n' >&2; exit 3";
    shell(p, "fail", script);
    p.serve();

    assert_eq!(p.run("e", "fail", ""), "FAILED");
    let failure = "FAILED|exit status 3: no\u{fffd} \u{fffd}disk";
    assert_eq!(p.attempts("e", "status, message"), [failure]);
    let log = p.rowcall(&["logs", "e"]).ok();
    assert_mentions(&log, &["first\nsecond\n年报\n", "年报\nno\u{fffd} \u{fffd}disk"]);
    let mut intact = log.lines().filter(|line| !line.ends_with("disk"));
    assert!(intact.all(|line| !line.contains('\u{fffd}')), "no character is cut in two");
    assert!(log.len() < 140_000);
}

fn a_running_commands_output_can_be_read(p: &Project) {
    shell(p, "talk", "echo under way; flock --shared gates/talk.hold true");
    let hold = p.hold("talk");
    p.serve();

    p.submit("e", "talk", "");
    wait_until("the line", || p.rowcall(&["logs", "e"]).stdout.contains("under way"));
    hold.release();
    assert_eq!(p.ended("e"), "COMPLETED");
}

fn secrets_are_not_inherited(p: &Project) {
    p.settings("[sources]\nerp = 'mysql://report:${ERP_PASSWORD}@localhost/erp'");
    define(p, "env", "shell = 'env > seen'\nenv = { TOKEN = '<${GIVEN}>' }");
    p.controller();
    let secrets = ["ERP_PASSWORD", "PGPASSWORD", "ROWCALL_TOKEN", "ROWCALL_PARAM_old"];
    let mut server = p.command(&["taskserver"]);
    p.spawn(server.envs(secrets.map(|name| (name, "hunter2"))).env("GIVEN", "yes"));

    assert_eq!(p.run("e", "env", ""), "COMPLETED");
    assert_mentions(&p.read("seen"), &["TOKEN=<yes>\n", "PATH="]);
    assert!(!p.read("seen").contains("hunter2"));
}

fn long_values_arrive_in_the_file(p: &Project) {
    let script = r#"echo "${ROWCALL_PARAM_huge-absent} $ROWCALL_PARAM_short" > seen; cp "$ROWCALL_PARAMS" all"#;
    // Rowcall does not read a script's file, and so cannot refuse it for naming the variable.
    p.write("long.sh", script);
    shell(p, "long", ". ./long.sh");
    p.serve();

    let many: String = (0..40).map(|it| format!("p{it}={},", "x".repeat(90_000))).collect();
    let huge = "y".repeat(200_000);
    assert_eq!(p.run("e", "long", &format!("{many}huge={huge},short=1")), "COMPLETED");
    assert_eq!(p.read("seen"), "absent 1\n");
    assert!(p.read("all").contains(&huge));
    assert_eq!(p.read("all").matches('x').count(), 40 * 90_000);
}

fn what_cannot_start_or_answers_badly_fails_saying_why(p: &Project) {
    let cases = [
        ("absent", "run = ['./no-such-program']", "cannot start"),
        ("unnamed", "run = ['echo', '{dept}']", "'dept' is missing; did you mean 'depts'?"),
        ("climbing", "run = ['cat', 'in/{depts}']", "would lead out of 'in/'"),
        ("chatty", "shell = 'echo done > $ROWCALL_OUTPUT'", "'done' on line 1"),
        ("misnamed", "shell = 'echo a,b=1 > $ROWCALL_OUTPUT'", "'a,b' is no name"),
        ("shot", "shell = 'kill -9 $$'", "killed by SIGKILL"),
    ];
    cases.iter().for_each(|(name, keys, _)| define(p, name, keys));
    p.serve();

    for (name, _, message) in cases {
        assert_eq!(p.run(name, name, "depts=../rowcall.toml"), "FAILED");
        assert_mentions(&p.attempts(name, "message").concat(), &[message]);
    }
}

fn a_low_limit_on_open_files_fails_no_task(p: &Project) {
    p.map("m").step("a", "wait").splitby("n");
    shell(p, "wait", "echo $$ >> pids; exec flock --shared gates/all.hold true");
    let hold = p.hold("all");
    p.controller();
    let limited = "ulimit -S -n 64; exec \"$0\" taskserver --capacity 40";
    p.spawn(&mut p.program("sh", &["-c", limited, env!("CARGO_BIN_EXE_rowcall")]));

    p.submit("e", "m", "n=1..40");
    pids(p, 40);
    hold.release();
    assert_eq!(p.ended("e"), "COMPLETED");
}

fn a_background_child_holds_nothing_up(p: &Project) {
    shell(p, "daemon", "(flock --shared gates/child.hold true; echo late; touch survived) &");
    let hold = p.hold("child");
    let [_, server] = p.serve();

    assert_eq!(p.run("e", "daemon", ""), "COMPLETED");
    hold.release();
    wait_until("the child to go on", || p.path("survived").exists());
    server.terminate().ok();
}

fn a_failed_command_leaves_nothing_running(p: &Project) {
    shell(p, "fail", "sleep 300 & echo $! > pids; exit 1");
    p.serve();

    assert_eq!(p.run("e", "fail", ""), "FAILED");
    assert!(!is_alive(&p.read("pids")));
}

fn a_timeout_ends_even_those_who_hide(p: &Project) {
    p.settings("[taskserver]\ngrace = '1s'");
    p.tasks(&format!("[tasks.hide]\nkind = 'command'\nshell = '''{HIDERS}'''"));
    p.map("m").step("a", "hide").set("timeout = 3");
    p.serve();

    assert_eq!(p.run("e", "m", ""), "FAILED");
    assert_eq!(p.attempts("e", "status, message"), ["TIMEDOUT|it ran past its timeout of 3s"]);
    assert!(!pids(p, 6).iter().any(|pid| is_alive(pid)));
    assert_eq!(p.read("terms"), "told\n");
}

fn a_killed_process_group_leaves_nothing_behind(p: &Project) {
    p.settings("[taskserver]\ngrace = '1s'");
    shell(p, "hide", &format!("echo \"$ROWCALL_PARAMS\" > file\n{HIDERS}"));
    define(p, "bare", "run = ['env', '-i', 'sh', '-c', 'echo $$ >> pids; exec sleep 300']");
    p.controller();
    let server = p.spawn(p.command(&["taskserver"]).process_group(0));
    p.submit("hide", "hide", "");
    p.submit("bare", "bare", "");
    let pids = pids(p, 7);

    let kill = format!("kill -9 -{}", server.pid());
    p.spawn(&mut p.program("sh", &["-c", &kill])).wait().ok();
    wait_until("the tree to end", || !pids.iter().any(|pid| is_alive(pid)));
    wait_until("its files to go", || !p.path(p.read("file").trim()).exists());
}

fn a_second_signal_ends_what_the_first_lets_run(p: &Project) {
    shell(p, "slow", "trap 'exit 0' TERM; sleep 300 & echo $! > pids; wait");
    let [_, server] = p.serve();
    p.submit("e", "slow", "");
    let pid = pids(p, 1).concat();

    server.signal(Signal::SIGTERM);
    p.wait_for("SELECT state FROM bt_servers WHERE name = 'server'", "DRAINING");
    assert!(is_alive(&pid));
    server.terminate();
    assert!(!is_alive(&pid));
    assert_eq!(p.ended("e"), "FAILED", "exiting with 0 at TERM is no completion");
}
