//! The `mail` kind, against aiosmtpd.

use rowcall_testkit::{Project, assert_mentions, on_databases, wait_until};
use serde_json::json;

use crate::chunk_support::failure;
use crate::docs::blocks;

on_databases!(ignore = "needs aiosmtpd: run scripts/test", [sqlite]:
    a_mail_arrives_with_its_files_and_values_stay_values,
    a_send_in_doubt_is_lost_and_keeps_its_id,
    a_refusal_sends_nothing,
    tls_is_required_and_checked,
    the_alerts_page_sends_a_mail,
);
on_databases!([sqlite]: faulty_definitions_are_listed);

const LOGIN: &str = "ca_file = 'ca.pem'\nuser = 'batch@example.com'\npassword = '${secrets.mail}'";
const NOTE: &str = "to = 'ops@example.com'\nsubject = 'Done'";

fn settings(port: u16, keys: &str) -> String {
    format!(
        "secrets.mail.file = 'password'\n\
         [mail]\nhost = 'localhost'\nport = {port}\nfrom = 'Batch <batch@example.com>'\n{keys}\n"
    )
}

fn serve(p: &Project) {
    p.write("password", "hunter2\n");
    p.settings(&settings(p.mail_server("starttls"), LOGIN));
    p.serve();
}

fn mail(p: &Project, name: &str, keys: &str) {
    p.tasks(&format!("[tasks.{name}]\nkind = 'mail'\n{keys}"));
    p.map(name).step("a", name);
}

fn a_mail_arrives_with_its_files_and_values_stay_values(p: &Project) {
    let keys = "to = ['Zoë <a@example.com>', 'b@example.com, c@example.com']\n\
                cc = 'd@example.com'\nsubject = '月结 {note}'\ntext = 'See: {note}'\n\
                attach = ['out/{day}/*.csv', 'all.bin']";
    mail(p, "send", keys);
    let all: Vec<u8> = (0..=255).collect();
    p.write("all.bin", &all);
    p.write("out/1/März.csv", "a\n.\nb\r\n");
    serve(p);

    let note = "x\r\nBcc: e@example.com\r\n.\r\nRCPT TO:<e@example.com>\n.\nend";
    assert_eq!(p.run("e", "send", &json!({ "day": "1", "note": note }).to_string()), "COMPLETED");
    let [mail] = &p.mails()[..] else { panic!("one mail") };
    assert_eq!(
        mail["recipients"],
        json!(["a", "b", "c", "d"].map(|it| format!("{it}@example.com")))
    );
    let header = |name: &str| mail["headers"][name].as_str();
    assert_eq!(header("subject"), Some(&*format!("月结 {}", note.replace(['\r', '\n'], " "))));
    assert_eq!(header("to"), Some("Zoë <a@example.com>, b@example.com, c@example.com"));
    assert_eq!((header("cc"), header("bcc")), (Some("d@example.com"), None));
    let text = mail["text"].as_str().expect("a text").replace('\r', "");
    assert_eq!(text.trim_end(), format!("See: {}", note.replace('\r', "")));
    assert_eq!(mail["files"], json!({ "März.csv": b"a\n.\nb\r\n", "all.bin": all }));
    assert_mentions(&p.event("e", "outputs"), &[header("message-id").expect("an id")]);

    assert_mentions(&failure(p, "f", "send", "day=2,note=x"), &["out/2/*.csv"]);
    p.write("all.bin", vec![0; 25 << 20]);
    assert_mentions(&failure(p, "g", "send", "day=1,note=x"), &["with all.bin", "over 25 MiB"]);
    assert_eq!(p.mails().len(), 1);
}

