//! The table `[secrets]`: a new value is used without a restart, and no value is ever shown.

use rowcall_testkit::{Broker, Console, Project, Proxy, assert_mentions, on_databases};

use crate::chunk_support::failure;
use crate::command_failures::command;
use crate::kind_http::{Web, header};

on_databases!([sqlite]:
    a_command_gets_the_latest_value_and_shows_none,
    a_request_has_the_latest_value,
    the_console_takes_only_the_latest_token,
    a_faulty_secret_is_named,
);
on_databases!([postgres]: a_source_follows_its_url);
on_databases!([mariadb, mysql]: the_queue_follows_its_password);
on_databases!(ignore = "needs ActiveMQ: run scripts/test", [sqlite]: the_broker_follows_its_password);

const SECRETS: &str = "[secrets]\npw = { file = 'run/pw' }\nother = { file = 'run/other' }";

fn a_command_gets_the_latest_value_and_shows_none(p: &Project) {
    p.settings(SECRETS);
    p.write("run/pw", "hunter1\n");
    let script = "echo \"$T\" >> got; echo xyz > run/other; cat run/other got; exit 1";
    command(p, "print", &format!("env = {{ T = '<${{secrets.pw}}>' }}\nshell = '{script}'"));
    p.serve();
    failure(p, "e", "print", "");
    p.write("run/pw", "hunter2\r\n");
    failure(p, "f", "print", "");
    assert_eq!(p.read("got"), "<hunter1>\n<hunter2>\n");
    assert_mentions(&p.rowcall(&["logs", "f"]).ok(), &["***\n<***>\n<***>\n"]);

    p.write("run/pw", "");
    assert_mentions(&failure(p, "g", "print", ""), &["the secret 'pw'", "run/pw: it is empty"]);
    assert_eq!(p.read("got").lines().count(), 2);
}

fn a_request_has_the_latest_value(p: &Project) {
    let web = Web::start();
    p.settings(SECRETS);
    p.write("run/pw", "first");
    let keys = "headers = { x-key = '${secrets.pw}' }\njson = { key = '${secrets.pw}' }";
    web.task(p, "call", "/a?key=${secrets.pw}", keys, "rerun = 0");
    p.serve();
    p.submit("e", "call", "");
    assert_mentions(&web.answer("200 OK", ""), &["/a?key=first "]);
    assert_eq!(p.ended("e"), "COMPLETED");

    p.write("run/pw", "s&cond");
    p.submit("f", "call", "");
    let request = web.answer("401 Unauthorized", "s&cond is not first");
    assert_mentions(&request, &["/a?key=s%26cond ", r#"{"key":"s&cond"}"#]);
    assert_eq!(header(&request, "x-key"), Some("s&cond"));
    assert_eq!(p.ended("f"), "FAILED");
    assert_mentions(&p.attempts("f", "message")[0], &["*** is not ***"]);
}

fn the_console_takes_only_the_latest_token(p: &Project) {
    p.settings(&format!("console.viewer_token = '${{secrets.pw}}'\n{SECRETS}"));
    p.write("run/pw", "first\n");
    let mut command = p.command(&["console", "--listen", "127.0.0.1:0"]);
    let console = Console::of(p.spawn(command.env("ROWCALL_CONSOLE_TOKEN", Console::TOKEN)));
    let status = |token| {
        console
            .send("GET", "/api/overview", &[&format!("Authorization: Bearer {token}")], "")
            .status
    };
    assert_eq!([status("first"), status("second")], [200, 401]);
    p.write("run/pw", "second\n");
    assert_eq!([status("first"), status("second")], [401, 200]);
    std::fs::remove_file(p.path("run/pw")).expect("the file");
    assert_eq!(status("second"), 401);
}

fn a_faulty_secret_is_named(p: &Project) {
    p.settings(SECRETS);
    p.write("run/other", "x".repeat(65_537));
    for name in ["pw", "other", "othre"] {
        command(p, name, &format!("env.T = '${{secrets.{name}}}'\nshell = 'true'"));
    }
    let faults = ["run/pw: No such file", "larger than 64 KiB", "did you mean 'other'?"];
    assert_mentions(&p.rowcall(&["check"]).exits(1), &faults);
}

fn a_source_follows_its_url(p: &Project) {
    let [first, second] = [(); 2].map(|()| rowcall_testkit::Database::new(p.kind));
    p.settings(&format!("sources.erp = '${{secrets.pw}}'\n{SECRETS}"));
    p.tasks("[tasks.ASK]\nkind = 'sql'\nsource = 'erp'\nsql = 'select current_database() as db'");
    p.map("m").step("a", "ASK");
    let proxy = Proxy::before(&first);
    p.write("run/pw", &proxy.url);
    p.serve();
    assert_eq!(p.run("e", "m", ""), "COMPLETED");
    p.write("run/pw", &second.url);
    proxy.cut();
    assert_eq!(p.run("f", "m", ""), "COMPLETED");
    assert_mentions(&p.event("e", "outputs"), &[first.name()]);
    assert_mentions(&p.event("f", "outputs"), &[second.name()]);
}

fn the_queue_follows_its_password(p: &Project) {
    p.choose_own_transport();
    let proxy = Proxy::before(&p.create_user());
    p.sql(&format!("GRANT ALL ON {}.* TO {}", p.name(), p.grantee()));
    p.settings_at(&proxy.url.replace("hunter2", "${secrets.pw}"), SECRETS);
    p.write("run/pw", "hunter2");
    p.tasks("[tasks.ASK]\nkind = 'sql'\nsql = 'select 1 as one'");
    p.map("m").step("a", "ASK");
    p.serve();
    assert_eq!(p.run("e", "m", ""), "COMPLETED");
    p.sql(&format!("ALTER USER {} IDENTIFIED BY 'hunter/3'", p.grantee()));
    p.write("run/pw", "hunter/3");
    proxy.cut();
    assert_eq!(p.run("f", "m", ""), "COMPLETED");
}

fn the_broker_follows_its_password(p: &Project) {
    p.choose_own_transport();
    let broker = Broker::shared();
    let proxy = Proxy::before_url(std::net::Ipv4Addr::LOCALHOST.into(), &broker.url);
    let url = proxy.url.replace("hunter2", "${secrets.pw}");
    p.settings(&(broker.settings().replace(&broker.url, &url) + SECRETS));
    proxy.refuse();
    p.write("run/pw", "outdated");
    p.map("m").step("a", "NOOP");
    p.controller().wait_for_log("cannot connect to the broker");
    p.write("run/pw", "hunter2");
    proxy.heal();
    p.taskserver("server");
    assert_eq!(p.run("e", "m", ""), "COMPLETED");
}
