//! Events that come as messages, and outcomes that leave so.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use rowcall_testkit::{
    Broker, Project, Proxy, Server, assert_mentions, on_databases, on_every_database,
};
use serde_json::{Value, json};

use crate::broker_tasks::use_broker;
use crate::docs::{blocks, install_example, repository};

on_every_database!(
    ignore = "needs ActiveMQ: run scripts/test",
    a_message_starts_an_event_and_its_outcome_comes_back,
    a_bad_message_is_set_aside_and_blocks_nothing
);
on_databases!(ignore = "needs ActiveMQ: run scripts/test", [postgres]: a_message_that_is_delivered_again_runs_nothing_twice);
on_databases!(ignore = "needs ActiveMQ: run scripts/test", [sqlite]: an_outcome_waits_for_a_broker_that_is_away, a_java_program_starts_the_annual_report);

const ECHO: &str = "[tasks.ECHO]\nkind = 'command'\nshell = 'echo \"said=$ROWCALL_PARAM_word\" > \"$ROWCALL_OUTPUT\"'";

fn publishing(broker: &Broker) -> String {
    format!("broker.outcomes = '{}'\n", broker.queue("outcomes"))
}

fn parsed(body: &str) -> Value {
    serde_json::from_str(body).expect("JSON")
}

fn a_message_starts_an_event_and_its_outcome_comes_back(p: &Project) {
    let broker = Broker::shared();
    use_broker(p, &broker, &publishing(&broker));
    p.tasks(ECHO);
    let map = p.map("m");
    map.step("a", "ECHO");
    map.step("b", "WORK").after("a");
    p.fail("年:1/b");
    let event =
        json!({"eventid": "年:1", "nodemapid": "m", "params": {"word": "a,\"b"}, "priority": 3});
    broker.submit([format!("\u{feff}{event}\r\n"), event.to_string()]);
    p.serve();

    let mut outcomes = broker
        .connect()
        .subscribe(&broker.queue("outcomes"), "selector:JMSCorrelationID = '年\\c1'\n");
    let failed = parsed(&outcomes.receive());
    assert_eq!((&failed["status"], &failed["execution"]), (&json!("FAILED"), &json!(1)));
    assert_eq!(failed["message"], p.event("年:1", "message"));
    p.mend("年:1/b");
    p.obey("年:1", "RESTART", "");
    let completed = parsed(&outcomes.receive());
    assert_eq!((&completed["status"], &completed["execution"]), (&json!("COMPLETED"), &json!(2)));
    assert_eq!(completed["outputs"], json!({"said": "a,\"b"}));
    assert_eq!(p.rows("SELECT eventid, priority FROM bt_events"), ["年:1|3"]);
    p.wait_for("SELECT COUNT(*) FROM bt_outcomes", "0");
}

