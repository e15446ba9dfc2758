//! The command line as a newcomer and an operator meet it.

#![allow(clippy::unwrap_used, reason = "these are tests, though a macro makes them so")]

use std::process::Stdio;

use rowcall_testkit::{Database, Project, Signal, assert_mentions, wait_until};
use rowcall_testkit::{on_databases, on_every_database};

use crate::chunk_support::workbook_cells;
use serde_json::{Value, json};

on_every_database!(
    the_example_runs_and_runs_again,
    a_missing_newer_or_foreign_schema_is_refused,
    racing_migrations_all_succeed,
    the_printed_sql_makes_the_schema,
    a_failure_shows_its_task_its_output_and_the_next_command,
    the_overview_puts_first_what_needs_a_person,
    logs_select_by_path_and_follow,
    ctrl_c_stops_the_event_and_run_goes_on_with_it,
    a_repeated_submit_inserts_nothing,
    a_command_applies_itself_when_no_controller_runs,
);
on_databases!([sqlite]:
    init_overwrites_nothing,
    bad_settings_and_definitions_name_their_line,
    an_unreachable_database_ends_every_command_without_its_password,
    a_missing_file_is_created_only_by_commands_that_write,
    usage_errors_exit_with_2,
    colours_need_a_terminal_and_obey_no_color,
    run_refuses_a_task_that_nobody_serves,
    run_goes_on_after_a_second_ctrl_c,
    run_leaves_the_event_on_sigterm,
    repeating_a_run_amends_only_what_changed,
    run_says_why_it_waits_and_what_to_type,
    a_terminal_gets_live_progress,
    users_text_cannot_steer_the_terminal,
    a_closed_pipe_ends_quietly,
    servers_lists_each_process,
);

fn json(p: &Project, args: &[&str]) -> Value {
    serde_json::from_str(&p.rowcall(&[args, &["--json"]].concat()).ok()).unwrap()
}

/// `a`, then `b`, then a finally node.
fn line(p: &Project) {
    let map = p.map("m");
    map.step("a", "WORK");
    map.step("b", "WORK").after("a");
    map.finally(1, "WORK");
}

const RUN: &[&str] = &["run", "m", "--event-id", "e"];

fn the_example_runs_and_runs_again(p: &Project) {
    p.rowcall(&["init", "demo"]).ok();
    for _ in 0..2 {
        let settings = ["--config", "demo/rowcall.toml", "--database", &p.url];
        let run = p.rowcall(&[&["run", "demo/annual-report.toml"], &settings[..]].concat());
        assert_mentions(&run.stderr, &["departments COMPLETED 3/3"]);
        assert_mentions(&run.ok(), &["COMPLETED", "demo/reports/2026"]);
    }
    let sum = |source: &str, part: &str| -> i64 {
        let rows = p.read(&format!("demo/sources/{source}.csv"));
        let rows = rows.lines().filter(|row| row.starts_with("2026") && row.contains(part));
        rows.map(|row| row.rsplit(',').next().unwrap().parse::<i64>().unwrap()).sum()
    };
    let profit = |part| sum("finance", part) - sum("erp", part);
    let cells = workbook_cells(&p.path("demo/reports/2026/head-office.xlsx"));
    let line = |part| {
        let figures = [sum("finance", part), sum("erp", part), profit(part), sum("crm", part)];
        figures.map(|figure| figure.to_string()).join(" ")
    };
    assert_mentions(&cells, &[&format!("002 {} ", line(",002,")), &format!("Total {}", line(""))]);
    let wages = format!("\ncost,wages,{}\n", sum("erp", ",003,wages,"));
    assert_mentions(
        &p.read("demo/reports/2026/department-003.csv"),
        &["figure,item,amount", &wages],
    );
    assert_eq!(p.read("demo/reports/runs.log").matches(" COMPLETED\n").count(), 2);
}

fn init_overwrites_nothing(p: &Project) {
    let own = p.read("taskdefine.toml");
    assert_mentions(&p.rowcall(&["init"]).ok(), &["kept  taskdefine.toml", "wrote annual-report"]);
    assert_eq!(p.read("taskdefine.toml"), own);
}

