//! What a process does when its terminal hangs up.

use rowcall_testkit::{Project, Signal, on_databases};

on_databases!([sqlite]: servers_go_on_after_sighup, run_finishes_its_event_after_its_terminal_has_closed);

fn servers_go_on_after_sighup(p: &Project) {
    p.map("m").step("a", "WORK");
    let hold = p.hold("e/a");
    let [controller, server] = p.serve();
    p.submit("e", "m", "");
    p.wait_for_start("e/a");
    let processes = [server, p.console().process, p.listen(&["serve"]).process, controller];
    for process in &processes {
        process.signal(Signal::SIGHUP);
        process.wait_for_log("SIGHUP");
    }
    hold.release();
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.starts(), ["e/a"]);
    for process in &processes {
        process.terminate().ok();
    }
}

/// Runs a program on a terminal of its own, closes that once a task has started, and exits as the
/// program does.
const ON_A_TERMINAL: &str = r#"
import os, pty, select, sys
pid, terminal = pty.fork()
if pid == 0:
    os.execv(sys.argv[1], sys.argv[1:])
while not os.path.exists("trace"):
    if select.select([terminal], [], [], 0.02)[0]:
        os.read(terminal, 4096)
os.close(terminal)
print("closed", file=sys.stderr, flush=True)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"#;

fn run_finishes_its_event_after_its_terminal_has_closed(p: &Project) {
    let map = p.map("m");
    map.step("a", "WORK");
    map.step("b", "WORK").after("a");
    let hold = p.hold("e/a");
    let args = ["-c", ON_A_TERMINAL, env!("CARGO_BIN_EXE_rowcall"), "run", "m", "--event-id", "e"];
    let run = p.spawn(&mut p.program("python3", &args));
    run.wait_for_log("closed");
    hold.release();
    run.wait().ok();
    assert_eq!(p.event("e", "status"), "COMPLETED");
    assert_eq!(p.starts(), ["e/a", "e/b"]);
}
