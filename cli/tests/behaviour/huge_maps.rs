//! Maps with far more steps than the limit.

#![allow(clippy::unwrap_used, reason = "these are tests, though a macro makes them so")]

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};

on_databases!([sqlite]: a_huge_file_is_refused_in_little_memory);
on_every_database!(huge_stored_maps_are_refused_in_little_memory);

const MOST_KILOBYTES: usize = 200_000;
const REFUSAL: &str = "over 50000 steps";

/// Runs a program, and prints the most kilobytes that it had in memory.
const MEASURED: &str = "import resource, subprocess, sys
code = subprocess.call(sys.argv[1:], stdout=sys.stderr)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(code)";

#[track_caller]
fn assert_refused(p: &Project, args: &[&str]) {
    let mut command = p.program("python3", &["-c", MEASURED, env!("CARGO_BIN_EXE_rowcall")]);
    let output = p.spawn(command.args(args)).wait();
    let kilobytes: usize = output.stdout.trim().parse().unwrap();
    assert_mentions(&output.exits(1), &["'huge'", REFUSAL]);
    assert!(kilobytes < MOST_KILOBYTES, "{args:?} took {kilobytes} kB");
}

fn a_huge_file_is_refused_in_little_memory(p: &Project) {
    let steps = |count, body: &str| -> String {
        (0..count).map(|number| format!("s{number} = {body}\n")).collect()
    };
    p.write("flat.toml", format!("[maps.huge.steps]\n{}", steps(500_000, "{ task = 'NOOP' }")));
    for command in ["check", "apply", "run", "graph"] {
        assert_refused(p, &[command, "flat.toml"]);
    }

    let (mut nested, part) = ("[maps.huge.steps]\n".to_owned(), steps(25_000, "{task='NOOP'}"));
    nested.extend((0..20).map(|number| format!("s{number} = {{ map = 'part{number}' }}\n")));
    nested.extend((0..20).map(|number| format!("[maps.part{number}.steps]\n{part}")));
    p.write("nested.toml", nested);
    assert_refused(p, &["apply", "nested.toml"]);

    let text = format!("[maps.huge.steps]\n{}", steps(100_000, "{}"));
    p.console().post("/api/maps", serde_json::json!({ "text": text })).refuses(422, REFUSAL);
    assert_eq!(p.count("bt_nodemap"), 0);
}

fn huge_stored_maps_are_refused_in_little_memory(p: &Project) {
    p.map("huge").step("a", "NOOP");
    p.map("small").step("a", "NOOP");
    // Filling a server takes long, and any number past the limit is refused in the same way.
    let copies = p.kind.pick(500, 60, 60);
    let digits = (0..10).map(|it| format!("SELECT {it} AS n")).collect::<Vec<_>>().join(" UNION ");
    let number = "a.n * 100000 + b.n * 10000 + c.n * 1000 + d.n * 100 + e.n * 10 + f.n";
    p.sql(&format!(
        "INSERT INTO bt_treenodemaprela (nodemapid, relaid, sourceid) WITH digits AS ({digits}) \
         SELECT 'huge', {number}, 'huge.a' \
         FROM digits a, digits b, digits c, digits d, digits e, digits f \
         WHERE a.n * 100 + b.n * 10 + c.n < {copies}"
    ));
    for args in [&["run", "huge"][..], &["graph", "huge"], &["check"]] {
        assert_refused(p, args);
    }

    let [controller, _] = p.serve();
    assert_eq!(p.run("e", "huge", ""), "REJECTED");
    assert_mentions(&p.event("e", "message"), &[REFUSAL]);
    assert_eq!(p.run("f", "small", ""), "COMPLETED");
    let status = std::fs::read_to_string(format!("/proc/{}/status", controller.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let kilobytes: usize = peak.trim().trim_end_matches(" kB").parse().unwrap();
    assert!(kilobytes < MOST_KILOBYTES, "the controller took {kilobytes} kB");
}
