//! Task servers behind ActiveMQ. All other tests run so too, with `ROWCALL_TEST_TRANSPORT`.

use std::net::{Ipv4Addr, TcpListener};
use std::thread::sleep;

use rowcall_testkit::{Broker, Database, Kind, Process, Project, Proxy, Server, Signal};
use rowcall_testkit::{assert_mentions, on_databases, on_every_database, wait_until};

use crate::ledger::LEASE;
use crate::outages::ride_out;

on_every_database!(
    ignore = "needs ActiveMQ: run scripts/test",
    a_server_without_a_database_works_beside_one_with
);
on_databases!(ignore = "needs ActiveMQ: run scripts/test", [sqlite]:
    a_server_without_a_database_has_no_default_source,
    calls_larger_than_a_message_arrive_whole,
    a_server_that_is_cut_off_is_lost_and_ends_its_task,
    a_wrong_login_or_address_is_told,
    a_controller_does_without_a_broker_that_is_away,
    tls_checks_the_certificate_and_the_name,
    a_second_database_cannot_take_the_same_prefix,
    junk_among_the_calls_harms_nothing,
    a_silent_first_host_costs_no_server,
    a_server_keeps_to_the_database_that_it_joined,
    a_server_that_finds_no_controller_says_so_and_can_be_ended,
);
on_databases!(ignore = "needs ActiveMQ: run scripts/test", [postgres]: tasks_ride_out_a_crash_of_the_broker, tasks_ride_out_the_loss_of_all_controllers);

/// Gives the project's controllers and task servers the broker.
pub fn use_broker(p: &Project, broker: &Broker, more: &str) {
    p.choose_own_transport();
    p.settings(&format!("{}{more}", broker.settings()));
}

/// A task server whose settings name no database.
fn remote_server(p: &Project, broker: &Broker, more: &str, flags: &[&str]) -> Process {
    p.write("remote.toml", format!("{}{more}", broker.settings()));
    p.start(&[&["taskserver", "--name", "remote", "--config", "remote.toml"], flags].concat())
}

fn a_server_without_a_database_works_beside_one_with(p: &Project) {
    let (broker, bank) = (Broker::shared(), Database::new(p.kind));
    use_broker(p, &broker, "taskserver.transport = 'database'");
    bank.sql("CREATE TABLE ledger (entry VARCHAR(50))");
    p.tasks(
        "[tasks.POST]\nkind = 'sql'\nsource = 'bank'\nsql = 'insert into ledger values (:item)'\n\
         [tasks.TALK]\nkind = 'command'\nshell = 'echo from afar; sleep 600'",
    );
    let map = p.map("m");
    map.step("near", "NEAR");
    map.step("post", "POST").after("near").splitby("item");
    map.step("talk", "TALK").after("post");
    p.controller();
    p.taskserver_with("local", "[tasks.NEAR]\nkind = 'noop'");
    let source = format!("sources.bank = '{}'", bank.url);
    p.write("bank.toml", &source);
    p.rowcall(&["migrate", "--source", "bank", "--config", "bank.toml"]).ok();
    let settings = format!("lease = '{LEASE:?}'\n{source}");
    let remote = remote_server(p, &broker, &settings, &[]);

    p.submit("e", "m", "item=1..20");
    wait_until("the running task's log", || p.rowcall(&["logs", "e"]).stdout.contains("from afar"));
    assert_mentions(
        &p.rowcall(&["servers"]).ok(),
        &["through the broker", &remote.pid().to_string()],
    );
    p.obey("e", "KILL", "talk");
    assert_eq!(p.ended("e"), "FAILED");
    assert_eq!(bank.count("ledger"), 20);
    let by_server = "SELECT server, COUNT(*) FROM bt_tasksrunlog GROUP BY server ORDER BY server";
    assert_eq!(p.rows(by_server), ["local|1", "remote|21"]);

    p.rowcall(&["purge", "e"]).ok();
    bank.wait_for("SELECT COUNT(*) FROM bt_marks", "0");
    remote.terminate().ok();
    assert!(!p.rowcall(&["servers"]).ok().contains("remote"));
    assert!(!p.path("rowcall.db").exists());
}

fn a_server_without_a_database_has_no_default_source(p: &Project) {
    p.choose_own_transport();
    p.tasks("[tasks.POST]\nkind = 'sql'\nsql = 'select 1'");
    let refusal = remote_server(p, &Broker::shared(), "", &[]).wait().exits(1);
    assert_mentions(&refusal, &["taskdefine.toml", "has no database", "sources.default"]);
}

