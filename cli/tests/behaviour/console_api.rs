//! The REST API and the metrics, as programs use them.

#![allow(clippy::unwrap_used, reason = "these are tests, though a macro makes them so")]

use rowcall_testkit::{Console, Project, Proxy, assert_mentions, eventually, wait_until};
use rowcall_testkit::{on_databases, on_every_database};
use serde_json::{Value, json};

on_every_database!(
    a_repeated_submit_runs_once,
    commands_mend_a_failure_and_leave_a_trail,
    searches_filter_and_page,
    metrics_and_the_overview_tell_what_is_wrong,
    files_are_checked_and_applied_and_schedules_switched,
);
on_databases!([postgres, mariadb, mysql]: an_outage_shows_and_heals);
on_databases!([sqlite]:
    branches_and_the_critical_path_show,
    chunk_progress_and_skipped_records_show,
    looking_for_skipped_records_changes_no_source,
    a_command_needs_no_controller,
    job_xml_is_applied_and_drawn,
    an_unserved_event_shows_among_many,
    of_many_logs_the_latest_are_listed,
    open_pages_share_their_refreshes,
    each_role_serves_its_health_and_metrics,
);

/// This field of each item, as text.
fn column(items: &Value, field: &str) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    items.as_array().unwrap().iter().map(|item| text(&item[field])).collect()
}

fn found(console: &Console, path: &str, field: &str) -> Vec<String> {
    console.pages(path).flat_map(|page| column(&page["items"], field)).collect()
}

#[track_caller]
fn wait_for_metric(console: &Console, sample: &str, value: f64) {
    wait_until(&format!("{sample} to be {value}"), || console.metric(sample) == Some(value));
}

