//! The pages, in Chromium. The steps and most assertions are in `testkit/browser/scenarios.py`.

use std::sync::Mutex;

use rowcall_testkit::{Console, Process, Project, Proxy, on_databases, wait_until};

use crate::chunk_support::{LOAD, chunk, ids};

on_databases!(ignore = "needs Chromium: run scripts/test", [sqlite]: an_operator_mends_a_failure, rows_are_written_again_only_when_ticked, markup_stays_text, maps_are_edited_and_schedules_switched);
on_databases!(ignore = "needs Chromium: run scripts/test", [postgres]: an_outage_shows_and_heals);

/// Runs the scenario to its end, and `beside` it.
fn browse(p: &Project, console: &Console, scenario: &str, beside: impl FnOnce(&Process)) {
    // Each keeps a core busy, and all at once would starve every test beside them.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let browser = p.browse(console, scenario);
    beside(&browser);
    browser.wait().ok();
}

fn apply(p: &Project, file: &str) {
    p.write("maps.toml", file);
    p.rowcall(&["apply", "maps.toml"]).ok();
}

fn an_operator_mends_a_failure(p: &Project) {
    p.tasks("[tasks.READ]\nkind = 'command'\nshell = 'echo reading; flock --shared gate true; echo opening; [ $ROWCALL_PARAM_branch != 2 ] || cat arrived'");
    apply(
        p,
        "[maps.nightly.steps]
         read = { task = 'READ', splitby = 'branch', rerun = 'hold' }
         ledger = { map = 'ledger', after = ['read'] }
         [maps.ledger.steps]
         post = { task = 'WORK' }",
    );
    browse(p, &p.listen(&["serve"]), "mend_a_failure", |_| {});
    assert_eq!(p.event("night-1", "status, execution"), "COMPLETED|2");
    assert_eq!(
        p.rows("SELECT command, target, reason FROM bt_commands ORDER BY id"),
        ["RETRY|read[2]|the file has come", "RESTART|ledger|NULL"]
    );
    assert_eq!(p.starts(), ["night-1/ledger/post"; 2]);
}

fn rows_are_written_again_only_when_ticked(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER)");
    p.write("in.csv", ids(6));
    chunk(p, "LOAD", LOAD);
    let console = p.listen(&["serve"]);
    assert_eq!(p.run("e", "LOAD", ""), "COMPLETED");
    browse(p, &console, "write_rows_again", |_| {});
    assert_eq!((p.ended("e"), p.count("t")), ("COMPLETED".into(), 12));
    assert_eq!(p.rows("SELECT result = 'OK' FROM bt_commands ORDER BY id"), ["0", "1"]);
}

fn markup_stays_text(p: &Project) {
    const MARKUP: &str = "<img src=x onerror=alert(1)>年报";
    p.tasks("[tasks.SAY]\nkind = 'command'\nshell = 'echo \"$ROWCALL_PARAM_note\"; [ $ROWCALL_NODE = fine ]'");
    apply(
        p,
        &format!(
            "[maps.'{MARKUP}']\nname = '{MARKUP}'\nparams = {{ usual = '{MARKUP}' }}\n[maps.'{MARKUP}'.steps]
             say = {{ task = 'SAY', alias = '{MARKUP}', splitby = 'note' }}
             [schedules.'{MARKUP}']\nmap = '{MARKUP}'\ncron = '0 0 1 1 *'"
        ),
    );
    let console = p.listen(&["serve", "--name", MARKUP]);
    assert_eq!(p.run(MARKUP, MARKUP, &format!("note={MARKUP}")), "FAILED");
    assert_ne!(p.order(MARKUP, MARKUP, MARKUP, ""), "OK");
    browse(p, &console, "see_markup_as_text", |_| {});
}

fn maps_are_edited_and_schedules_switched(p: &Project) {
    browse(p, &p.listen(&["serve"]), "edit_and_switch", |_| {});
    assert_eq!(
        p.rows("SELECT relaid FROM bt_treenodemaprela ORDER BY 1"),
        ["load", "post", "report"]
    );
    assert_eq!(p.text("SELECT scheduleid, enabled FROM bt_schedules"), "close|0");
}

fn an_outage_shows_and_heals(p: &Project) {
    let proxy = Proxy::before(p);
    p.settings_at(&proxy.url, "");
    p.submit("before", "m", "");
    browse(p, &p.console(), "ride_out_an_outage", |browser| {
        let hear =
            |word| wait_until(word, || browser.stdout().contains(word) || !browser.is_running());
        hear("all is well");
        proxy.refuse();
        hear("the outage shows");
        p.submit("meanwhile", "m", "");
        proxy.heal();
    });
}
