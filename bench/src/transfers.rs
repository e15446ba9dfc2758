//! One large file to a server and back, timed as a whole `rowcall run`, beside `sftp` and `rclone`.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use rowcall_testkit::Server;

use crate::peers::Peer;
use crate::report::{Figure, Results};
use crate::rig::{Bench, Rig};

const MEGABYTES: usize = 1000;

const INSTALL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers/install");

/// Makes the file `in`, of bytes that no compression shrinks, and the maps `upload` and `download`.
fn prepare<'a>(rig: &'a Rig, location: &str) -> Bench<'a> {
    let bench = rig.bench(None);
    let (mut file, mut block) =
        (File::create(bench.path("in")).expect("a file"), vec![0; 1_000_000]);
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..rig.scaled(MEGABYTES) {
        random.fill(&mut block);
        file.write_all(&block).expect("room for the file");
    }
    bench.settings(&format!("[locations.far]\n{location}"));
    let far = "{ location = 'far', path = 'own' }";
    for (name, from, to) in [("upload", "'in'", far), ("download", far, "'out'")] {
        bench.tasks(&format!("[tasks.{name}]\nkind = 'copy'\nfrom = {from}\nto = {to}"));
        bench.map(name).step("A", name);
    }
    bench
}

/// The peer's commands send the file `in`, and fetch it again as `out`.
fn time(
    bench: &Bench,
    rig: &Rig,
    results: &mut Results,
    (protocol, program): (&str, &'static str),
    peer: [Command; 2],
) {
    let megabytes = rig.scaled(MEGABYTES) as f64;
    // No side should pay for writing out what the one before it has left in the cache.
    let timed = |command: &Command| {
        assert!(Command::new("sync").status().expect("sync").success());
        bench.time_whole(command)
    };
    for (way, command) in ["upload", "download"].into_iter().zip(peer) {
        let verify = || {
            if way == "download" {
                assert!(bench.program("cmp", &["in", "out"]).status().expect("cmp").success());
                fs::remove_file(bench.path("out")).expect("the output can be removed");
            }
        };
        // A figure's name lasts as long as the program.
        let name = |by: &str| &*format!("{protocol} {way}{by}").leak();
        let (work, run) = (Figure::new(name(""), "MB/s"), timed(&bench.command(&["run", way])));
        verify();
        results.add_with_cost(work, rig.kind, megabytes / run.seconds, run.cost);
        results.add_highest(
            Figure::new(name(", peak memory"), "MB").at_most(100.0),
            rig.kind,
            run.cost.megabytes,
        );
        let peer = Peer::new(program, name(&format!(" by {program}")), work).goal(0.8);
        if peer.is_wanted(rig) {
            let run = timed(&command);
            verify();
            peer.record(results, rig.kind, megabytes / run.seconds, run.cost);
        }
    }
}

pub fn sftp(rig: &Rig, results: &mut Results) {
    let server = Server::sshd(&[]);
    let [key, hosts, files] =
        ["key", "known_hosts", "files"].map(|it| server.path(it).display().to_string());
    let bench = prepare(
        rig,
        &format!("url = '{}'\nkey_file = '{key}'\nknown_hosts = '{hosts}'", server.url),
    );
    let (address, hosts) =
        (server.url.replace(&files, ""), format!("-oUserKnownHostsFile={hosts}"));
    // With -f it waits for the disk, as Rowcall does.
    let peer = [("put", format!("put in {files}/peer")), ("get", format!("get {files}/peer out"))]
        .map(|(script, line)| {
            bench.write(script, line);
            bench.program(
                "sftp",
                &["-qf", "-F/dev/null", "-i", &key, &hosts, "-b", script, &address],
            )
        });
    time(&bench, rig, results, ("SFTP", "sftp"), peer);
}

pub fn s3(rig: &Rig, results: &mut Results) {
    let server = Server::s3();
    let (endpoint, bucket) = server.url.rsplit_once('/').expect("a bucket");
    let keys = "access_key_id = 'test'\nsecret_access_key = 'hunter2'";
    let bench = prepare(rig, &format!("url = 's3://{bucket}'\nendpoint = '{endpoint}'\n{keys}"));
    let keys = keys.replace('\'', "");
    bench.write(
        "rclone.conf",
        format!("[far]\ntype = s3\nprovider = SeaweedFS\nendpoint = {endpoint}\n{keys}"),
    );
    let installed = Command::new(INSTALL).arg("rclone").output().expect("the peers' script");
    let rclone = format!("{}/env/bin/rclone", String::from_utf8_lossy(&installed.stdout).trim());
    let far = format!("far:{bucket}/peer");
    let first = format!("far:{bucket}/first");
    let [mut first, upload, download] =
        [["in", &first], ["in", &far], [&far, "out"]].map(|[from, to]| {
            let mut command =
                bench.program(&rclone, &["--config", "rclone.conf", "copyto", from, to]);
            command.env("NO_PROXY", "127.0.0.1").env_remove("AWS_CA_BUNDLE");
            command
        });
    // A new server makes its volumes during the first upload, whoever sends it.
    assert!(first.status().expect("rclone").success());
    time(&bench, rig, results, ("S3", "rclone"), [upload, download]);
}
