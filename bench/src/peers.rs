//! Other engines, each timed by the peers' own script on a fresh database of the same server.

use std::process::{Command, Stdio};

use rowcall_testkit::Kind;

use crate::report::{Figure, Results};
use crate::rig::Rig;

/// Times a peer, if there are peers and the rig is PostgreSQL. `field` is a key of its JSON line.
pub fn time(
    rig: &Rig,
    results: &mut Results,
    figure: Figure,
    workload: &str,
    size: usize,
    field: &str,
) {
    let Some(folder) = rig.peers.as_ref().filter(|_| rig.kind == Kind::Postgres) else { return };
    let database = rig.database();
    let mut command = Command::new(folder.join("run"));
    command.args([figure.name, workload, &database.url, &rig.scaled(size).to_string()]);
    let output = command.stderr(Stdio::inherit()).output().expect("the peers' script");
    assert!(output.status.success(), "{} failed", figure.name);
    let printed = String::from_utf8_lossy(&output.stdout);
    let line: serde_json::Value =
        serde_json::from_str(printed.lines().last().unwrap_or_default()).expect("a JSON line");
    results.add(
        figure,
        rig.kind,
        line[field].as_f64().unwrap_or_else(|| panic!("no {field} in {line}")),
    );
}