fn calls_larger_than_a_message_arrive_whole(p: &Project) {
    use_broker(p, &Broker::shared(), "");
    p.tasks(
        "[tasks.GIVE]\nkind = 'command'\n\
         shell = 'head -c 3000000 /dev/urandom | base64 -w0 | tee given | sed s/^/big=/ > \"$ROWCALL_OUTPUT\"'\n\
         [tasks.TAKE]\nkind = 'command'\nshell = 'cp \"$ROWCALL_PARAMS\" taken'",
    );
    let map = p.map("m");
    map.step("a", "GIVE");
    map.step("b", "TAKE").after("a");
    p.serve();
    assert_eq!(p.run("e", "m", ""), "COMPLETED");
    let taken: serde_json::Value = serde_json::from_str(&p.read("taken")).expect("JSON");
    assert!(p.read("given").len() == 4_000_000 && taken["big"] == p.read("given"));
}

fn tasks_ride_out_a_crash_of_the_broker(p: &Project) {
    let server = Server::activemq(&[]);
    p.choose_own_transport();
    let crash = |processes: &[Process]| {
        server.crash();
        processes[2].wait_for_log("broker");
    };
    ride_out(p, (&p.url, &Broker::at(&server.url).settings()), crash, || server.restart());
}

fn a_silent_first_host_costs_no_server(p: &Project) {
    let ((_silent, port), shared) = (silent_port(), Broker::shared());
    let (login, real) = shared.url.rsplit_once('@').expect("a login");
    use_broker(p, &shared, &format!("lease = '{LEASE:?}'"));
    let broker = Broker {
        url: format!("{login}@127.0.0.1:{port}?failover={real}"),
        prefix: shared.prefix.clone(),
    };
    p.map("m").step("a", "WORK");
    let hold = p.hold("e/a");
    p.controller();
    let server = remote_server(p, &broker, &format!("lease = '{LEASE:?}'"), &[]);
    p.submit("e", "m", "");
    p.wait_for_start("e/a");
    p.wait_for("SELECT COUNT(*) FROM bt_servers WHERE name = 'remote' AND beats > 20", "1");
    hold.release();
    assert_eq!(p.ended("e"), "COMPLETED");
    server.terminate().ok();
}

fn a_server_keeps_to_the_database_that_it_joined(p: &Project) {
    let (broker, other) =
        (Broker::shared(), Project::new(env!("CARGO_BIN_EXE_rowcall"), Kind::Sqlite));
    [p, &other].into_iter().for_each(|it| use_broker(it, &broker, ""));
    p.map("m").step("a", "WORK");
    let hold = p.hold("e/a");
    let [controller, server] = p.serve();
    p.submit("e", "m", "");
    p.wait_for_start("e/a");
    controller.terminate().ok();
    let stranger = other.controller();
    server.wait_for_log("not the one that this task server has joined");
    stranger.terminate().ok();
    p.controller();
    hold.release();
    assert_eq!(p.ended("e"), "COMPLETED");
}

fn a_server_that_finds_no_controller_says_so_and_can_be_ended(p: &Project) {
    p.choose_own_transport();
    let server = remote_server(p, &Broker::shared(), "lease = '1h'", &[]);
    assert_mentions(&p.rowcall(&["check", "--config", "remote.toml"]).exits(0), &["no database"]);
    assert_mentions(
        &p.rowcall(&["status", "--config", "remote.toml"]).exits(1),
        &["name no database"],
    );
    server.wait_for_log("looking for a controller");
    server.terminate().ok();
}

fn tasks_ride_out_the_loss_of_all_controllers(p: &Project) {
    use_broker(p, &Broker::shared(), &format!("lease = '{LEASE:?}'"));
    p.map("m").step("a", "WORK").splitby("item");
    let (short, long) = (p.hold("e/a:1"), p.hold("e/a:2"));
    let [controller, server] = p.serve();
    p.submit("e", "m", "item=1;2");
    p.wait_for_starts(2);
    controller.kill();
    short.release();
    server.wait_for_log("no controller has answered");

    // It leads as a guest, and cannot hear the server.
    p.map("other").step("a", "WORK");
    let other = p.hold("o/a");
    let guest = p.start(&["run", "other", "--event-id", "o"]);
    p.wait_for_start("o/a");
    sleep(LEASE * 2);
    other.release();
    guest.wait().ok();

    p.controller();
    p.wait_for("SELECT done FROM bt_nodesrunlog WHERE eventid = 'e'", "1");
    long.release();
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.attempts("e", "status"), ["COMPLETED"; 2]);
}

