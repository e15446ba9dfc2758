//! The `http` kind, against a loopback server.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use rowcall_testkit::{Project, assert_mentions, on_databases};

on_databases!([sqlite]:
    values_stay_values_and_the_reply_gives_outputs,
    a_file_is_uploaded_as_it_is_or_in_a_form,
    a_retry_carries_the_same_key,
    a_reply_that_is_not_accepted_fails_the_task,
    silence_ends_by_timeout_or_stop,
    faulty_definitions_are_listed,
);

/// A server that the test answers for.
pub struct Web {
    pub url: String,
    requests: Receiver<(String, TcpStream)>,
}

impl Web {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a port");
        let url = format!("http://{}", listener.local_addr().expect("an address"));
        let (sender, requests) = channel();
        std::thread::spawn(move || {
            listener
                .incoming()
                .flatten()
                .try_for_each(|stream| sender.send((read(&stream), stream)))
        });
        Self { url, requests }
    }

    pub fn next(&self) -> (String, TcpStream) {
        self.requests.recv_timeout(Duration::from_secs(90)).expect("a request")
    }

    /// Returns the request. `head` is the status, and perhaps headers.
    pub fn answer(&self, head: &str, body: &str) -> String {
        let (request, mut stream) = self.next();
        write!(stream, "HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
            .expect("a reply");
        request
    }

    /// Defines a task, and a map of the same name whose one node has these columns.
    pub fn task(&self, p: &Project, name: &str, path: &str, keys: &str, columns: &str) {
        p.tasks(&format!("[tasks.{name}]\nkind = 'http'\nurl = '{}{path}'\n{keys}", self.url));
        p.map(name).step("a", name).set(columns);
    }
}

pub fn header<'a>(request: &'a str, name: &str) -> Option<&'a str> {
    request.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
}

fn read(stream: &TcpStream) -> String {
    let (mut reader, mut request) = (BufReader::new(stream), String::new());
    while !request.ends_with("\r\n\r\n") && reader.read_line(&mut request).is_ok_and(|it| it > 0) {}
    let length = header(&request, "content-length").and_then(|it| it.parse().ok());
    reader.take(length.unwrap_or(0)).read_to_string(&mut request).expect("a body");
    request
}

fn serve(p: &Project) {
    p.controller();
    p.spawn(p.command(&["taskserver"]).env("TOKEN", "hunter{2}").env("NO_PROXY", "127.0.0.1"));
}

