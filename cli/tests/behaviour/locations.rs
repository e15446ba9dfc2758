//! Readers, writers, waits and copies on a real OpenSSH server and a real S3 server.

use rowcall_testkit::{Kind, Process, Project, Remote, assert_mentions, wait_until};

use crate::chunk_support::{GATE, Gate, chunk, failure, ids};

/// Makes the tests `NAME::sftp` and `NAME::s3`, whose projects have the location `far`.
macro_rules! on_both_servers {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            #[ignore = "needs OpenSSH: run scripts/test"]
            fn sftp() {
                $crate::locations::with_remote(rowcall_testkit::Remote::sftp(&[]), super::$test);
            }

            #[test]
            #[ignore = "needs an S3 server: run scripts/test"]
            fn s3() {
                $crate::locations::with_remote(rowcall_testkit::Remote::s3(), super::$test);
            }
        }
    )+};
}
pub(crate) use on_both_servers;

on_both_servers!(
    a_load_goes_on_on_another_host_unless_its_file_has_changed,
    a_download_survives_a_cut_and_a_kill,
    a_written_file_appears_whole_and_once,
    an_upload_survives_a_cut_and_a_kill,
    every_format_is_written_and_read,
    a_wait_rides_out_a_server_that_is_away,
    a_listing_is_read_to_its_end,
    no_value_leads_out_of_the_folder,
);

const SETTINGS: &str = "lease = 2";

pub fn with_remote(remote: Remote, test: fn(&Project, &Remote)) {
    let p = Project::new(env!("CARGO_BIN_EXE_rowcall"), Kind::Sqlite);
    p.settings(&format!("{SETTINGS}\n{}", remote.settings("far")));
    test(&p, &remote);
}

/// A task server that shares no temporary folder with any other.
pub fn host(p: &Project, name: &str) -> Process {
    p.write(&format!("{name}/.keep"), "");
    p.spawn(p.command(&["taskserver", "--name", name]).env("TMPDIR", p.path(name)))
}

pub fn copy(p: &Project, name: &str, keys: &str) {
    p.tasks(&format!("[tasks.{name}]\nkind = 'copy'\n{keys}"));
    p.map(name).step("a", name);
}

/// Bytes that no compression shrinks, and in which a misplaced block shows.
pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

/// Cuts the connection in the middle of a transfer, and then kills its server in the middle.
/// `check` runs at both times.
pub fn cut_and_kill(p: &Project, far: &Remote, map: &str, step_bytes: usize, check: impl Fn()) {
    far.proxy.stall_after(step_bytes);
    let first = host(p, "first");
    p.controller();
    p.submit("e", map, "");
    far.proxy.wait_for_stall();
    check();
    far.proxy.cut();
    far.proxy.stall_after(step_bytes);
    far.proxy.wait_for_stall();
    first.kill();
    far.proxy.cut();
    far.proxy.heal();
    check();
    host(p, "second");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.attempts("e", "attempt, status, server"), ["1|LOST|first", "2|COMPLETED|second"]);
}

fn a_load_goes_on_on_another_host_unless_its_file_has_changed(p: &Project, far: &Remote) {
    p.sql("CREATE TABLE t (id INTEGER)");
    let parts = "reader = { kind = 'csv', location = 'far', path = 'in/*.csv' }\nwriter = { kind = 'table', table = 't' }";
    chunk(p, "LOAD", &format!("{parts}\nprocessors = [{GATE}]\ncommit_every = 10"));
    far.put("in/März 1.csv", ids(50));
    let (gate, first) = (Gate::at(p, 25), host(p, "first"));
    p.controller();
    p.submit("e", "LOAD", "");
    gate.reached();
    p.wait_for("SELECT COUNT(*) FROM t", "20");
    first.kill();
    gate.open();
    far.put("in/März 1.csv", ids(50).replace("\n7\n", "\n8\n"));
    host(p, "second");
    assert_eq!(p.ended("e"), "FAILED");
    assert_mentions(&p.attempts("e", "message").concat(), &["in/März 1.csv has changed"]);

    far.put("in/März 1.csv", ids(50));
    p.obey("e", "RESTART", "");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.text("SELECT COUNT(*), COUNT(DISTINCT id), SUM(id) FROM t"), "50|50|1275");
}