fn a_server_that_is_cut_off_is_lost_and_ends_its_task(p: &Project) {
    let (broker, lease) = (Broker::shared(), format!("lease = '{LEASE:?}'"));
    use_broker(p, &broker, &lease);
    let proxy = Proxy::before_url(Ipv4Addr::LOCALHOST.into(), &broker.url);
    p.tasks("[tasks.LONG]\nkind = 'command'\nshell = 'echo $$ > pid; exec sleep 600'");
    p.map("m").step("a", "LONG");
    p.controller();
    let server = remote_server(
        p,
        &Broker { url: proxy.url.clone(), ..broker },
        &lease,
        &["--listen", "127.0.0.1:0"],
    );
    p.submit("e", "m", "");
    wait_until("the task to start", || p.read("pid").ends_with('\n'));
    let printed = server.stdout();
    let url =
        printed.split_whitespace().find_map(|word| word.split_once("/metrics")).expect("a URL").0;
    let health = || p.spawn(&mut p.program("curl", &["-s", &format!("{url}/healthz")])).wait().ok();
    assert_eq!(health(), "ok\n");

    proxy.refuse();
    assert_eq!(p.ended("e"), "FAILED");
    assert_eq!(p.attempts("e", "status"), ["LOST"]);
    assert_mentions(&health(), &["unavailable"]);
    proxy.heal();
    wait_until("the task to end", || !rowcall_testkit::is_alive(&p.read("pid")));
    p.let_others_pass();
}

/// A port of the test's own at which nothing answers.
fn silent_port() -> (TcpListener, u16) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a port");
    let port = listener.local_addr().expect("an address").port();
    (listener, port)
}

fn a_wrong_login_or_address_is_told(p: &Project) {
    let ((_silent, port), good) = (silent_port(), Broker::shared().url);
    for (url, roles, cause) in [
        (good.replace('@', "typo@"), &["taskserver", "controller"][..], "password is invalid"),
        (
            format!("stomp://me:hunter2@127.0.0.1:{port}?failover=127.0.0.1:{port}"),
            &["taskserver"],
            "the STOMP port",
        ),
        (
            "tcp://me:hunter2@localhost".to_owned(),
            &["taskserver", "controller", "check"],
            "write stomp://",
        ),
        (
            "stomp://me:${NOPE}@localhost".to_owned(),
            &["taskserver", "controller"],
            "NOPE is not set",
        ),
    ] {
        use_broker(p, &Broker::at(&url), "lease = 1");
        for role in roles {
            let told = p.rowcall(&[role]).exits(1);
            assert!(told.contains(cause) && !told.contains("hunter2"), "{role}: {told}");
        }
    }
}

fn a_controller_does_without_a_broker_that_is_away(p: &Project) {
    let shared = Broker::shared();
    let [first, second] =
        [(); 2].map(|()| Proxy::before_url(Ipv4Addr::LOCALHOST.into(), &shared.url));
    [&first, &second].into_iter().for_each(Proxy::refuse);
    let failover = second.url.rsplit_once('@').expect("a login").1;
    let broker = Broker::at(&format!("{}?failover={failover}", first.url));
    use_broker(p, &broker, &format!("lease = '{LEASE:?}'"));
    let serving = p.start(&["serve", "--no-console"]);
    serving.wait_for_log("cannot connect to the broker");
    p.let_others_pass();

    second.heal();
    p.map("m").step("a", "FAR");
    serving.wait_for_log("relaying");
    p.taskserver_with("far", "[tasks.FAR]\nkind = 'noop'");
    assert_eq!(p.run("e", "m", ""), "COMPLETED");
}

fn tls_checks_the_certificate_and_the_name(p: &Project) {
    let server = Server::activemq(&["--tls"]);
    let trusting = format!("{}?ca={}", server.url, server.path("ca.pem").display());
    for url in [server.url.clone(), trusting.replace("localhost", "127.0.0.1")] {
        use_broker(p, &Broker::at(&url), "");
        for role in ["taskserver", "controller"] {
            assert_mentions(&p.rowcall(&[role]).exits(1), &["certificate"]);
        }
    }
    use_broker(p, &Broker::at(&trusting), "");
    p.serve();
    p.let_others_pass();
}

fn a_second_database_cannot_take_the_same_prefix(p: &Project) {
    let (broker, other) =
        (Broker::shared(), Project::new(env!("CARGO_BIN_EXE_rowcall"), Kind::Sqlite));
    [p, &other].into_iter().for_each(|it| use_broker(it, &broker, ""));
    p.serve();
    p.let_others_pass();
    assert_mentions(
        &other.rowcall(&["controller"]).exits(1),
        &["another database", "broker.prefix"],
    );
    p.let_others_pass();
    assert_eq!(other.count("bt_servers"), 0);
}

fn junk_among_the_calls_harms_nothing(p: &Project) {
    let broker = Broker::shared();
    use_broker(p, &broker, "");
    let [controller, server] = p.serve();
    p.let_others_pass();
    let (mut stomp, calls) = (broker.connect(), format!("/topic/{}.calls", broker.prefix));
    stomp.send(&calls, "", b"{}");
    stomp.send(&calls, "line:x\nformat:0\n", b"old");
    for body in [&b"\x01\xff\xff"[..], b"\x02\xff\xff\xff\xffzz", b""] {
        stomp.send(&calls, "line:x\nformat:1\ncall:1\npart:0\nparts:1\n", body);
    }
    controller.wait_for_log("is no call");
    p.let_others_pass();
    server.signal(Signal::SIGTERM);
    server.wait().ok();
}