fn bad_settings_and_definitions_name_their_line(p: &Project) {
    p.settings("[taskserver]\ncapacty = 2");
    for command in ["check", "serve", "status"] {
        let told = ["rowcall.toml:3: unknown key 'capacty'; did you mean 'capacity'?"];
        assert_mentions(&p.rowcall(&[command]).exits(1), &told);
    }
    p.settings("");
    p.write("taskdefine.toml", "[tasks.A]\nkind = 'comand'\n[tasks.B]\nkind = 'sql'\nsqll = ''");
    for args in [&["check"][..], &["check", "taskdefine.toml"], &["taskserver"], &["run", "m"]] {
        let told = ["taskdefine.toml:2", "'command'?", "taskdefine.toml:5", "'sql'?"];
        assert_mentions(&p.rowcall(args).exits(1), &told);
    }
}

fn an_unreachable_database_ends_every_command_without_its_password(p: &Project) {
    p.choose_own_transport();
    // The port stays this test's own, and refuses connections since nothing listens on it.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    for scheme in ["postgres", "mysql"] {
        let url = format!("{scheme}://batch:hunter2@{address}/batch");
        for command in ["controller", "taskserver", "serve", "migrate", "status", "check"] {
            let mut command = p.command(&[command, "--database", &url]);
            let told = p.spawn(command.env("RUST_LOG", "trace")).wait().exits(1);
            assert_mentions(&told, &["cannot connect", &address]);
            assert!(!told.contains("hunter2"), "{told}");
        }
        for misplaced in [&["migrate", &url][..], &["status", &url], &[&url], &["apply", &url]] {
            let output = p.rowcall(misplaced);
            assert!(output.code != 0 && !format!("{output:?}").contains("hunter2"), "{output:?}");
        }
    }
}

fn a_missing_file_is_created_only_by_commands_that_write(p: &Project) {
    for args in [&["status"][..], &["controller"], &["submit", "m"], &["stop", "e"], &["check"]] {
        let told = p.rowcall(&[args, &["--database", "sqlite://new.db"]].concat()).exits(1);
        assert_mentions(&told, &["no database file", "rowcall migrate"]);
    }
    p.rowcall(&["run", "typo.toml", "--database", "sqlite://new.db"]).exits(1);
    assert!(!p.path("new.db").exists());
    p.write("m.toml", "[maps.m.steps]\na = { task = 'NOOP' }");
    p.rowcall(&["apply", "m.toml", "--database", "sqlite://new.db"]).ok();
    assert!(p.path("new.db").exists());
}

fn a_missing_newer_or_foreign_schema_is_refused(p: &Project) {
    p.choose_own_transport();
    let other = Database::new(p.kind);
    other.sql("CREATE TABLE orders (id INTEGER)");
    let refuse = |url: &str, commands: &[&[&str]], told: &str| {
        for args in commands {
            assert_mentions(
                &p.rowcall(&[args, &["--database", url][..]].concat()).exits(1),
                &[told],
            );
        }
    };
    let readers: &[&[&str]] = &[&["controller"], &["taskserver"], &["status"], &["submit", "m"]];
    refuse(&other.url, readers, "create them with `rowcall migrate`");

    other.sql("CREATE TABLE bt_events (mine INTEGER)");
    refuse(&other.url, &[readers, &[&["migrate"], &["serve"]]].concat(), "not Rowcall's");
    assert!(other.try_rows("SELECT * FROM bt_nodes").is_err());

    p.sql("INSERT INTO bt_migrations (version) VALUES (999)");
    refuse(&p.url, &[readers, &[&["migrate"], &["serve"]]].concat(), "version 999, newer");
}

fn racing_migrations_all_succeed(p: &Project) {
    let fresh = Database::new(p.kind);
    let racers: Vec<_> = (0..6).map(|_| p.start(&["migrate", "--database", &fresh.url])).collect();
    let told: Vec<_> = racers.iter().map(|racer| racer.wait().ok()).collect();
    assert_eq!(told.iter().filter(|it| it.starts_with("Created")).count(), 1, "{told:?}");
    assert_eq!(fresh.count("bt_migrations"), p.count("bt_migrations"));
}

