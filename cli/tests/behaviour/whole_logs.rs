//! Logs that are too long for the database are kept whole in files.

use rowcall_testkit::{
    Project, Remote, assert_mentions, on_databases, on_every_database, wait_until,
};

use crate::docs::sh;
use crate::locations::on_both_servers;

on_every_database!(a_long_log_is_kept_masked_and_purged);
on_databases!([sqlite]: the_folder_keeps_to_its_size, a_dead_servers_log_is_read_as_far_as_it_came);
on_both_servers!(a_log_is_kept_in_a_location);

/// Prints 1.4 MB, with an error in the middle.
fn noisy(p: &Project, then: &str) -> String {
    let script = format!("seq -f é%g 1 90000; echo ERROR $TOKEN; seq -f é%g 90001 180000; {then}");
    p.tasks(&format!(
        "[tasks.NOISY]\nkind = 'command'\nenv.TOKEN = 'hunter2-token'\nshell = '{script}'"
    ));
    p.map("m").step("a", "NOISY");
    let lines = |numbers: std::ops::RangeInclusive<u32>| {
        numbers.map(|it| format!("é{it}\n")).collect::<String>()
    };
    lines(1..=90_000) + "ERROR ***\n" + &lines(90_001..=180_000)
}

fn full(p: &Project, eventid: &str) -> String {
    p.rowcall(&["logs", eventid, "--full"]).ok().replace("==> a, attempt 1 <==\n", "")
}

fn files(p: &Project) -> usize {
    p.path("rowcall-logs").read_dir().map_or(0, Iterator::count)
}

fn a_long_log_is_kept_masked_and_purged(p: &Project) {
    let printed = noisy(p, "true");
    p.serve();
    assert_eq!([p.run("e", "m", ""), p.run("f", "m", "")], ["COMPLETED"; 2]);
    let cut = p.rowcall(&["logs", "e"]).ok();
    assert!(!cut.contains("ERROR") && cut.contains("`rowcall logs --full` reads them from /"));
    assert!(full(p, "e") == printed);
    assert_eq!(sh(p, "gzip -dc rowcall-logs/* | grep ERROR"), "ERROR ***\n".repeat(2));

    p.rowcall(&["purge", "e"]).ok();
    assert!(files(p) == 1 && full(p, "f") == printed);
}

fn the_folder_keeps_to_its_size(p: &Project) {
    p.settings("log.folder_mb = 1");
    p.tasks("[tasks.NOISE]\nkind = 'command'\nshell = 'head -c $ROWCALL_PARAM_n /dev/urandom | od -An -tx8 -v'");
    p.map("m").step("a", "NOISE");
    p.serve();
    for eventid in ["1", "2", "3"] {
        assert_eq!(p.run(eventid, "m", "n=250000"), "COMPLETED");
    }
    assert_eq!(full(p, "3").lines().count(), 15_625);
    assert_mentions(
        &p.rowcall(&["logs", "1", "--full"]).exits(1),
        &["bytes left out", "deleted to make room"],
    );

    assert_eq!(p.run("large", "m", "n=2000000"), "COMPLETED");
    assert_mentions(&full(p, "large"), &["bytes left out", "outgrow log.folder_mb"]);
    let bytes: u64 = sh(p, "cat rowcall-logs/* | wc -c").trim().parse().expect("a number");
    assert!(bytes < 1100 << 10, "{bytes}");
}

fn a_dead_servers_log_is_read_as_far_as_it_came(p: &Project) {
    let printed = noisy(p, "sleep 600");
    p.settings("lease = 2");
    let [_, server] = p.serve();
    p.submit("e", "m", "");
    wait_until("the last line", || p.rowcall(&["logs", "e"]).ok().contains("é180000\n"));
    assert!(full(p, "e") == printed);
    server.kill();
    assert_eq!(p.ended("e"), "FAILED");
    assert!(full(p, "e").starts_with(&printed));
}

fn a_log_is_kept_in_a_location(p: &Project, far: &Remote) {
    let printed = noisy(p, "false");
    p.settings(&format!(
        "lease = 2\nlog.location = 'far'\ncontroller.retention = '1s'\n{}",
        far.settings("far")
    ));
    p.serve();
    assert_eq!(p.run("e", "m", ""), "FAILED");
    assert_eq!((far.names().len(), files(p)), (1, 0));
    assert_mentions(&p.rowcall(&["logs", "e"]).ok(), &["in the location 'far'"]);
    assert!(full(p, "e").starts_with(&(printed.clone() + "--> FAILED")));
    let console = p.console();
    assert_eq!(console.read("/api/events/e/logs")["has_file"], true);
    let url = format!("http://{}/api/events/e/logs/whole?target=a", console.address);
    assert!(sh(p, &format!("curl -sf --noproxy '*' -H '{}' '{url}'", console.bearer())) == printed);

    p.obey("e", "ABANDON", "");
    wait_until("the purge", || far.names().is_empty());
}