fn a_download_survives_a_cut_and_a_kill(p: &Project, far: &Remote) {
    copy(
        p,
        "FETCH",
        "from = { location = 'far', path = 'out/*.dat' }\nto = { path = 'in/' }\nmove = true",
    );
    let large = noise(20 << 20);
    far.put("out/a.dat", "small");
    far.put("out/b.dat", &large);
    far.put("out/c.txt", "other");
    cut_and_kill(p, far, "FETCH", 3 << 20, || {
        assert!(!p.path("in/a.dat").exists() && !p.path("in/b.dat").exists());
        assert_eq!(far.names().len(), 3);
    });
    assert!(std::fs::read(p.path("in/b.dat")).is_ok_and(|it| it == large));
    assert_eq!(
        (p.read("in/a.dat"), far.names()),
        ("small".to_owned(), vec!["out/c.txt".to_owned()])
    );
    assert_eq!(p.path("in").read_dir().expect("a folder").count(), 2, "a draft is left");
    assert_eq!(
        p.event("e", "outputs"),
        r#"{"bytes":"20971525","count":"2","files":"in/a.dat;in/b.dat"}"#
    );
}

fn an_upload_survives_a_cut_and_a_kill(p: &Project, far: &Remote) {
    copy(p, "SEND", "from = 'out/**/*.dat'\nto = { location = 'far', path = 'in/' }");
    let large = noise(20 << 20);
    p.write("out/x/large.dat", &large);
    p.write("out/empty.dat", "");
    cut_and_kill(p, far, "SEND", 3 << 20, || {
        assert!(far.names().iter().all(|it| it.contains("/.rowcall-")), "{:?}", far.names());
    });
    assert_eq!(far.names(), ["in/empty.dat", "in/x/large.dat"]);
    assert!(far.get("in/x/large.dat") == Some(large) && far.get("in/empty.dat") == Some(vec![]));
}

fn a_written_file_appears_whole_and_once(p: &Project, far: &Remote) {
    let parts = "reader = { kind = 'csv', path = 'in.csv' }\nwriter = { kind = 'csv', location = 'far', path = 'out/a.csv' }";
    chunk(p, "EXPORT", &format!("{parts}\ncommit_every = 500"));
    let lines = (1..=20_000).map(|id| format!("{id},{}\n", "x".repeat(200)));
    let text: String = ["id,note\n".to_owned()].into_iter().chain(lines).collect();
    p.write("in.csv", &text);
    far.put("out/a.csv", "last night's");
    cut_and_kill(p, far, "EXPORT", 1 << 20, || {
        assert_eq!(far.get("out/a.csv").as_deref(), Some(&b"last night's"[..]));
    });
    let written = String::from_utf8(far.get("out/a.csv").expect("the file")).expect("text");
    assert!(written.replace('\r', "") == text);
    assert_eq!(far.names(), ["out/a.csv"]);
    let log = p.rowcall(&["logs", "e"]).ok();
    assert_mentions(&log, &["read 20000, written 20000"]);
}

fn every_format_is_written_and_read(p: &Project, far: &Remote) {
    p.sql("CREATE TABLE t (id INTEGER)");
    p.write("in.csv", ids(30));
    let formats = [("csv", "csv.gz"), ("jsonl", "jsonl"), ("xlsx", "xlsx"), ("parquet", "parquet")];
    for (kind, extension) in formats {
        let there = format!("{{ kind = '{kind}', location = 'far', path = 'a.{extension}' }}");
        chunk(
            p,
            &format!("to-{kind}"),
            &format!(
                "reader = {{ kind = 'csv', path = 'in.csv' }}\nwriter = {there}\ncommit_every = 7"
            ),
        );
        chunk(
            p,
            &format!("from-{kind}"),
            &format!("reader = {there}\nwriter = {{ kind = 'table', table = 't' }}"),
        );
    }
    p.serve();
    for map in formats.iter().flat_map(|(kind, _)| [format!("to-{kind}"), format!("from-{kind}")]) {
        assert_eq!(p.run(&map, &map, ""), "COMPLETED");
    }
    assert_eq!(p.text("SELECT COUNT(*), SUM(id) FROM t"), "120|1860");
    assert_eq!(far.names().len(), 4);
}

fn a_wait_rides_out_a_server_that_is_away(p: &Project, far: &Remote) {
    p.tasks("[tasks.WAIT]\nkind = 'wait'\nlocation = 'far'\nfile = 'in/*.csv'\ndone = 'in/ok'");
    p.map("m").step("a", "WAIT");
    far.put("in/a.csv", "id\n");
    far.proxy.refuse();
    p.serve();
    p.submit("e", "m", "");
    let wait_for_log = |text| wait_until(text, || p.rowcall(&["logs", "e"]).ok().contains(text));
    wait_for_log("the location 'far' is away");
    far.proxy.heal();
    wait_for_log("its marker is not");
    far.put("in/ok", "");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.event("e", "outputs"), r#"{"found":"in/a.csv"}"#);
}