fn the_printed_sql_makes_the_schema(p: &Project) {
    let fresh = Database::new(p.kind);
    fresh.sql(&p.rowcall(&["migrate", "--print", "--database", &fresh.url]).ok());
    p.write("m.toml", "[maps.m.steps]\na = { task = 'NOOP' }");
    p.rowcall(&["run", "m.toml", "--database", &fresh.url]).ok();
}

fn usage_errors_exit_with_2(p: &Project) {
    line(p);
    for (args, told) in [
        (&["run"][..], "MAP|FILE"),
        (&["statsu"], "'status'"),
        (&["run", "m", "-p", "a"], "NAME=VALUE"),
        (&["run", "m", "-p", "a=1,b=2"], "a -p of its own"),
        (&["submit", "m", "--event-id", " "], "no event id"),
        (&["submit", "m", "--runat", "2030-01-31 22:00"], "zone"),
        (&["purge"], "EVENTID"),
        (&["purge", "--older-than", "90"], "90d"),
    ] {
        assert_mentions(&p.rowcall(args).exits(2), &[told]);
    }
    assert_eq!(p.count("bt_events"), 0);
}

fn a_failure_shows_its_task_its_output_and_the_next_command(p: &Project) {
    p.tasks(
        "[tasks.LOAD]\nkind = 'command'\n\
         shell = 'seq 1 50; [ $ROWCALL_PARAM_n != 2 ] || [ -e mended ] || { echo no file; exit 3; }'",
    );
    p.map("m").step("load", "LOAD").splitby("n");
    let told = p.rowcall(&["run", "m", "-p", "n=1..3", "--event-id", "night 1"]).exits(1);
    let status = p.rowcall(&["status", "night 1"]).ok();
    for text in [&told, &status] {
        assert_mentions(text, &["FAILED", "load[2] (LOAD)", "exit status 3", "| 50\n  | no file"]);
        assert!(!text.contains("| 30\n"), "{text}");
    }
    let view = json(p, &["status", "night 1"]);
    assert_eq!(
        (&view["status"], &view["failures"][0]["target"]),
        (&json!("FAILED"), &json!("load[2]"))
    );

    p.write("mended", "");
    p.serve();
    let next = view["next"][0].as_str().unwrap();
    assert_mentions(&status, &[next]);
    p.spawn(&mut p.program("sh", &["-c", next])).wait().ok();
    assert_eq!(p.ended("night 1"), "COMPLETED");
    assert_mentions(&p.rowcall(&["status", "nihgt 1"]).exits(1), &["did you mean 'night 1'?"]);
}

fn the_overview_puts_first_what_needs_a_person(p: &Project) {
    p.map("m").step("a", "WORK");
    p.map("holds").step("a", "WORK").set("rerun = 3");
    p.map("unserved").step("a", "NOBODY");
    p.fail("failed/a");
    p.fail("held/a");
    let _hold = p.hold("running/a");
    p.serve();
    assert_eq!([p.run("done", "m", ""), p.run("failed", "m", "")], ["COMPLETED", "FAILED"]);
    for (event, map) in [("held", "holds"), ("stuck", "unserved"), ("running", "m")] {
        p.submit(event, map, "");
    }
    p.rowcall(&["submit", "m", "--event-id", "later", "--runat", "2037-01-01T08:00:00+08:00"]).ok();
    p.wait_for_node("held", "a", "HELD");
    p.wait_for_node("stuck", "a", "RUNNING");
    p.wait_for_start("running/a");

    let entries = json(p, &["status"]);
    let entry = |it: &Value| format!("{} {} {}", it["list"], it["eventid"], it["status"]);
    let mut listed: Vec<_> = entries.as_array().unwrap().iter().map(entry).collect();
    listed.sort();
    assert_eq!(
        listed.join(", ").replace('"', ""),
        "active later WAITING, active running RUNNING, attention failed FAILED, \
         attention held RUNNING, attention stuck RUNNING, latest done COMPLETED"
    );
    let told = ["Needs a person", "a is HELD", "'NOBODY'", "runat is 2037-01-01T00:00:00Z"];
    assert_mentions(&p.rowcall(&["status"]).ok(), &told);
    p.rowcall(&["submit", "m", "--runat", "2037-01-02T00:00:00Z"]).ok();
    assert_mentions(&p.rowcall(&["status", "--limit", "1"]).ok(), &["a is HELD", "and 1 more"]);
    assert_mentions(&p.rowcall(&["status", "held"]).ok(), &["retry held a", "skip held a"]);
}