fn a_repeated_submit_runs_once(p: &Project) {
    p.map("nightly").step("a", "WORK").splitby("item");
    p.map("other").step("a", "NOOP");
    let console = p.listen(&["serve"]);
    let submit = |body: &str| console.post("/api/events", body);
    let event = r#"{"eventid": "年/1", "nodemapid": "nightly", "description": "月结",
                    "params": {"item": [1, 2], "amount": 12345678901234567890.10}}"#;
    let mut statuses = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| submit(event).status)).map(|it| it.join().unwrap())
    });
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 200, 200, 201]);
    assert_eq!(p.ended("年/1"), "COMPLETED");
    let as_text = r#"{"eventid": "年/1", "nodemapid": "nightly", "params": "item=1;2,amount=12345678901234567890.10"}"#;
    assert_eq!(submit(as_text).json(200), json!({ "eventid": "年/1", "created": false }));
    assert_eq!(p.started(), ["年/1/a:1", "年/1/a:2"]);
    let shown = console.read("/api/events/%E5%B9%B4%2F1");
    assert_eq!(
        [&shown["status"], &shown["description"], &shown["params"]["item"]],
        ["COMPLETED", "月结", "1;2"]
    );

    for (body, status, cause) in [
        (r#"{"eventid": "年/1", "nodemapid": "nightly"}"#, 409, "other parameters"),
        (r#"{"eventid": "年/1", "nodemapid": "other"}"#, 409, "the map 'nightly'"),
        (r#"{"nodemapid": "nightyl"}"#, 422, "did you mean 'nightly'?"),
        (r#"{"nodemapid": "other", "eventid": " "}"#, 400, "no event id"),
        (r#"{"nodemapid": "other", "params": "a=\"b"}"#, 400, "no closing quote"),
        (r#"{"nodemapid": "other", "params": 3}"#, 400, "or an object"),
        (r#"{"nodemapid": "other", "runat": "tomorrow"}"#, 400, "runat: write a time"),
        (r#"{"nodemapid": "other", "description": "\u0000"}"#, 400, "NUL"),
        (r#"{"nodemapid": "other", "evntid": "e"}"#, 400, "unknown field `evntid`"),
        ("nodemapid=other", 400, "JSON object"),
    ] {
        submit(body).refuses(status, cause);
    }
    assert_eq!(p.count("bt_events"), 1);

    let later = submit(r#"{"nodemapid": "other", "runat": "2036-01-01T08:00:00+08:00"}"#).json(201);
    let waiting = &console.read(&format!("/api/events/{}", later["eventid"].as_str().unwrap()));
    assert_eq!(
        [&waiting["status"], &waiting["waiting"]],
        ["WAITING", "its runat is 2036-01-01T00:00:00Z"]
    );
}

fn commands_mend_a_failure_and_leave_a_trail(p: &Project) {
    let map = p.map("m");
    map.step("load", "WORK").splitby("item").set("rerun = 3");
    map.step("post", "WORK").after("load");
    ["e/load:2", "e/load:3"].iter().for_each(|label| p.fail(label));
    let hold = p.hold("e/post");
    let console = p.listen(&["serve"]);
    let order = |body: Value| console.post("/api/events/e/commands", body);
    p.submit("e", "m", "item=1..3");
    p.wait_for_node("e", "load", "HELD");

    let event = console.read("/api/events/e");
    assert_eq!([&event["status"], &event["concern"]], ["RUNNING", "HELD"]);
    assert_eq!(column(&event["failures"], "target"), ["load[2]", "load[3]"]);
    assert_mentions(&column(&event["failures"], "output")[1], &["e/load:3 was told to fail"]);
    assert_eq!(column(&event["advice"], "command"), ["RETRY", "SKIP", "STOP"]);
    assert_eq!(event["takes"], json!(["SUSPEND", "STOP", "RETRY"]));
    assert_eq!(
        console.read("/api/events/e/logs?target=load%5B2%5D")["text"],
        "e/load:2 was told to fail\n"
    );
    assert_eq!(
        console.read("/api/events/e/logs?target=load%5B2%5D&from=9")["text"],
        "was told to fail\n"
    );
    assert_eq!(
        column(&console.read("/api/events/e/logs?target=load")["items"], "attempt"),
        ["1", "1"]
    );

    order(json!({ "command": "RESUME" })).refuses(409, "the event is RUNNING");
    order(json!({ "command": "RESTRAT" })).refuses(400, "use one of SUSPEND");
    console
        .post("/api/events/ee/commands", json!({ "command": "STOP" }))
        .refuses(404, "did you mean 'e'?");
    p.mend("e/load:2");
    for (command, target, status) in [
        ("SUSPEND", "", "SUSPENDED"),
        ("RESUME", "", "RUNNING"),
        ("RETRY", "load[2]", "RUNNING"),
        ("SKIP", "load[3]", "RUNNING"),
    ] {
        let body = json!({ "command": command, "target": target, "reason": "文件已到", "issuer": "night shift" });
        assert_eq!(order(body).json(200), json!({ "result": "OK", "status": status }));
    }
    p.wait_for_start("e/post:1..3");
    order(json!({ "command": "KILL", "target": "post" })).json(200);
    assert_eq!(p.ended("e"), "FAILED");

    map.step("report", "NOOP").after("post");
    let preview = |query: &str| {
        column(&console.read(&format!("/api/events/e/restart-preview?{query}")), "path")
    };
    assert_eq!(
        [preview(""), preview("refresh=true"), preview("target=load")],
        [&["post"][..], &["post", "report"], &["load", "post"]]
    );
    console.get("/api/events/e/restart-preview?target=lode").refuses(409, "did you mean 'load'?");
    order(json!({ "command": "RESTART", "refresh": true, "params": { "mended": "yes" } }))
        .json(200);
    order(json!({ "command": "STOP" })).json(200);
    assert_eq!(p.ended("e"), "STOPPED");
    hold.release();
    assert_eq!(order(json!({ "command": "ABANDON" })).json(200)["status"], "ABANDONED");

    let event = console.read("/api/events/e");
    assert_eq!(
        column(&event["commands"], "command").join(" "),
        "RESUME SUSPEND RESUME RETRY SKIP KILL REFRESH RESTART STOP ABANDON"
    );
    let retry = &event["commands"][3];
    assert_eq!(
        [&retry["issuer"], &retry["reason"], &retry["result"], &event["params"]["mended"]],
        ["night shift@127.0.0.1 (console)", "文件已到", "OK", "yes"]
    );
    assert!(retry["createtime"].as_str() > event["starttime"].as_str(), "{event}");
}

fn searches_filter_and_page(p: &Project) {
    p.map("usual").step("a", "NOOP");
    p.map("rare").step("a", "NOOP").splitby("n");
    let console = p.listen(&["serve", "--capacity", "200"]);
    assert_eq!(p.run("Split_1", "rare", "n=1..3000"), "COMPLETED");
    assert_eq!(p.run("splitX1", "rare", ""), "FAILED");
    let rows: Vec<_> = (1..=700).map(|n| format!("('e{n}', 'usual')")).collect();
    p.sql(&format!("INSERT INTO bt_events (eventid, nodemapid) VALUES {}", rows.join(",")));
    p.wait_for_completed(701);
    for later in ["w1", "w2", "w3"] {
        let event =
            json!({ "eventid": later, "nodemapid": "rare", "runat": "2036-01-01T00:00:00Z" });
        console.post("/api/events", event).json(201);
    }

    let ids = |query: &str| found(&console, &format!("/api/events?{query}"), "eventid");
    let newest_first =
        (1..=700).rev().map(|n| format!("e{n}")).chain(["splitX1".into(), "Split_1".into()]);
    assert_eq!(ids("limit=129"), newest_first.collect::<Vec<_>>());
    assert_eq!(ids("nodemapid=rare&limit=1"), ["splitX1", "Split_1"]);
    assert_eq!(
        [ids("q=SPLIT_"), ids("q=%25"), ids("status=FAILED")],
        [&["Split_1"][..], &[], &["splitX1"]]
    );
    assert_eq!(ids("q=rar&status=COMPLETED"), ["Split_1"]);
    let start = &console.read("/api/events/splitX1")["starttime"];
    let start = start.as_str().unwrap();
    assert_eq!(
        (ids(&format!("until={start}")), ids(&format!("from={start}&q=split"))),
        (vec!["Split_1".to_owned()], vec!["splitX1".to_owned()])
    );
    let remarks = || found(&console, "/api/events?status=WAITING", "remark");
    wait_until("three events to be filed", || remarks() == ["waits for its runat"; 3]);
    assert_eq!(
        [ids("status=WAITING&limit=2"), ids("status=WAITING&q=2")],
        [&["w1", "w2", "w3"][..], &["w2"]]
    );
    let first = console.read("/api/events?status=WAITING&limit=1");
    p.sql("DELETE FROM bt_events WHERE eventid = 'w1'");
    let cursor = first["next"].as_str().unwrap().bytes().map(|it| format!("%{it:02X}"));
    let second =
        console.read(&format!("/api/events?status=WAITING&cursor={}", cursor.collect::<String>()));
    assert_eq!(column(&second["items"], "eventid"), ["w2", "w3"]);
    for (query, cause) in [
        ("limit=501", "1 to 500"),
        ("status=done", "COMPLETED"),
        ("cursor=x", "no cursor"),
        ("stauts=x", "stauts"),
    ] {
        console.get(&format!("/api/events?{query}")).refuses(400, cause);
    }

    let tasks =
        |query: &str| found(&console, &format!("/api/events/Split_1/attempts?{query}"), "target");
    let (mut all, mut expected) =
        (tasks("limit=333"), (1..=3000).map(|n| format!("a[{n}]")).collect::<Vec<_>>());
    all.sort();
    expected.sort();
    assert_eq!(all, expected);
    assert_eq!([tasks("target=a%5B17%5D"), tasks("failed=true")], [&["a[17]"][..], &[]]);
}

fn metrics_and_the_overview_tell_what_is_wrong(p: &Project) {
    p.map("plain").step("a", "WORK");
    p.map("holding").step("a", "WORK").set("rerun = 3");
    p.map("nobodys").step("a", "UNKNOWN");
    p.map("urgent").set("deadline = 0.1").step("held", "WORK");
    ["failed/a", "held/a"].iter().for_each(|label| p.fail(label));
    let _holds = ["late/held", "busy/a"].map(|label| p.hold(label));
    let console = p.console();
    for (eventid, map) in [
        ("good", "plain"),
        ("failed", "plain"),
        ("held", "holding"),
        ("unserved", "nobodys"),
        ("late", "urgent"),
        ("busy", "plain"),
    ] {
        p.submit(eventid, map, "");
    }
    assert_eq!(console.metric("rowcall_has_leader"), Some(0.0));
    assert_eq!(console.metric(r#"rowcall_events_waiting{for="controller"}"#), Some(6.0));
    let oldest = || console.metric(r#"rowcall_oldest_wait_seconds{for="controller"}"#).unwrap();
    wait_until("a wait to show", || (0.05..600.0).contains(&oldest()));

    p.start(&["serve", "--name", "a\"b", "--no-console"]);
    for (sample, value) in [
        (r#"rowcall_leader{server="a\"b"}"#, 1.0),
        (r#"rowcall_events_ended_total{status="COMPLETED"}"#, 1.0),
        (r#"rowcall_events_ended_total{status="FAILED"}"#, 1.0),
        (r#"rowcall_attempts_total{status="FAILED"}"#, 2.0),
        (r#"rowcall_attempt_duration_seconds_bucket{le="+Inf"}"#, 3.0),
        ("rowcall_event_duration_seconds_count", 2.0),
        ("rowcall_events_running", 4.0),
        ("rowcall_events_troubled", 1.0),
        ("rowcall_events_held", 1.0),
        ("rowcall_events_late", 1.0),
        (r#"rowcall_tasks_ready{name="UNKNOWN"}"#, 1.0),
        (r#"rowcall_server_load{server="a\"b"}"#, 2.0),
        (r#"rowcall_events_waiting{for="controller"}"#, 0.0),
    ] {
        wait_for_metric(&console, sample, value);
    }
    let all = console.read("/api/overview");
    assert_eq!(column(&all["attention"], "eventid"), ["late", "held", "unserved", "failed"]);
    assert_eq!(column(&all["attention"], "concern"), ["LATE", "HELD", "UNSERVED", "null"]);
    assert_eq!(
        [column(&all["active"], "eventid"), column(&all["latest"], "eventid")],
        [["busy"], ["good"]]
    );
    let failed = column(&all["minutes"], "attempts_failed");
    assert_eq!(failed.iter().map(|it| it.parse::<u32>().unwrap()).sum::<u32>(), 2);
    assert_eq!(column(&all["servers"], "state"), ["LIVE"; 2]);
}

const FILE: &str = r#"
[maps.eod.steps]
load = { task = "NOOP", alias = "抽取" }
post = { task = "NOOP", after = ["load"] }

[schedules.close]
map = "eod"
cron = "0 22 * * *"
timezone = "Asia/Shanghai"
calendar = "bank"

[calendars.bank]
holidays = { 2035-01-01 = "元旦" }
"#;

fn files_are_checked_and_applied_and_schedules_switched(p: &Project) {
    let console = p.console();
    let send =
        |path: &str, text: &str| console.post(path, json!({ "name": "eod.toml", "text": text }));
    let faulty = FILE.replace(r#"["load"]"#, r#"["lode"]"#);
    assert_mentions(
        &send("/api/checks", &faulty).json(200)["faults"].to_string(),
        &["eod.toml:4", "'load'"],
    );
    send("/api/maps", &faulty).refuses(422, "eod.toml:4");
    p.write("days.csv", "2035-01-02\n");
    send("/api/maps", "[calendars.own]\nfile = 'days.csv'")
        .refuses(422, "only `rowcall apply` reads");
    let checked = &send("/api/checks", FILE).json(200)["maps"][0];
    let steps = &checked["graph"]["maps"][0]["steps"];
    assert_eq!(
        [&checked["change"], &steps[0]["alias"], &steps[1]["after"]],
        [&json!("new"), &json!("抽取"), &json!([0])]
    );
    assert_eq!(p.count("bt_nodemap"), 0);

    assert_eq!(
        [(); 2].map(|()| send("/api/maps", FILE).json(200)["changed"].clone()),
        [true, false]
    );
    assert_eq!(column(&console.read("/api/maps"), "nodemapid"), ["eod"]);
    assert_eq!(console.read("/api/maps/eod")["graph"], checked["graph"]);
    let exported = console.read("/api/maps/eod/file");
    assert_eq!(
        send("/api/checks", exported["text"].as_str().unwrap()).json(200)["maps"][0]["change"],
        "unchanged"
    );
    let edited = json!({ "text": exported["text"], "map": "eod", "version": exported["version"] });
    console.post("/api/maps", &edited).json(200);
    send("/api/maps", &FILE.replace("2035-01-01", "2035-05-01")).json(200);
    console.post("/api/maps", &edited).refuses(409, "have changed since");
    send("/api/maps", FILE).json(200);
    console.get("/api/maps/eob").refuses(404, "did you mean 'eod'?");

    let days = console.read("/api/calendar?month=2035-01&scheduleid=close");
    assert_eq!(
        [&days[0]["description"], &days[0]["working"], &days[0]["firings"]],
        [&json!("元旦"), &json!(false), &json!([])]
    );
    assert_eq!(column(&days[1]["firings"], "time"), ["2035-01-02T14:00:00.000000Z"]);
    assert_eq!(
        console.post("/api/schedules/close/switch", json!({ "enabled": false })).json(200)["state"],
        "DISABLED"
    );
    assert_eq!(p.text("SELECT enabled FROM bt_schedules"), "0");
    assert_eq!(column(&console.read("/api/calendar?month=2035-01"), "firings"), ["[]"; 31]);
    console
        .post("/api/schedules/clos/switch", json!({ "enabled": true }))
        .refuses(404, "did you mean 'close'?");
}

const JOB: &str = r#"<job id="j" xmlns="https://jakarta.ee/xml/ns/jakartaee" version="2.0">
  <properties><property name="password" value="hunter2"/></properties>
  <step id="first"><batchlet ref="NOOP"/><next on="COMPLETED" to="both"/></step>
  <split id="both" next="last">
    <flow id="f"><step id="a" next="b"><batchlet ref="NOOP"/></step><step id="b"><batchlet ref="NOOP"/></step></flow>
    <flow id="g"><step id="slow"><batchlet ref="WORK"/></step></flow>
  </split>
  <step id="last"><batchlet ref="NOOP"/><partition><plan partitions="2"/></partition></step>
</job>"#;

fn job_xml_is_applied_and_drawn(p: &Project) {
    let console = p.listen(&["serve"]);
    let send = |path: &str, text: &str| console.post(path, json!({ "text": text }));
    send("/api/maps", &JOB.replace(r#"next="b""#, r#"next="c""#)).refuses(422, "job.xml:5");
    send("/api/maps", JOB).json(200);
    let edited = send("/api/checks", &JOB.replace("WORK", "NOOP")).json(200);
    assert_eq!(
        [&edited["maps"][0]["change"], &console.read("/api/maps")[0]["kind"]],
        ["changed", "JSL"]
    );
    let file = console.get("/api/maps/j/file").body;
    assert!(file.contains("<split") && !file.contains("hunter2"), "{file}");

    let steps = &console.read("/api/maps/j")["graph"]["maps"][0]["steps"];
    assert_eq!(column(steps, "key"), ["first", "a", "b", "slow", "last:begin", "last", "last:end"]);
    assert_eq!(column(steps, "after"), ["[]", "[0]", "[1]", "[0]", "[2,3]", "[4]", "[5]"]);
    assert_eq!(steps[0]["traits"], json!(["on COMPLETED to both"]));
    let hold = p.hold("e/slow");
    p.submit("e", "j", "");
    p.wait_for_node("e", "b", "COMPLETED");
    hold.release();
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(
        column(&console.read("/api/events/e")["nodes"], "critical")[..6],
        ["true", "false", "false", "true", "true", "true"]
    );
}

fn an_outage_shows_and_heals(p: &Project) {
    let proxy = Proxy::before(p);
    p.settings_at(&proxy.url, "");
    p.map("m");
    let console = p.console();
    let health = || console.send("GET", "/healthz", &[], "").status;
    assert_eq!((health(), console.get("/api/overview").status), (200, 200));
    proxy.cut();
    console.read("/api/overview");

    proxy.refuse();
    for path in ["/api/overview", "/api/events", "/metrics"] {
        console.get(path).refuses(503, "the database is unavailable");
    }
    console
        .post("/api/events", json!({ "nodemapid": "m" }))
        .refuses(503, "the database is unavailable");
    wait_until("ill health", || health() == 503);
    proxy.heal();
    console.post("/api/events", json!({ "nodemapid": "m" })).json(201);
    assert_eq!(console.read("/api/overview")["waiting"], 1);
    wait_until("good health", || health() == 200);
}

fn branches_and_the_critical_path_show(p: &Project) {
    p.map("branch").step("inner", "NOOP");
    let map = p.map("m");
    map.step("first", "NOOP");
    map.step("slow", "WORK").after("first");
    map.submap("each", "branch").after("first").splitby("n");
    map.step("join", "NOOP").after("slow,each");
    map.finally(1, "NOOP");
    let hold = p.hold("e/slow");
    let console = p.listen(&["serve"]);
    p.submit("e", "m", "n=1..30");
    p.wait_for_node("e", "each", "COMPLETED");
    hold.release();
    assert_eq!(p.ended("e"), "COMPLETED");

    let nodes = &console.read("/api/events/e?branch=each%5B27%5D")["nodes"];
    assert_eq!(
        column(nodes, "path"),
        ["first", "each", "each[27]/inner", "slow", "join", "finally/1"]
    );
    assert_eq!(column(nodes, "critical"), ["true", "false", "false", "true", "true", "true"]);
    assert_eq!(nodes[1]["first_targets"].as_array().unwrap().len(), 20);
    let steps = &console.read("/api/events/e/graph")["maps"][0]["steps"];
    assert_eq!(column(steps, "key"), ["each", "first", "join", "slow", "finally/1"]);
    assert_eq!(steps[4]["after"], json!([2]));
}

fn chunk_progress_and_skipped_records_show(p: &Project) {
    let bad: String = (1..=30).map(|n| format!("bad{n},1,2\n")).collect();
    p.write("in.csv", format!("a,b\n{bad}{}", "1,2\n".repeat(5)));
    p.write(
        "pass.sh",
        "while read -r line; do flock --shared gates/chunk.hold true; echo \"$line\"; done",
    );
    p.tasks(
        "[tasks.COPY]\nkind = 'chunk'\nskip_limit = 30\nreader = { kind = 'csv', path = 'in.csv' }\n\
         processors = [{ kind = 'program', run = ['sh', 'pass.sh'] }]\nwriter = { kind = 'jsonl', path = 'out' }",
    );
    p.map("m").step("copy", "COPY");
    let hold = p.hold("chunk");
    let console = p.listen(&["serve"]);
    p.submit("e", "m", "");
    let progress = eventually(|| {
        let event = console.read("/api/events/e");
        event["progress"].get(0).cloned().ok_or(format!("progress in {event}"))
    });
    assert_eq!([&progress["target"], &progress["counts"]["written"]], [&json!("copy"), &json!(0)]);
    hold.release();
    assert_eq!(p.ended("e"), "COMPLETED");
    let records = found(&console, "/api/events/e/skipped?", "record");
    assert_eq!(records, bad.lines().collect::<Vec<_>>());
}

fn an_unserved_event_shows_among_many(p: &Project) {
    p.map("usual").step("a", "WORK");
    p.map("nobodys").step("a", "UNKNOWN");
    let _hold = p.hold("0/a");
    for number in 0..30 {
        p.submit(&number.to_string(), if number == 15 { "nobodys" } else { "usual" }, "");
    }
    let console = p.listen(&["serve", "--capacity", "1"]);
    p.wait_for_start("0/a");
    p.wait_for("SELECT COUNT(*) FROM bt_eventsrunlog", "30");
    wait_until("the unserved event", || {
        column(&console.read("/api/overview")["attention"], "eventid") == ["15"]
    });
}

fn open_pages_share_their_refreshes(p: &Project) {
    let console = p.console();
    let refresh = || {
        console
            .send("GET", "/api/overview", &[&console.bearer(), "Rowcall-Refresh: 1"], "")
            .json(200)
    };
    // The time in an answer tells when it was worked out.
    wait_until("two pages to get one answer", || {
        let answers = std::thread::scope(|scope| {
            [(); 10].map(|()| scope.spawn(refresh)).map(|it| it.join().unwrap())
        });
        answers.array_windows().any(|[one, other]| one["now"] == other["now"])
    });
    p.submit("e", "m", "");
    assert_eq!(refresh()["waiting"], 1, "no answer is older than its request");
}

fn a_command_needs_no_controller(p: &Project) {
    p.map("m").step("a", "NOOP");
    p.submit("e", "m", "");
    let console = p.console();
    // On a slow machine, the answer may be that the command is stored.
    wait_until("a result", || {
        console.post("/api/events/e/commands", json!({ "command": "abandon" })).status != 202
    });
    assert_eq!(p.event("e", "status"), "ABANDONED");
}

fn each_role_serves_its_health_and_metrics(p: &Project) {
    let controller = p.listen(&["controller", "--log-json"]);
    p.settings("[log]\nformat = 'json'\n[taskserver]\nlisten = '127.0.0.1:0'");
    let server = Console::of(p.start(&["taskserver", "--name", "north"]));
    wait_for_metric(&controller, "rowcall_has_leader", 1.0);
    wait_for_metric(&server, r#"rowcall_server_capacity{server="north"}"#, 8.0);
    assert_eq!(p.run("bad\u{202e}\n\"id", "missing", ""), "REJECTED");
    controller.process.wait_for_log("event ended");
    for role in [server, controller] {
        let status = |path| role.send("GET", path, &[], "").status;
        assert_eq!([status("/healthz"), status("/metrics"), status("/login")], [200, 401, 401]);
        role.get("/api/events").refuses(404, "only /healthz and /metrics");
        let log = role.process.terminate().stderr;
        let lines: Vec<Value> =
            log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
        assert!(
            column(&lines.into(), "message").contains(&"listening".to_owned())
                && !log.contains(&role.token),
            "{log}"
        );
    }
}

fn looking_for_skipped_records_changes_no_source(p: &Project) {
    p.write("erp.db", "");
    p.settings("sources.erp = 'sqlite://erp.db'");
    p.map("m").step("a", "WORK");
    let _hold = p.hold("e/a");
    p.serve();
    p.submit("e", "m", "");
    p.wait_for_start("e/a");
    assert_eq!(p.console().read("/api/events/e/skipped")["items"], json!([]));
    for file in ["erp.db", "erp.db-wal"] {
        let bytes = std::fs::read(p.path(file)).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&bytes).contains("bt_marks"), "{file}");
    }
}

fn of_many_logs_the_latest_are_listed(p: &Project) {
    p.tasks("[tasks.SAY]\nkind = 'command'\nrun = ['echo', 'hello']");
    let map = p.map("m");
    map.step("early", "SAY").splitby("few");
    map.step("late", "SAY").after("early").splitby("many");
    map.step("last", "SAY").after("late");
    let console = p.listen(&["serve"]);
    assert_eq!(p.run("e", "m", "few=1..9,many=1..210"), "COMPLETED");
    let listed = column(&console.read("/api/events/e/logs")["items"], "target");
    assert_eq!((listed.len(), &*listed[0]), (200, "last"));
    assert!(listed[1..].iter().all(|it| it.starts_with("late[")), "{listed:?}");
}
