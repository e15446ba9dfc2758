//! What an `http` task puts on the wire, and how it treats what servers commonly answer.

use std::io::Write;
use std::time::{Duration, Instant};

use rowcall_testkit::{Project, assert_mentions, on_databases, wait_until};

use crate::kind_http::{Web, header};

on_databases!([sqlite]:
    a_variable_is_encoded_for_its_place_in_the_url,
    a_request_waits_for_retry_after,
    a_post_that_may_have_worked_is_not_repeated_unasked,
    a_compressed_reply_is_read,
    a_request_without_a_body_states_its_length,
    a_loopback_request_passes_the_proxy_by,
);

/// `{"id":7}`
const GZIP: &[u8] = b"\x1f\x8b\x08\0\0\0\0\0\x02\x03\xab\x56\xca\x4c\x51\xb2\x32\xaf\x05\0\x43\x5f\x07\x12\x08\0\0\0";

fn a_variable_is_encoded_for_its_place_in_the_url(p: &Project) {
    let web = Web::start();
    let host = web.url.replace("http://", "");
    for (name, url) in [
        ("base", "${BASE}/${STEPS}/${TOKEN}/{day}?key=${TOKEN}&day={day}&${SIGNED}"),
        ("login", "http://me:${TOKEN}@${HOST}/"),
    ] {
        p.tasks(&format!("[tasks.{name}]\nkind = 'http'\nurl = '{url}'"));
        p.map(name).step("a", name);
    }
    p.controller();
    p.spawn(p.command(&["taskserver"]).envs([
        ("BASE", format!("{}/api", web.url).as_str()),
        ("HOST", &host),
        ("STEPS", "v1/days"),
        ("TOKEN", "a#b&c+d e?%"),
        ("SIGNED", "se=1%3A2&sig=x"),
    ]));

    p.submit("e", "base", "day=31");
    let token = "a%23b%26c%2Bd%20e%3F%25";
    let request = web.answer("403 Forbidden", &format!("no key={token}"));
    let target = format!("GET /api/v1/days/{token}/31?key={token}&day=31&se=1%3A2&sig=x ");
    assert!(request.starts_with(&target), "{request}");
    assert_eq!(p.ended("e"), "FAILED");
    assert_mentions(&p.attempts("e", "message").concat(), &["no key=***"]);
    p.submit("f", "login", "");
    assert_eq!(
        header(&web.answer("200 OK", ""), "authorization"),
        Some("Basic bWU6YSNiJmMrZCBlPyU=")
    );
    assert_eq!(p.ended("f"), "COMPLETED");

    p.tasks("[tasks.cut]\nkind = 'http'\nurl = 'http://localhost/?colour=#fff'");
    assert_mentions(&p.rowcall(&["check"]).exits(1), &["write it as %23"]);
}

/// Refuses the next request, and asserts that the one after it comes no sooner than was asked.
fn refuse_for_a_second(web: &Web, head: &str, then: &str) {
    let (first, mut stream) = web.next();
    let refused = Instant::now();
    write!(stream, "HTTP/1.1 {head}\r\nContent-Length: 0\r\n\r\n").expect("a reply");
    let second = web.answer(then, "");
    assert!(refused.elapsed() >= Duration::from_secs(1));
    assert_eq!(header(&first, "idempotency-key"), header(&second, "idempotency-key"));
}

fn a_request_waits_for_retry_after(p: &Project) {
    let web = Web::start();
    web.task(p, "POST", "/", "json = [1]", "rerun = 0");
    web.task(p, "GET", "/", "", "rerun = 0");
    p.serve();

    p.submit("seconds", "POST", "");
    refuse_for_a_second(&web, "429 Too Many Requests\r\nRetry-After: 1", "200 OK");
    p.submit("date", "GET", "");
    let dates = "Date: Sun, 06 Nov 1994 08:49:37 GMT\r\nRetry-After: Sun, 06 Nov 1994 08:49:38 GMT";
    refuse_for_a_second(&web, &format!("503 Service Unavailable\r\n{dates}"), "200 OK");
    assert_eq!([p.ended("seconds"), p.ended("date")], ["COMPLETED"; 2]);

    p.submit("long", "GET", "");
    web.answer("429 Too Many Requests\r\nRetry-After: 7200", "");
    assert_eq!(p.ended("long"), "FAILED");
    assert_mentions(&p.attempts("long", "message").concat(), &["Retry-After is 2h"]);
}