fn a_listing_is_read_to_its_end(p: &Project, far: &Remote) {
    p.tasks("[tasks.WAIT]\nkind = 'wait'\nlocation = 'far'\nfile = 'in/f*'\nstable_for = 0");
    p.map("m").step("a", "WAIT");
    far.put_many("in/f", 1010);
    p.serve();
    assert_eq!(p.run("e", "m", ""), "COMPLETED");
    assert_eq!(p.event("e", "outputs").matches("in/f").count(), 1010);
}

fn no_value_leads_out_of_the_folder(p: &Project, far: &Remote) {
    copy(p, "FETCH", "from = { location = 'far', path = '{name}' }\nto = 'got/'");
    far.put("a", "");
    p.serve();
    for (index, name) in ["../key", "x/../../key", "/etc/hostname"].into_iter().enumerate() {
        let cause = failure(p, &index.to_string(), "FETCH", &format!("name={name}"));
        assert_mentions(&cause, &["is outside the location 'far'"]);
    }
    assert_mentions(
        &failure(p, "glob", "FETCH", "name=*"),
        &["no file matches it in the location 'far'"],
    );
    assert!(!p.path("got").exists());
}

fn fetch(p: &Project, settings: &str, code: i32) -> String {
    p.settings(settings);
    p.rowcall(&["run", "FETCH"]).exits(code)
}

#[test]
#[ignore = "needs OpenSSH: run scripts/test"]
fn a_host_key_and_a_login_are_checked() {
    with_remote(Remote::sftp(&[]), |p, far| {
        copy(p, "FETCH", "from = { location = 'far', path = 'a' }\nto = 'got/'");
        far.put("a", "text");
        let [key, known] =
            ["key", "known_hosts"].map(|it| far.server_file(it).display().to_string());
        let by_password = far
            .settings("far")
            .replace(&format!("key_file = '{key}'"), "password = '${secrets.pw}'")
            + "[secrets]\npw.file = 'pw'";
        p.write("pw", "hunter3");
        let said = fetch(p, &by_password, 1);
        assert!(
            said.contains("refuses the key or password of test") && !said.contains("hunter3"),
            "{said}"
        );

        let other = std::fs::read_to_string(format!("{key}.pub")).expect("another key");
        for (hosts, cause) in
            [(format!("* {other}"), "differs"), (String::new(), "is not in known_hosts")]
        {
            p.write("hosts", hosts);
            assert_mentions(
                &fetch(p, &far.settings("far").replace(&known, "hosts"), 1),
                &[cause, "SHA256:"],
            );
        }
        assert!(!p.path("got").exists());
        p.write("pw", "hunter2");
        fetch(p, &by_password, 0);
        assert_eq!(p.read("got/a"), "text");
    });
}

#[test]
#[ignore = "needs an S3 server: run scripts/test"]
fn a_buckets_credentials_and_certificate_are_checked() {
    with_remote(Remote::s3(), |p, far| {
        copy(p, "FETCH", "from = { location = 'far', path = 'a' }\nto = 'got/'");
        far.put("a", "text");
        let said = fetch(p, &far.settings("far").replace("hunter2", "hunter3"), 1);
        assert!(said.contains("403") && !said.contains("hunter3"), "{said}");
        // Any server with a private certificate will do, since the handshake must fail.
        let endpoint = format!("endpoint = 'https://localhost:{}'\n#", p.mail_server("implicit"));
        let said = fetch(p, &far.settings("far").replace("endpoint =", &endpoint), 1);
        assert_mentions(&said, &["certificate", "ca_file"]);
    });
}

#[test]
#[ignore = "needs OpenSSH: run scripts/test"]
fn a_move_between_two_names_of_one_folder_is_refused() {
    with_remote(Remote::sftp(&[]), |p, far| {
        far.put("a.csv", "1");
        let folder = far.server_file("files");
        p.settings(&format!(
            "{SETTINGS}\nlocations.near.url = 'file://{}'\n{}",
            folder.display(),
            far.settings("far")
        ));
        copy(
            p,
            "MOVE",
            "from = { location = 'far', path = '*.csv' }\nto = { location = 'near', path = './' }\nmove = true",
        );
        p.serve();
        assert_mentions(&failure(p, "e", "MOVE", ""), &["two names of one folder"]);
        assert_eq!(far.names(), ["a.csv"]);
    });
}