fn logs_select_by_path_and_follow(p: &Project) {
    p.tasks(
        "[tasks.SAY]\nkind = 'command'\nshell = '''echo \"first $ROWCALL_PARAM_n\"\n\
         flock --shared gates/say.hold true; echo \"second $ROWCALL_PARAM_n\"'''\n\
         [tasks.BROKEN]\nkind = 'sql'\nsql = 'select * from nowhere'",
    );
    let map = p.map("m");
    map.step("a", "SAY").splitby("n");
    map.step("ab", "BROKEN").after("a");
    let hold = p.hold("say");
    p.submit("e", "m", "n=x;y");
    let follower = p.start(&["logs", "e", "a[x]", "-f"]);
    p.serve();
    wait_until("a first line", || follower.stdout().contains("first x"));
    hold.release();
    assert_eq!(follower.wait().ok(), "==> a[x], attempt 1 <==\nfirst x\nsecond x\n");

    let node = p.rowcall(&["logs", "e", "a"]).ok();
    assert!(
        node.contains("second x") && node.contains("second y") && !node.contains("ab"),
        "{node}"
    );
    assert_mentions(&p.rowcall(&["logs", "e"]).ok(), &["first y", "==> ab", "FAILED", "nowhere"]);
    assert_mentions(&p.rowcall(&["logs", "e", "abb"]).exits(1), &["no step 'abb'"]);
    assert_eq!(json(p, &["logs", "e", "a[y]"])["text"], "first y\nsecond y\n");
}

fn ctrl_c_stops_the_event_and_run_goes_on_with_it(p: &Project) {
    line(p);
    let hold = p.hold("e/b");
    let run = p.start(RUN);
    p.wait_for_start("e/b");
    run.signal(Signal::SIGINT);
    assert_mentions(&run.wait().exits(1), &["STOPPED", "restart e"]);
    assert_eq!(p.count("bt_servers"), 0);

    hold.release();
    p.rowcall(RUN).ok();
    assert_mentions(&p.rowcall(RUN).exits(0), &["does not run again"]);
    assert_eq!(p.starts(), ["e/a", "e/b", "e/finally/1", "e/b", "e/finally/1"]);
}

fn run_goes_on_after_a_second_ctrl_c(p: &Project) {
    line(p);
    let holds = (p.hold("e/b"), p.hold("e/finally/1"));
    let run = p.start(RUN);
    p.wait_for_start("e/b");
    run.signal(Signal::SIGINT);
    p.wait_for_start("e/finally/1");
    run.signal(Signal::SIGINT);
    run.wait().exits(1);

    drop(holds);
    p.rowcall(RUN).ok();
    assert_eq!(p.starts().iter().filter(|label| *label == "e/a").count(), 1);
}

fn run_leaves_the_event_on_sigterm(p: &Project) {
    line(p);
    let hold = p.hold("e/a");
    let run = p.start(RUN);
    p.wait_for_start("e/a");
    run.signal(Signal::SIGTERM);
    run.wait_for_log("Draining");
    hold.release();
    assert_mentions(&run.wait().exits(1), &["RUNNING", "run m --event-id e"]);
    assert_eq!(p.trace(), ["start e/a", "end e/a"]);

    p.rowcall(RUN).ok();
    assert_eq!(p.starts(), ["e/a", "e/b", "e/finally/1"]);
}

