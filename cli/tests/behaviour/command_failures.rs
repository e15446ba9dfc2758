//! Commands that fail or cannot start, and what their messages say.

use std::os::unix::fs::PermissionsExt;

use rowcall_testkit::{Project, assert_mentions, on_databases};

use crate::chunk_support::{LOAD, chunk, failure, ids};

on_databases!([sqlite]:
    a_script_stops_at_its_first_failure,
    earlier_output_is_not_given_as_the_cause,
    on_a_terminal_commands_lead_a_session,
    without_a_terminal_commands_lead_only_a_group,
    what_keeps_a_program_from_starting_is_named,
    what_keeps_a_program_from_starting_on_a_terminal_is_named,
);
on_databases!(ignore = "needs Java: run scripts/test", [sqlite]: a_stack_trace_gives_its_exception_and_root_cause);

/// Defines a command, and a map of that name whose one step, `a`, runs it.
pub fn command(p: &Project, name: &str, keys: &str) {
    p.tasks(&format!("[tasks.{name}]\nkind = 'command'\n{keys}"));
    p.map(name).step("a", name);
}

fn a_script_stops_at_its_first_failure(p: &Project) {
    command(p, "strict", "shell = '''\ncp missing x\necho sent > sent\n'''");
    command(p, "lenient", "shell = '''\nset +e\ncp missing x\necho sent > sent\n'''");
    p.serve();

    assert_mentions(&failure(p, "e", "strict", ""), &["exit status 1; ", ": cp: ", "`set +e`"]);
    assert!(!p.path("sent").exists());
    assert_eq!(p.run("f", "lenient", ""), "COMPLETED");
    assert!(p.path("sent").exists());
}

fn earlier_output_is_not_given_as_the_cause(p: &Project) {
    command(p, "silent", "shell = 'echo all fine; grep -q z /dev/null; echo sent'");
    command(p, "tolerated", "shell = 'python3 -c 1/0 || true; echo ok; echo disk full; exit 4'");
    p.serve();

    let message = failure(p, "e", "silent", "");
    assert_mentions(&message, &["exit status 1; the script's output ends with: all fine"]);
    assert_eq!(failure(p, "f", "tolerated", ""), "exit status 4: disk full");
}

/// Starts a task server in a session of its own, so that the tests' terminal does not matter.
fn serve(p: &Project, has_terminal: bool) {
    // The server is this very process, which takes a new terminal and keeps its other end open.
    let take_terminal = "other_end, terminal = os.openpty()\n\
                         os.set_inheritable(other_end, True)\n\
                         fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)\n\
                         os.dup2(terminal, 0)";
    let start = format!(
        "import fcntl, os, sys, termios\nos.setsid()\n{}\nos.execv(sys.argv[1], sys.argv[1:])",
        if has_terminal { take_terminal } else { "" }
    );
    p.controller();
    p.spawn(
        &mut p.program("python3", &["-c", &start, env!("CARGO_BIN_EXE_rowcall"), "taskserver"]),
    );
}

/// Commands and program processors have this group and session, and find no terminal to wait for.
fn assert_group_and_session(p: &Project, has_terminal: bool, expected: &str) {
    p.sql("CREATE TABLE t (id INTEGER)");
    p.write("in.csv", ids(1));
    p.write("leads.sh", format!(r#"[ "$(cut -d' ' -f5,6 /proc/$$/stat)" = "{expected}" ] && cat"#));
    command(p, "command", "run = ['sh', 'leads.sh']");
    let processors = "processors = [{ kind = 'program', run = ['sh', 'leads.sh'] }]";
    chunk(p, "chunk", &format!("{processors}\n{LOAD}"));
    command(p, "ask", "shell = 'read -r answer < /dev/tty'");
    serve(p, has_terminal);

    assert_eq!([p.run("e", "command", ""), p.run("f", "chunk", "")], ["COMPLETED"; 2]);
    assert_mentions(&failure(p, "g", "ask", ""), &["/dev/tty"]);
}

fn on_a_terminal_commands_lead_a_session(p: &Project) {
    assert_group_and_session(p, true, "$$ $$");
}

fn without_a_terminal_commands_lead_only_a_group(p: &Project) {
    assert_group_and_session(p, false, "$$ $PPID");
}

fn a_stack_trace_gives_its_exception_and_root_cause(p: &Project) {
    p.write(
        "Post.java",
        r#"class Post { public static void main(String[] arguments) {
               throw new IllegalStateException("cannot post", new java.io.IOException("disk full"));
           } }"#,
    );
    p.write(
        "post.py",
        "try: {}['rate']\nexcept KeyError as e: raise ValueError('cannot post') from e",
    );
    command(p, "java", "run = ['java', 'Post.java']");
    command(p, "python", "run = ['python3', 'post.py']");
    p.serve();

    assert_eq!(
        failure(p, "e", "java", ""),
        "exit status 1: java.lang.IllegalStateException: cannot post; \
         caused by java.io.IOException: disk full"
    );
    assert_eq!(
        failure(p, "f", "python", ""),
        "exit status 1: ValueError: cannot post; caused by KeyError: 'rate'"
    );
}

fn what_keeps_a_program_from_starting_is_named(p: &Project) {
    assert_faults_of_starting_are_named(p, false);
}

fn what_keeps_a_program_from_starting_on_a_terminal_is_named(p: &Project) {
    assert_faults_of_starting_are_named(p, true);
}

fn assert_faults_of_starting_are_named(p: &Project, has_terminal: bool) {
    let cases = [
        ("alien", "#!/no/such/perl\n", 0o755, "'/no/such/perl' on its #! line is missing"),
        ("windows", "#!/bin/sh\r\ntrue\r\n", 0o755, "CRLF"),
        ("bare", "true\n", 0o755, "without a #! line"),
        ("plain", "#!/bin/sh\n", 0o644, "chmod +x"),
    ];
    for (name, text, mode, _) in cases {
        p.write(name, text);
        std::fs::set_permissions(p.path(name), PermissionsExt::from_mode(mode)).expect("a mode");
        command(p, name, &format!("run = ['./{name}']"));
    }
    p.write("release/tasks.toml", "[tasks.HOMELESS]\nkind = 'command'\nshell = 'true'");
    p.map("homeless").step("a", "HOMELESS");
    p.settings("taskserver.task_files = ['taskdefine.toml', 'release/tasks.toml']");
    serve(p, has_terminal);

    for (name, _, _, message) in cases {
        assert_mentions(&failure(p, name, name, ""), &["cannot start", message]);
    }
    std::fs::remove_dir_all(p.path("release")).expect("a folder");
    let message = failure(p, "e", "homeless", "");
    assert_mentions(&message, &["working folder", "release is missing"]);
    assert!(!message.contains("#!"), "{message}");
}
