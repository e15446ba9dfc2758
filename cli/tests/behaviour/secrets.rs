//! Secrets reach only the tasks that name them, and never a log, a message or a page.

use std::io::Write;

use rowcall_testkit::{Project, assert_mentions, on_databases, wait_until};

use crate::chunk_support::{LOAD, chunk, failure, ids};
use crate::command_failures::command;
use crate::kind_http::{Web, header};

on_databases!([sqlite]:
    a_printed_secret_is_masked,
    a_secret_is_masked_wherever_it_is_cut,
    a_secret_is_masked_in_any_spelling,
    the_header_for_a_login_is_masked,
    only_tasks_that_name_a_secret_get_it,
    a_secret_that_is_output_reaches_later_steps_unaltered,
);

const TOKEN: &str = "hunter2-hunter3";
const GETS_TOKEN: &str = "env = { T = '${API_TOKEN}' }";

/// All the secrets among these variables begin with `hunter`.
fn serve(p: &Project) {
    p.settings("[sources]\nerp = 'mysql://report:hunter%2F4@localhost/erp'");
    p.controller();
    p.spawn(p.command(&["taskserver"]).envs([
        ("API_TOKEN", TOKEN),
        ("CRM_URL", "postgres://crm:hunter%405@localhost/crm"),
        ("UNMARKED", "hunter6"),
        ("DATABASE_URL", "mysql://report:hunter%2F4@localhost/erp"),
        ("MYSQL_PWD", "hunter/4"),
        ("REGION", "north"),
        ("SSHPASS", "hunter'/ü +&=8"),
        ("SLASHED_URL", "postgres://bob:hunter/9@localhost/x"),
        ("ORACLE_URL", "jdbc:oracle:thin:bob/hunter10@localhost:1521/x"),
    ]));
}

/// Returns all that is shown of the event.
#[track_caller]
fn shown_without_secrets(p: &Project, eventid: &str) -> String {
    let [status, logs] = ["status", "logs"].map(|verb| p.rowcall(&[verb, eventid]).ok());
    let shown = status + &logs + &p.attempts(eventid, "message").concat();
    assert!(!shown.contains("hunter") && !shown.contains("nter3"), "{shown:.2000}");
    shown
}