fn run_refuses_a_task_that_nobody_serves(p: &Project) {
    let map = p.map("night");
    map.step("a", "WORK");
    map.step("b", "WROK").after("a");
    assert_mentions(&p.rowcall(&["run", "night"]).exits(1), &["'WROK'", "did you mean 'WORK'?"]);
    assert_mentions(&p.rowcall(&["run", "nihgt"]).exits(1), &["no map", "did you mean 'night'?"]);
    assert_eq!(p.count("bt_events"), 0);
}

fn run_says_why_it_waits_and_what_to_type(p: &Project) {
    p.map("m").step("a", "WORK").set("rerun = 3");
    p.fail("e/a");
    let run = p.start(RUN);
    run.wait_for_log("retry e a");
    p.rowcall(&["suspend", "e"]).ok();
    run.wait_for_log("The event waits: it is suspended");
    p.mend("e/a");
    p.rowcall(&["retry", "e"]).ok();
    p.rowcall(&["resume", "e"]).ok();
    run.wait().ok();
}

fn a_terminal_gets_live_progress(p: &Project) {
    line(p);
    for (event, no_color) in [("e", ""), ("f", "1")] {
        let hold = p.hold(&format!("{event}/a"));
        let line = format!(
            "stty cols 80 rows 24; '{}' run m --event-id {event}",
            env!("CARGO_BIN_EXE_rowcall")
        );
        let mut terminal = p.program("script", &["-qec", &line, "/dev/null"]);
        terminal.env("TERM", "xterm").env_remove("NO_COLOR");
        if !no_color.is_empty() {
            terminal.env("NO_COLOR", no_color);
        }
        let run = p.spawn(&mut terminal);
        wait_until("a frame", || run.stdout().contains("waits for a"));
        hold.release();
        assert_eq!(run.wait().ok().contains("\x1b[32mCOMPLETED"), no_color.is_empty());
    }
}

fn repeating_a_run_amends_only_what_changed(p: &Project) {
    line(p);
    p.fail("e/a");
    for value in ["x=1", "x=1", "x=2", "x=1"] {
        p.rowcall(&[RUN, &["-p", value, "-p", "y=a,b"]].concat()).exits(1);
    }
    assert_eq!(p.rows("SELECT params FROM bt_commands ORDER BY id"), ["NULL", "x=2", "x=1"]);
    p.mend("e/a");
    p.rowcall(RUN).ok();
    assert_mentions(&p.rowcall(&[RUN, &["-p", "x=3"]].concat()).exits(1), &["other values for x"]);
}

fn a_repeated_submit_inserts_nothing(p: &Project) {
    line(p);
    let submit = |map, value| p.rowcall(&["submit", map, "--event-id", "e", "-p", value]);
    assert_eq!([submit("m", "x=1").ok(), submit("m", "x=1").ok()], ["e\n", "e\n"]);
    assert_mentions(&submit("m", "x=2").exits(1), &["other parameters"]);
    assert_mentions(&submit("other", "x=1").exits(1), &["the map 'm'"]);
    assert_eq!(p.rows("SELECT eventid, params FROM bt_events"), ["e|x=1"]);

    p.serve();
    let id = p.rowcall(&["submit", "m", "--wait"]).ok();
    assert_eq!(p.event(id.trim(), "status"), "COMPLETED");
    assert_mentions(&p.rowcall(&["submit", "typo", "--wait"]).exits(1), &["REJECTED"]);
}

fn a_command_applies_itself_when_no_controller_runs(p: &Project) {
    line(p);
    p.submit("bystander", "m", "");
    p.fail("e/b");
    p.rowcall(RUN).exits(1);
    assert_mentions(&p.rowcall(&["resume", "e"]).exits(1), &["refused", "FAILED"]);
    let preview = p.rowcall(&["restart", "e", "--dry-run"]).ok();
    assert!(preview.contains("  b ") && !preview.contains("  a "), "{preview}");
    p.rowcall(&["skip", "e", "b", "--reason", "done by hand"]).ok();
    assert_mentions(&p.rowcall(&["restart", "e", "--refresh"]).exits(0), &["run m --event-id e"]);
    p.rowcall(RUN).ok();

    let accepted = "bt_commands WHERE result = 'OK' AND issuer LIKE '_%@_%' ORDER BY id";
    let trail = p.rows(&format!("SELECT command, reason FROM {accepted}"));
    assert_eq!(trail, ["SKIP|done by hand", "REFRESH|NULL", "RESTART|NULL"]);
    assert_eq!(json(p, &["status", "bystander"])["status"], "WAITING");
}