fn values_stay_values_and_the_reply_gives_outputs(p: &Project) {
    let web = Web::start();
    let keys = r#"method = "put"
        headers = { Authorization = "Bearer ${TOKEN}", X-Dept = "{dept}" }
        json = { dept = "{dept}", sum = "{sum}", tags = [1.5, true] }
        numbers = ["sum"]
        outputs = { id = "/data/0/id", parts = "/parts", at = "header:Location" }"#;
    web.task(p, "PUT", "/depts/{dept}?q={dept}", keys, "rerun = 0");
    serve(p);
    p.submit("e", "PUT", r#"{"dept": "a/\"?&中", "sum": "12345678901234567.80"}"#);
    let reply = r#"{"data": [{"id": 98765432109876543210}], "parts": ["a", 2]}"#;
    let request = web.answer("201 Created\r\nLocation: /7", reply);
    assert_mentions(
        &request,
        &[
            "PUT /depts/a%2F%22%3F%26%E4%B8%AD?q=a%2F%22%3F%26%E4%B8%AD HTTP/1.1",
            "authorization: Bearer hunter{2}",
            "content-type: application/json",
            r#"{"dept":"a/\"?&中","sum":12345678901234567.80,"tags":[1.5,true]}"#,
        ],
    );
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(
        p.event("e", "outputs"),
        r#"{"at":"/7","id":"98765432109876543210","parts":"a;2","status":"201"}"#
    );

    for (eventid, params, fault) in [
        ("climb", "dept=..,sum=1", "would lead out of"),
        ("break", r#"{"dept": "a\r\nX-Other: 1", "sum": 1}"#, "line break"),
        ("number", "dept=a,sum=1}", "must be a number"),
    ] {
        assert_eq!(p.run(eventid, "PUT", params), "FAILED");
        assert_mentions(&p.attempts(eventid, "message").concat(), &[fault]);
    }
    assert!(web.requests.try_recv().is_err());
}

fn a_file_is_uploaded_as_it_is_or_in_a_form(p: &Project) {
    let web = Web::start();
    let contents = "年报\n".repeat(100_000);
    p.write("out/7.csv", &contents);
    web.task(
        p,
        "RAW",
        "/",
        "file = 'out/{day}.csv'\nheaders = { Content-Type = 'text/csv' }",
        "rerun = 0",
    );
    web.task(
        p,
        "FORM",
        "/",
        "file = 'out/{day}.csv'\nfile_field = 'report'\nform = { day = '{day}' }",
        "rerun = 0",
    );
    serve(p);
    p.submit("raw", "RAW", "day=7");
    let request = web.answer("200 OK", "");
    assert!(request.starts_with("POST / ") && request.ends_with(&format!("\r\n\r\n{contents}")));
    assert_eq!(request.matches("content-type").count(), 1);
    assert_eq!(header(&request, "content-type"), Some("text/csv"));
    p.submit("form", "FORM", "day=7");
    let parts = [
        "multipart/form-data",
        "name=\"day\"\r\n\r\n7\r\n",
        "name=\"report\"; filename=\"7.csv\"",
        &contents,
    ];
    let request = web.answer("204 No Content", "");
    assert!(parts.iter().all(|part| request.contains(part)), "{request:.600}");
    assert_eq!(
        [p.ended("raw"), p.ended("form"), p.run("none", "RAW", "day=8")],
        ["COMPLETED", "COMPLETED", "FAILED"]
    );
}

fn a_retry_carries_the_same_key(p: &Project) {
    let web = Web::start();
    web.task(p, "POST", "/", "method = 'POST'\naccept = [409]", "rerun = 2, retrydelay = 0");
    serve(p);
    let key =
        |status| header(&web.answer(status, ""), "idempotency-key").expect("a key").to_owned();
    p.submit("e", "POST", "");
    let first = key("200 OK");
    assert_eq!(key("409 Conflict"), first);
    assert_eq!(p.ended("e"), "COMPLETED");
    p.submit("f", "POST", "");
    assert_ne!(key("409 Conflict"), first);
}

fn a_reply_that_is_not_accepted_fails_the_task(p: &Project) {
    let web = Web::start();
    web.task(p, "GET", "/a?token=${TOKEN}", "outputs = { id = '/id' }", "rerun = 0");
    serve(p);
    let redirect = format!("302 Found\r\nLocation: {}/b", web.url);
    for (eventid, head, body, fault) in [
        (
            "refused",
            "401 Unauthorized",
            "hunter{2} has expired",
            "401 Unauthorized: *** has expired",
        ),
        ("moved", &redirect, "", "no redirect is followed"),
        ("empty", "200 OK", "{}", "nothing at /id"),
        ("page", "200 OK", "<html>", "not JSON"),
    ] {
        p.submit(eventid, "GET", "");
        assert!(web.answer(head, body).starts_with("GET /a?token="));
        assert_eq!(p.ended(eventid), "FAILED");
        let said = p.rowcall(&["status", eventid]).ok() + &p.rowcall(&["logs", eventid]).ok();
        assert_mentions(&said, &[fault]);
        assert!(!said.contains("hunter"), "{said}");
    }
}

fn silence_ends_by_timeout_or_stop(p: &Project) {
    let web = Web::start();
    web.task(p, "WAIT", "/", "timeout = '1h'", "rerun = 0");
    web.task(p, "HASTY", "/", "timeout = '200ms'", "rerun = 0");
    serve(p);
    p.submit("e", "WAIT", "");
    let (_, mut stream) = web.next();
    p.obey("e", "STOP", "");
    assert_eq!(p.ended("e"), "STOPPED");
    assert_eq!(stream.read(&mut [0]).ok(), Some(0));
    assert_eq!(p.run("f", "HASTY", ""), "FAILED");
    assert_mentions(&p.attempts("f", "message").concat(), &["timeout of 200ms"]);
}

fn faulty_definitions_are_listed(p: &Project) {
    let cases = [
        ("url = 'http://127.0.0.1{rest}'", "only in the url's path"),
        ("url = '{url}'", "only in the url's path"),
        ("url = 'ftp://127.0.0.1/'", "must begin with http"),
        ("url = 'http://127.0.0.1/${UNSET_VARIABLE}'", "UNSET_VARIABLE is not set"),
        ("url = 'http://127.0.0.1/'\njson = {}\nfile = 'a'", "the body is json"),
        ("url = 'http://127.0.0.1/'\noutputs = { id = 'data.id' }", "JSON pointer"),
    ];
    for (number, (keys, _)) in cases.iter().enumerate() {
        p.tasks(&format!("[tasks.{number}]\nkind = 'http'\n{keys}"));
    }
    let faults = p.rowcall(&["check"]).exits(1);
    assert_mentions(&faults, &cases.map(|(_, cause)| cause));
    assert_mentions(&faults, &["6 faults"]);
}