fn a_printed_secret_is_masked(p: &Project) {
    let keys = r#"env = { T = "${API_TOKEN}", U = "${CRM_URL}", PASSWORD = "${UNMARKED}", R = "${REGION}" }
        shell = 'echo "$U hunter@5 $PASSWORD ftp://me:hunter7@localhost/ $R"; echo "bad $T"; exit 1'"#;
    command(p, "print", keys);
    command(p, "output", &format!("{GETS_TOKEN}\nshell = 'echo $T > $ROWCALL_OUTPUT'"));
    p.sql("CREATE TABLE t (id INTEGER)");
    p.write("in.csv", ids(1));
    p.write("refuse.sh", r#"while read -r _; do echo "using $T" >&2; echo "\"bad $T\""; done"#);
    let program = format!("{{ kind = 'program', run = ['sh', 'refuse.sh'], {GETS_TOKEN} }}");
    chunk(p, "chunk", &format!("skip_limit = 1\nprocessors = [{program}]\n{LOAD}"));
    serve(p);

    assert_eq!(failure(p, "e", "print", ""), "exit status 1: bad ***");
    let line = "postgres://crm:***@localhost/crm *** *** ftp://me:***@localhost/ north";
    assert_mentions(&shown_without_secrets(p, "e"), &[line]);
    assert_mentions(&failure(p, "f", "output", ""), &["'***' on line 1"]);
    p.run("g", "chunk", "");
    assert_mentions(&shown_without_secrets(p, "g"), &["using ***"]);
    assert_eq!(p.rows("SELECT cause FROM bt_skips"), ["bad ***"]);
}

fn a_secret_is_masked_wherever_it_is_cut(p: &Project) {
    let script = r#"printf 'begun %s' "${T%??????}"
        flock --shared gates/rest.hold true
        echo "${T#?????????}"
        yes "$T" | head -n 100000"#;
    command(p, "print", &format!("{GETS_TOKEN}\nshell = '''{script}'''"));
    let hold = p.hold("rest");
    serve(p);

    p.submit("e", "print", "");
    wait_until("the first half", || p.rowcall(&["logs", "e"]).stdout.contains("begun"));
    shown_without_secrets(p, "e");
    hold.release();
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_mentions(&shown_without_secrets(p, "e"), &["begun ***\n***\n"]);
}

fn a_secret_is_masked_in_any_spelling(p: &Project) {
    let script = r#"printf '%s\n' "php hunter'\/\u00fc +&=8" 'go hunter\u0027/ü \u002B\u0026\u003d8'
        echo "form hunter%27%2f%C3%BC+%2B%26%3D8"
        echo "$T" | grep --color=always nte
        bash -xc 'true "$T"'
        echo "$U $O ${U#*bob:} ${O#*bob/}""#;
    let env = "env = { T = '${SSHPASS}', U = '${SLASHED_URL}', O = '${ORACLE_URL}' }";
    command(p, "print", &format!("{env}\nshell = '''{script}\n'''"));
    serve(p);

    assert_eq!(p.run("e", "print", ""), "COMPLETED");
    let lines =
        ["php ***\ngo ***\nform ***\n***\n", "bob:***@localhost/x", "bob/***@localhost:1521"];
    assert_mentions(&shown_without_secrets(p, "e"), &lines);
}

fn the_header_for_a_login_is_masked(p: &Project) {
    let web = Web::start();
    let url = web.url.replace("//", "//bob:${SSHPASS}@");
    p.tasks(&format!("[tasks.CALL]\nkind = 'http'\nurl = '{url}'"));
    p.map("m").step("a", "CALL").set("rerun = 0");
    serve(p);

    p.submit("e", "m", "");
    let (request, mut stream) = web.next();
    let echo = header(&request, "authorization").expect("a login");
    write!(stream, "HTTP/1.1 401 No\r\nContent-Length: {}\r\n\r\n{echo}", echo.len())
        .expect("a reply");
    assert_eq!(p.ended("e"), "FAILED");
    let shown = shown_without_secrets(p, "e");
    assert!(shown.contains("Basic ***") && !shown.contains(echo), "{shown}");
}

fn only_tasks_that_name_a_secret_get_it(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER)");
    p.write("in.csv", ids(1));
    command(p, "other", "shell = 'env > other'");
    let program = "{ kind = 'program', run = ['sh', '-c', 'env > chunk; cat'] }";
    chunk(p, "chunk", &format!("processors = [{program}]\n{LOAD}"));
    let env = "env = { API_TOKEN = '${API_TOKEN}', PASSWORD = '${UNMARKED}', R = '${REGION}' }";
    command(p, "owner", &format!("shell = 'echo $API_TOKEN $PASSWORD > owner'\n{env}"));
    p.tasks("[tasks.CALL]\nkind = 'http'\nurl = 'http://localhost/'\njson = ['${CRM_URL}']");
    serve(p);

    assert_eq!(["owner", "other", "chunk"].map(|map| p.run(map, map, "")), ["COMPLETED"; 3]);
    assert_eq!(p.read("owner"), format!("{TOKEN} hunter6\n"));
    for inherited in [p.read("other"), p.read("chunk")] {
        assert_mentions(&inherited, &["REGION=north"]);
        // The tests' own variables may hold anything.
        for name in ["API_TOKEN", "CRM_URL", "UNMARKED", "DATABASE_URL", "MYSQL_PWD"] {
            assert!(!inherited.lines().any(|line| line.starts_with(name)), "{name}");
        }
    }
}

fn a_secret_that_is_output_reaches_later_steps_unaltered(p: &Project) {
    let give = r#"shell = 'echo "link=ftp://me:$T@localhost" | tee $ROWCALL_OUTPUT'"#;
    command(p, "give", &format!("{GETS_TOKEN}\n{give}"));
    command(p, "take", "shell = 'echo $ROWCALL_PARAM_link > taken'");
    let map = p.map("m");
    map.step("a", "give");
    map.step("b", "take").after("a");
    serve(p);

    assert_eq!(p.run("e", "m", ""), "COMPLETED");
    assert_eq!(p.read("taken"), format!("ftp://me:{TOKEN}@localhost\n"));
    assert_mentions(&p.rowcall(&["logs", "e"]).ok(), &["link=ftp://me:***@localhost"]);
}