fn a_post_that_may_have_worked_is_not_repeated_unasked(p: &Project) {
    const BUSY: &str = "503 Service Unavailable\r\nRetry-After: 1";
    let web = Web::start();
    web.task(p, "ONCE", "/", "json = [1]", "rerun = 0");
    web.task(p, "AGAIN", "/", "json = [1]", "rerun = 2, retrydelay = 0");
    p.serve();

    p.submit("once", "ONCE", "");
    web.answer(BUSY, "");
    assert_eq!(p.ended("once"), "FAILED");
    p.submit("again", "AGAIN", "");
    refuse_for_a_second(&web, BUSY, "200 OK");
    assert_eq!(p.ended("again"), "COMPLETED");
    assert_eq!(p.attempts("again", "status"), ["COMPLETED", "FAILED"]);

    p.submit("stopped", "AGAIN", "");
    web.answer("503 Service Unavailable\r\nRetry-After: 600", "");
    wait_until("the pause", || p.rowcall(&["logs", "stopped"]).stdout.contains("waiting 10m"));
    p.obey("stopped", "STOP", "");
    assert_eq!(p.ended("stopped"), "STOPPED");
}

fn a_compressed_reply_is_read(p: &Project) {
    let web = Web::start();
    web.task(p, "GET", "/", "outputs = { id = '/id' }", "rerun = 0");
    p.serve();

    for (eventid, status, body, said) in [
        ("whole", "200 OK", GZIP, r#""id":"7""#),
        ("refused", "400 Bad Request", GZIP, r#"400 Bad Request: {"id":7}"#),
        ("cut", "200 OK", &GZIP[..GZIP.len() - 4], "damaged gzip"),
    ] {
        p.submit(eventid, "GET", "");
        let (request, mut stream) = web.next();
        assert_eq!(header(&request, "accept-encoding"), Some("gzip"));
        let head = format!("Content-Encoding: gzip\r\nContent-Length: {}", body.len());
        write!(stream, "HTTP/1.1 {status}\r\n{head}\r\n\r\n").expect("a reply");
        stream.write_all(body).expect("a body");
        p.ended(eventid);
        assert_mentions(&p.event(eventid, "outputs, message"), &[said]);
    }
}

fn a_request_without_a_body_states_its_length(p: &Project) {
    let web = Web::start();
    let cases = [("POST", Some("0")), ("PUT", Some("0")), ("GET", None)];
    for (method, _) in cases {
        web.task(p, method, "/", &format!("method = '{method}'"), "rerun = 0");
    }
    p.serve();

    for (method, length) in cases {
        p.submit(method, method, "");
        assert_eq!(header(&web.answer("200 OK", ""), "content-length"), length, "{method}");
    }
}

fn a_loopback_request_passes_the_proxy_by(p: &Project) {
    let web = Web::start();
    web.task(p, "GET", "/here", "", "rerun = 0");
    p.controller();
    // The one server is its own proxy too, and a request to a proxy names the whole URL.
    let mut server = p.command(&["taskserver"]);
    server.env_remove("NO_PROXY").env_remove("no_proxy");
    p.spawn(server.envs(["HTTP_PROXY", "http_proxy", "ALL_PROXY"].map(|name| (name, &web.url))));

    p.submit("e", "GET", "");
    assert_eq!(web.answer("200 OK", "").lines().next(), Some("GET /here HTTP/1.1"));
}