fn a_send_in_doubt_is_lost_and_keeps_its_id(p: &Project) {
    mail(p, "send", NOTE);
    p.write("hang-up", "");
    serve(p);
    assert_mentions(&failure(p, "e", "send", ""), &["may have taken <"]);
    assert_eq!((p.attempts("e", "status"), p.mails().len()), (vec!["LOST".to_owned()], 1));

    std::fs::remove_file(p.path("hang-up")).expect("the file");
    p.obey("e", "RESTART", "");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.run("f", "send", ""), "COMPLETED");
    let ids: Vec<_> = p.mails().iter().map(|it| it["headers"]["message-id"].clone()).collect();
    assert!(ids.len() == 3 && ids[0] == ids[1] && ids[1] != ids[2], "{ids:?}");
}

fn a_refusal_sends_nothing(p: &Project) {
    mail(p, "send", NOTE);
    mail(p, "stranger", &format!("{NOTE}\ncc = 'nobody@example.com'"));
    serve(p);
    let parts = ["nothing was sent", "nobody@example.com", "No such user"];
    assert_mentions(&failure(p, "e", "stranger", ""), &parts);
    p.write("password", "hunter3");
    assert_mentions(&failure(p, "f", "send", ""), &["cannot log in", "535"]);
    p.write("password", "hunter2");
    p.write("refuse", "");
    assert_mentions(&failure(p, "g", "send", ""), &["refused the message", "Not tonight"]);
    assert_eq!((p.attempts("g", "status"), p.mails().len()), (vec!["FAILED".to_owned()], 0));
}

fn tls_is_required_and_checked(p: &Project) {
    mail(p, "send", NOTE);
    p.write("password", "hunter2");
    let run = |settings: String, code| {
        p.settings(&settings);
        p.rowcall(&["run", "send"]).exits(code)
    };
    let port = p.mail_server("starttls");
    assert_mentions(&run(settings(port, ""), 1), &["cannot start TLS", "UnknownIssuer"]);
    let by_address = settings(port, LOGIN).replace("localhost", "127.0.0.1");
    assert_mentions(&run(by_address, 1), &["not valid for name"]);
    let port = p.mail_server("none");
    assert_mentions(&run(settings(port, LOGIN), 1), &["offers no STARTTLS"]);
    assert!(p.mails().is_empty());

    run(settings(port, "tls = 'none'"), 0);
    run(settings(p.mail_server("implicit"), &format!("{LOGIN}\ntls = 'implicit'")), 0);
    assert_eq!(p.mails().len(), 2);
}

fn the_alerts_page_sends_a_mail(p: &Project) {
    let [alerts, map, task, ..] = &blocks("docs/alerts.md", "toml")[..] else { panic!("blocks") };
    p.write("password", "hunter2");
    p.settings(&(settings(p.mail_server("starttls"), LOGIN) + alerts));
    p.write("page.toml", map);
    p.rowcall(&["apply", "page.toml"]).ok();
    p.tasks(task);
    p.map("m").step("a", "WORK");
    p.fail("night/a");
    p.serve();
    assert_eq!(p.run("night", "m", ""), "FAILED");
    wait_until("the alert", || !p.mails().is_empty());
    assert_eq!(p.mails()[0]["headers"]["subject"], "Rowcall: failed night");
    assert_mentions(&p.mails()[0]["text"].to_string(), &["night"]);
}

fn faulty_definitions_are_listed(p: &Project) {
    mail(p, "a", "to = '{to}@example.com'\nsubject = ''");
    mail(p, "b", "to = 'ops'\nsubject = ''");
    mail(p, "c", "to = []\nsubject = ''");
    let faults = || p.rowcall(&["check"]).exits(1);
    assert_mentions(&faults(), &["need a host and a from under [mail]"]);
    p.write("password", "hunter2");
    p.settings(&settings(25, &format!("{LOGIN}\ntls = 'none'")));
    assert_mentions(&faults(), &["never sent without TLS"]);
    p.settings(&settings(25, ""));
    let causes = ["parameter cannot name a recipient", "'ops' is no address", "must name a recip"];
    assert_mentions(&faults(), &causes);
}
