//! The examples of job XML.

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database, wait_until};

use crate::chunk_examples::{install, rows_loaded};
use crate::docs::{blocks, sh};
use crate::kind_http::Web;

on_databases!([mysql]: echo_in_xjcl_is_suspended_resumed_killed_and_restarted);
on_every_database!(a_jsl_job_exports_decides_and_uploads);
on_databases!([sqlite]: the_job_xml_page_works);

fn the_job_xml_page_works(p: &Project) {
    let block = |language| blocks("docs/job-xml.md", language);
    p.write("payments.xml", &block("xml")[0]);
    assert_mentions(&sh(p, &block("sh")[0]), &[r#"[readers."paymentFile"]"#, "batchlet  tell"]);
    p.tasks(&block("toml")[0]);
    p.sql("CREATE TABLE payments (id INTEGER, amount INTEGER)");
    p.write("monday.csv", "id,amount\n1,10\n2,20,too many\n3,30\n");
    assert_mentions(&sh(p, &block("sh")[1]), &["COMPLETED", "<job id=\"payments\""]);
    assert_eq!(p.rows("SELECT id FROM payments ORDER BY id"), ["1", "3"]);
}

fn echo_in_xjcl_is_suspended_resumed_killed_and_restarted(p: &Project) {
    install(p, "echo");
    p.settings("lease = '3s'");
    p.rowcall(&["apply", "echo.xml"]).ok();
    let [_, server] = p.serve();
    p.submit("e", "echo-xjcl", "");
    p.wait_for_node("e", "load", "RUNNING");
    let more_than = |rows| wait_until("more rows", || rows_loaded(p) > rows);

    more_than(0);
    p.rowcall(&["suspend", "e"]).ok();
    p.wait_until_idle();
    let paused = rows_loaded(p);
    assert_eq!(
        (p.event("e", "status"), p.count("echo_prices") as u64),
        ("SUSPENDED".to_owned(), paused)
    );
    p.rowcall(&["resume", "e"]).ok();

    more_than(paused);
    server.kill();
    let lost = rows_loaded(p);
    p.taskserver("next");
    more_than(lost + 1000);
    p.rowcall(&["kill", "e", "load"]).ok();
    assert_eq!(p.ended("e"), "FAILED");
    assert_mentions(&p.event("e", "outputs"), &[r#""exit_status":"-10""#]);

    p.rowcall(&["restart", "e"]).ok();
    assert_eq!(p.ended("e"), "COMPLETED");
    let outputs = [r#""different":"600000""#, r#""loaded":"600000""#, r#""exit_status":"0""#];
    assert_mentions(&p.event("e", "outputs"), &outputs);
    let attempts = p.rows("SELECT status FROM bt_tasksrunlog WHERE path = 'load' ORDER BY attempt");
    assert_eq!(attempts, ["STOPPED", "LOST", "FAILED", "COMPLETED"]);
}

fn a_jsl_job_exports_decides_and_uploads(p: &Project) {
    install(p, "jsl-report");
    let web = Web::start();
    let run = |eventid, days| {
        let mut command = p.command(&["run", "overdue.xml", "--event-id", eventid, "-p", days]);
        p.spawn(command.env("ARCHIVE_URL", &web.url).env("NO_PROXY", "127.0.0.1"))
    };
    let some = run("some", "days=");
    let report = "id,customer,days_late\n1,Acme,45\n3,Cedar,31\n4,Delta,90\n";
    assert_mentions(&web.answer("201 Created", ""), &["PUT /reports/overdue-30.csv ", report]);
    assert_mentions(
        &some.wait().ok(),
        &["COMPLETED", "exit_status=UPLOADED", "written=3", "commits=2"],
    );

    assert_mentions(&run("none", "days=100").wait().ok(), &["exit_status=EMPTY"]);
    assert_eq!(p.nodes("none", "path"), ["any", "export", "prepare"]);
}
