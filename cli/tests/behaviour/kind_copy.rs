//! The `copy` kind between local folders, and `save` in the `http` kind. `locations.rs` has servers.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};

use crate::chunk_support::{failure, trigger};
use crate::kind_http::{Web, header};
use crate::locations::copy;

on_databases!([postgres, mariadb, mysql]: a_copy_that_is_cut_off_delivers_each_file_once);
on_every_database!(moves_at_once_to_one_name_lose_no_file);
on_databases!([sqlite]:
    a_move_replaces_no_other_delivery,
    a_copy_cannot_meet_its_own_files,
    a_split_cannot_deliver_one_name_twice,
    a_private_file_stays_private,
    a_reply_that_is_not_the_file_is_not_saved,
    the_next_step_is_split_by_the_files,
    a_download_appears_only_when_it_is_whole,
);

fn a_copy_that_is_cut_off_delivers_each_file_once(p: &Project) {
    copy(p, "MOVE", "from = 'in/*'\nto = 'out/'\nmove = true");
    p.write("in/a", "1");
    p.write("in/b", "2");
    // The task fails when it notes that its files are published.
    trigger(p, "INSERT ON bt_marks", "NEW.payload = ''");
    p.serve();
    assert_mentions(&failure(p, "e", "MOVE", ""), &["not tonight"]);
    p.sql("DELETE FROM faults");
    std::fs::rename(p.path("out/a"), p.path("fetched")).expect("a delivered file");
    p.write("in/c", "late");
    p.obey("e", "RESTART", "");
    assert_eq!(p.ended("e"), "FAILED");
    assert_mentions(
        &p.attempts("e", "message").concat(),
        &["out/a may have been delivered and fetched"],
    );
    assert!(!p.path("out/a").exists() && p.path("in/a").exists());

    std::fs::rename(p.path("fetched"), p.path("out/a")).expect("the file");
    p.obey("e", "RESTART", "");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_mentions(&p.event("e", "outputs"), &[r#""files":"out/a;out/b""#]);
    assert_eq!(["in/a", "in/b", "in/c", "out/c"].map(|it| p.read(it)), ["", "", "late", ""]);
}

fn a_move_replaces_no_other_delivery(p: &Project) {
    copy(p, "MOVE", "from = 'in/*'\nto = 'out/'\nmove = true");
    copy(p, "COPY", "from = 'in/a'\nto = 'out/b'");
    for (name, text) in [("in/a", "new"), ("in/b", "two"), ("out/b", "one")] {
        p.write(name, text);
    }
    p.serve();
    assert_mentions(&failure(p, "e", "MOVE", ""), &["out/b is there already", "replace = true"]);
    assert_eq!(p.path("out").read_dir().expect("a folder").count(), 1);
    assert_eq!(p.run("f", "COPY", ""), "COMPLETED");
    assert_eq!(p.read("out/b"), "new");

    p.write("out/b", "two");
    for target in ["", "a"] {
        p.obey("e", "RESTART", target);
        assert_eq!(p.ended("e"), "COMPLETED");
        assert_mentions(&p.event("e", "outputs"), &["out/a;out/b"]);
    }
    assert_eq!(p.path("in").read_dir().expect("a folder").count(), 0);
    assert_mentions(&failure(p, "g", "MOVE", ""), &["in/*: no file matches it"]);
}

fn a_copy_cannot_meet_its_own_files(p: &Project) {
    p.settings("locations.same.url = 'file:link'");
    copy(p, "SELF", "from = 'in/a'\nto = { location = 'same', path = './' }\nmove = true");
    copy(p, "BELOW", "from = 'in/**'\nto = 'in/done/'");
    copy(p, "ONE", "from = 'in/*'\nto = 'out'");
    p.write("in/a", "1");
    p.write("in/b", "2");
    std::os::unix::fs::symlink("in", p.path("link")).expect("a link");
    p.serve();
    assert_mentions(&failure(p, "e", "SELF", ""), &["name another folder"]);
    assert_mentions(&failure(p, "f", "BELOW", ""), &["in/done/a, which from matches too"]);
    assert_mentions(&failure(p, "g", "ONE", ""), &["2 files match in/*", "as out/"]);
    assert_eq!(p.read("in/a"), "1");
}

fn the_next_step_is_split_by_the_files(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER)");
    p.tasks(
        "[tasks.FETCH]\nkind = 'copy'\nfrom = 'in/*'\nto = 'work/'\n\
         [tasks.LOAD]\nkind = 'chunk'\nreader = { kind = 'csv', path = '{files}' }\n\
         writer = { kind = 'table', table = 't' }",
    );
    let map = p.map("m");
    map.step("fetch", "FETCH");
    map.step("load", "LOAD").after("fetch").splitby("files");
    p.write("in/1..3", "id\n1\n");
    p.write("in/b, [2].csv", "id\n2\n");
    p.serve();
    assert_eq!(p.run("e", "m", ""), "COMPLETED");
    assert_eq!(p.text("SELECT SUM(id) FROM t"), "3");
    p.write("in/a;b", "");
    assert_mentions(&failure(p, "f", "m", ""), &["a;b"]);
    assert_eq!(p.path("work").read_dir().expect("a folder").count(), 2);
}

fn a_download_appears_only_when_it_is_whole(p: &Project) {
    let web = Web::start();
    web.task(
        p,
        "GET",
        "/rates",
        "save = 'in/{day}.csv'\naccept = [200, 404]\ntimeout = '2s'",
        "rerun = 0",
    );
    p.write("in/1.csv", "old");
    p.serve();
    for (eventid, hangs_up, cause) in
        [("cut", true, "in/1.csv is not saved"), ("stall", false, "stalled for 2s")]
    {
        p.submit(eventid, "GET", "day=1");
        let (request, mut stream) = web.next();
        assert_eq!(header(&request, "accept-encoding"), Some("identity"));
        write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf").expect("a reply");
        let _open = Some(stream).filter(|_| !hangs_up);
        assert_eq!(p.ended(eventid), "FAILED");
        assert_mentions(&p.attempts(eventid, "message").concat(), &[cause]);
    }
    p.submit("none", "GET", "day=1");
    web.answer("404 Not Found", "no rates");
    assert_eq!(p.ended("none"), "COMPLETED");
    assert_eq!(p.event("none", "outputs"), r#"{"saved":"","status":"404"}"#);
    assert_eq!(
        (p.read("in/1.csv"), p.path("in").read_dir().expect("a folder").count()),
        ("old".to_owned(), 1)
    );

    let body = "0123456789".repeat(2_000_000);
    p.submit("whole", "GET", "day=1");
    web.answer("200 OK", &body);
    assert_eq!(p.ended("whole"), "COMPLETED");
    assert!(p.read("in/1.csv") == body && p.event("whole", "outputs").contains("in/1.csv"));
}

fn moves_at_once_to_one_name_lose_no_file(p: &Project) {
    p.tasks("[tasks.MOVE]\nkind = 'copy'\nfrom = 'in/{n}/pay'\nto = 'out/'\nmove = true");
    p.map("m").step("a", "MOVE").splitby("n").set("rerun = 1");
    (1..=6).for_each(|n| p.write(&format!("in/{n}/pay"), n.to_string()));
    p.serve();
    assert_eq!(p.run("e", "m", "n=1..6"), "COMPLETED");
    let left = (1..=6).map(|n| p.read(&format!("in/{n}/pay")));
    let mut contents: Vec<_> = left.chain([p.read("out/pay")]).collect();
    contents.sort();
    assert_eq!(contents.concat(), "123456");
    assert_eq!(p.nodes("e", "done, failed"), ["1|5"]);
    assert_eq!(p.count("bt_marks WHERE runkey = 'reserved'"), 0);
}

fn a_split_cannot_deliver_one_name_twice(p: &Project) {
    p.tasks("[tasks.COPY]\nkind = 'copy'\nfrom = 'in/{n}/pay'\nto = 'out/'");
    p.map("m").step("a", "COPY").splitby("n");
    (1..=2).for_each(|n| p.write(&format!("in/{n}/pay"), n.to_string()));
    p.serve();
    assert_mentions(&failure(p, "e", "m", "n=1..2"), &["delivers out/pay too"]);
}

fn a_private_file_stays_private(p: &Project) {
    copy(p, "MOVE", "from = 'in/a'\nto = 'out/'\nmove = true");
    p.write("in/a", "1");
    std::fs::set_permissions(p.path("in/a"), PermissionsExt::from_mode(0o600)).expect("a file");
    p.serve();
    assert_eq!(p.run("e", "MOVE", ""), "COMPLETED");
    assert_eq!(p.path("out/a").metadata().expect("a file").permissions().mode() & 0o777, 0o600);
}

fn a_reply_that_is_not_the_file_is_not_saved(p: &Project) {
    let web = Web::start();
    web.task(p, "GET", "/rates", "save = 'rates.csv'", "rerun = 0");
    p.serve();
    for (status, cause) in [("206 Partial Content", "only a part"), ("204 No Content", "no file")] {
        p.submit(status, "GET", "");
        web.answer(status, "");
        assert_eq!(p.ended(status), "FAILED");
        assert_mentions(&p.event(status, "message"), &[cause]);
    }
    crate::docs::sh(p, "printf 'id\\n1\\n' | gzip > body");
    let body = std::fs::read(p.path("body")).expect("a file");
    for (eventid, body, status) in
        [("cut", &body[..body.len() - 9], "FAILED"), ("whole", &body, "COMPLETED")]
    {
        assert!(!p.path("rates.csv").exists());
        p.submit(eventid, "GET", "");
        let (_, mut stream) = web.next();
        let head = format!(
            "HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        stream.write_all(&[head.as_bytes(), body].concat()).expect("a reply");
        assert_eq!(p.ended(eventid), status);
    }
    assert_eq!(p.read("rates.csv"), "id\n1\n");
}