fn users_text_cannot_steer_the_terminal(p: &Project) {
    let evil = "\x1b]0;owned\x07\x1b[2J\r\u{9b}";
    p.tasks("[tasks.ECHO]\nkind = 'command'\nshell = 'echo \"$ROWCALL_PARAM_x\"; exit 1'");
    p.map("m").step(&format!("a{evil}z"), "ECHO").set(&format!("alias = '{evil}'"));
    let id = format!("e{evil}z");
    for args in [
        &["run", "m", "--event-id", &id, "-p", &format!("x={evil}z")][..],
        &["status", &id],
        &["status"],
        &["status", evil],
        &["logs", &id],
        &["graph", "m"],
        &["restart", &id, "--dry-run"],
        &["abandon", &id, "--reason", evil],
        &["status", &id],
    ] {
        let output = p.rowcall(args);
        let printed = output.stdout + &output.stderr;
        assert!(printed.contains("\\u{") || printed.contains('z'), "{args:?}: {printed}");
        assert!(!printed.contains(|c: char| c.is_control() && c != '\n'), "{args:?}: {printed:?}");
    }
}

fn a_closed_pipe_ends_quietly(p: &Project) {
    line(p);
    p.fail("e/a");
    p.write("s.toml", "[schedules.s]\nmap = 'm'\ncron = '@yearly'");
    let succeeding = [
        "status e",
        "status",
        "status e --json",
        "logs e",
        "skipped e",
        "export m",
        "graph m",
        "check",
        "apply s.toml",
        "schedules",
        "backfill s --from 2020-01-01 --to 2020-01-01 --dry-run",
        "servers --json",
        "submit m",
        "restart e --dry-run",
        "abandon e",
        "purge e",
        "init demo",
        "migrate",
        "migrate --print",
        "completions bash",
        "man pages",
        "--help",
        "--version",
    ];
    for (line, code) in [("run m --event-id e", 1)].into_iter().chain(succeeding.map(|it| (it, 0)))
    {
        let args: Vec<_> = line.split(' ').collect();
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = p.command(&args).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(code), "{line}: {stderr}");
        assert!(!stderr.contains("pipe") && !stderr.contains("panic"), "{line}: {stderr}");
    }
}

fn colours_need_a_terminal_and_obey_no_color(p: &Project) {
    line(p);
    p.rowcall(RUN).ok();
    for args in ["--help", "status", "status e", "status nothing"] {
        let line = format!("'{}' {args}", env!("CARGO_BIN_EXE_rowcall"));
        let has_colour = |line: &str, no_color: Option<&str>| {
            let mut terminal = p.program("script", &["-qec", line, "/dev/null"]);
            terminal.env("TERM", "xterm").env_remove("NO_COLOR");
            terminal.envs(no_color.map(|value| ("NO_COLOR", value)));
            p.spawn(&mut terminal).wait().stdout.contains('\x1b')
        };
        assert!(has_colour(&line, None), "{args}");
        assert!(!has_colour(&line, Some("1")), "{args}");
        assert!(!has_colour(&format!("{line} 2>&1 | cat"), None), "{args}");
    }
}

fn servers_lists_each_process(p: &Project) {
    p.map("m").step("a", "WORK").set("weight = 2");
    let _hold = p.hold("e/a");
    p.start(&["serve", "--name", "north", "--capacity", "3"]);
    p.submit("e", "m", "");
    p.wait_for_start("e/a");
    assert_mentions(&p.rowcall(&["servers"]).ok(), &["north", "leader", "2/3", "NOOP, WORK"]);
    assert_eq!(json(p, &["servers"]).as_array().unwrap().len(), 2);
}