fn a_bad_message_is_set_aside_and_blocks_nothing(p: &Project) {
    let broker = Broker::shared();
    use_broker(p, &broker, "");
    p.map("m").step("a", "NOOP");
    p.submit("taken", "m", "a=1");
    let huge = format!(r#"{{"nodemapid": "m", "params": "a={}"}}"#, "x".repeat(17 << 20));
    let bad: [(&[u8], &str); 11] = [
        (b"{\"nodemapid\": ", "EOF while parsing"),
        (b"<event/>", "no JSON object"),
        (br#"["e", "m", null, null, null, null, null]"#, "no JSON object"),
        (b"", "no text"),
        (b"\xff\0\xfe", "not UTF-8"),
        (br#"{"nodemapid": "m", "parms": "a=1"}"#, "unknown field `parms`"),
        (br#"{"nodemapid": "m", "runat": "soon"}"#, "runat: write a time"),
        (br#"{"nodemapid": "m"} {"nodemapid": "m"}"#, "one event in each message"),
        (br#"{"eventid": " ", "nodemapid": "m"}"#, "is no event id"),
        (br#"{"eventid": "taken", "nodemapid": "m", "params": "a=2"}"#, "other parameters"),
        (huge.as_bytes(), "the limit is 16777216"),
    ];
    let mut stomp = broker.connect();
    let marked = format!("test:{}\nlong:{}\n", broker.prefix, "x".repeat(9000));
    bad.iter().for_each(|(body, _)| stomp.send(&broker.queue("events"), &marked, body));
    broker.submit([
        r#"{"eventid": "lost", "nodemapid": "nope"}"#,
        r#"{"eventid": "good", "nodemapid": "m", "description": "\u0000"}"#,
    ]);
    p.serve();

    assert_eq!([p.ended("lost"), p.ended("good")], ["REJECTED", "COMPLETED"]);
    let causes = p.rows(
        "SELECT l.message FROM bt_events e JOIN bt_eventsrunlog l ON l.eventid = e.eventid
         WHERE l.status = 'REJECTED' AND e.eventid LIKE 'message-%' ORDER BY e.id",
    );
    assert_eq!(causes.len(), bad.len());
    for (told, (_, cause)) in causes.iter().zip(bad) {
        assert_mentions(told, &[&broker.queue("events"), "is set aside", cause]);
    }
    assert_eq!(p.count("bt_events WHERE description = '<event/>'"), 1);
    assert_mentions(&p.rowcall(&["status"]).ok(), &["message-", "REJECTED"]);
    let mut dead = broker
        .connect()
        .subscribe("/queue/ActiveMQ.DLQ", &format!("selector:test = '{}'\n", broker.prefix));
    assert_eq!(dead.receive().as_bytes(), bad[0].0);
}

/// The reply to every third commit is lost, so its message is not acknowledged.
fn a_message_that_is_delivered_again_runs_nothing_twice(p: &Project) {
    const EVENTS: usize = 30;
    let (broker, proxy) = (Broker::shared(), Proxy::before(p));
    p.choose_own_transport();
    p.settings_at(&proxy.url, &(broker.settings() + &publishing(&broker)));
    p.map("m").step("a", "WORK");
    p.serve();
    p.let_others_pass();
    proxy.lose_commit_replies(3);
    broker.submit(
        (0..EVENTS).map(|item| json!({"nodemapid": "m", "params": {"item": item}}).to_string()),
    );
    broker.submit([r#"{"eventid": "last", "nodemapid": "m"}"#]);

    let mut outcomes =
        broker.connect().subscribe(&broker.queue("outcomes"), "selector:nodemapid = 'm'\n");
    let mut ended = BTreeSet::new();
    while ended.len() <= EVENTS {
        ended.insert(parsed(&outcomes.receive())["eventid"].to_string());
    }
    assert_eq!(p.ended("last"), "COMPLETED");
    assert_eq!(
        (p.count("bt_events WHERE nodemapid = 'm'"), p.starts().len()),
        (EVENTS + 1, EVENTS + 1)
    );
    assert!(proxy.lost_replies() >= 10, "only {} replies were lost", proxy.lost_replies());
}

fn an_outcome_waits_for_a_broker_that_is_away(p: &Project) {
    let broker = Broker::shared();
    let proxy = Proxy::before_url(Ipv4Addr::LOCALHOST.into(), &broker.url);
    proxy.refuse();
    use_broker(
        p,
        &Broker { url: proxy.url.clone(), prefix: broker.prefix.clone() },
        &publishing(&broker),
    );
    p.tasks(
        "[tasks.BIG]\nkind = 'command'\nshell = 'printf big=%0300000d 0 > \"$ROWCALL_OUTPUT\"'",
    );
    p.map("m").step("a", "BIG");
    p.rowcall(&["run", "m", "--event-id", "e"]).ok();
    p.rowcall(&["purge", "e"]).ok();
    p.controller().wait_for_log("cannot connect to the broker");
    proxy.heal();
    let outcome = parsed(&broker.connect().subscribe(&broker.queue("outcomes"), "").receive());
    assert_eq!((&outcome["eventid"], &outcome["status"]), (&json!("e"), &json!("COMPLETED")));
    assert_eq!(outcome["outputs"], Value::Null);
}

/// Messages that only JMS can send.
const MISFITS: &str = r#"
public class Misfits {
  public static void main(String[] args) throws Exception {
    var connection = new org.apache.activemq.ActiveMQConnectionFactory(args[0]).createConnection("rowcall", "hunter2");
    var session = connection.createSession(false, javax.jms.Session.AUTO_ACKNOWLEDGE);
    var producer = session.createProducer(session.createQueue("rowcall.events"));
    var map = session.createMapMessage();
    map.setString("nodemapid", "annual-report");
    producer.send(map);
    producer.send(session.createObjectMessage("annual-report"));
    producer.send(session.createTextMessage("{\0rest\n\nof it\0ERROR\n\n"));
    var rare = "\uD842\uDFB7";
    var outcomes = session.createConsumer(session.createTopic("rowcall.outcomes"), "nodemapid = 'odd'");
    String[][] properties = {{"padded", "id\0\0"}, {"content-length", "5000"}, {"message-id", "1"}, {"message-id", "1"}};
    for (int number = 0; number < properties.length; number++) {
      var message = session.createTextMessage("{\"nodemapid\": \"odd\", \"params\": \"word=" + rare + number + "\"}");
      message.setStringProperty(properties[number][0], properties[number][1]);
      producer.send(message);
    }
    connection.start();
    for (var ignored : properties) {
      System.out.println(((javax.jms.TextMessage) outcomes.receive()).getText());
    }
    connection.close();
  }
}"#;

fn a_java_program_starts_the_annual_report(p: &Project) {
    let server = Server::activemq(&[]);
    p.choose_own_transport();
    install_example(p);
    let documented = blocks("docs/broker.md", "toml").remove(0);
    let broker = documented[documented.find("[broker]").expect("a table")..].to_owned();
    p.write("rowcall.toml", p.read("rowcall.toml") + &broker);
    p.tasks(ECHO);
    p.map("odd").step("a", "ECHO");
    p.spawn(p.command(&["serve", "--no-console"]).env("ROWCALL_BROKER_URL", &server.url));

    let jms = std::fs::read_to_string(server.path("jms")).expect("a URL");
    let java = |file: &str| {
        let args = ["-cp", "/usr/share/activemq/lib/*", file, jms.trim(), "2025"];
        let login = [("BROKER_USER", "rowcall"), ("BROKER_PASSWORD", "hunter2")];
        p.spawn(p.program("java", &args).envs(login)).wait().ok()
    };
    p.write("Misfits.java", MISFITS);
    let outcomes = java("Misfits.java");
    let said: BTreeSet<_> =
        outcomes.lines().map(|it| parsed(it)["outputs"]["said"].to_string()).collect();
    assert_eq!(said, (0..4).map(|number| format!("\"𠮷{number}\"")).collect());
    let outcome =
        parsed(&java(&repository().join("examples/jms/SubmitAndWait.java").to_string_lossy()));
    assert_eq!(
        (&outcome["eventid"], &outcome["status"]),
        (&json!("annual-report-2025"), &json!("COMPLETED"))
    );
    assert_mentions(&p.read("reports/2025/department-001.csv"), &["revenue,"]);
    assert_eq!(p.count("bt_eventsrunlog WHERE status = 'REJECTED'"), 3);
    assert_eq!(p.count("bt_eventsrunlog WHERE message LIKE '%MapMessage%'"), 2);
}
