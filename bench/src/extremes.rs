//! Single inputs at or past the limits, and events that only wait.

use std::time::Duration;

use crate::growth::millis;
use crate::report::{Figure, Results};
use crate::rig::{CAPACITY, Rig};
use crate::usage;

const POLL: Duration = Duration::from_millis(5);

/// A small event is submitted just behind one whose 100 parallel steps all have a 14 MB parameter.
pub fn large_parameter(rig: &Rig, results: &mut Results) {
    let bench = rig.bench(None);
    let map = bench.map("parallel");
    for step in 0..100 {
        map.step(&step.to_string(), "NOOP");
    }
    let states = std::iter::successors(Some(1_u64), |it| Some(it * 48_271 % 0x7fff_ffff));
    let letters = states.map(|state| char::from(b'a' + (state % 26) as u8));
    let value: String = letters.take(rig.scaled(14_000_000)).collect();
    let (controller, _server) = (bench.controller(), bench.ready_taskserver());
    controller.wait_for_log("leading");
    bench.submit("large", "parallel", &format!("value={value}"));
    let waited = millis(|| bench.await_batch(&bench.insert("small", "one", (1, 1), &[])));
    bench.await_event("large", POLL);
    results.add(Figure::new("An event behind a 14 MB parameter", "ms"), rig.kind, waited);
    let memory = usage::peak_megabytes(controller.pid());
    results.add(Figure::new("Controller's memory with that parameter", "MB"), rig.kind, memory);
}

pub fn suspended(rig: &Rig, results: &mut Results) {
    const ALONE: Figure = Figure::new("Controller's CPU for 50,000 events", "s");
    let beside = Figure::new("The same beside 10,000 suspended ones", "s").against(ALONE.name, 1.0);
    for (figure, waiting) in [(ALONE, 1), (beside, rig.scaled(10_000))] {
        let bench = rig.bench(Some(CAPACITY));
        bench.insert("later", "one", (waiting, 1), &[("runat", "'2037-01-01 00:00:00'")]);
        bench.sql(
            "INSERT INTO bt_commands (eventid, command) SELECT eventid, 'SUSPEND' FROM bt_events",
        );
        let (controller, _server) = (bench.controller(), bench.ready_taskserver());
        bench.wait_for("SELECT COUNT(*) FROM bt_commands WHERE result IS NULL", "0");
        let before = usage::cpu_seconds(controller.pid());
        let batch = bench.insert("e", "one", (rig.scaled(50_000), 1), &[]);
        bench.await_batch(&batch);
        results.add(figure, rig.kind, usage::cpu_seconds(controller.pid()) - before);
        bench.verify(&batch);
    }
}

pub fn long_job(rig: &Rig, results: &mut Results) {
    const SHORT: Figure = Figure::new("Controller's CPU for a job of 250 steps", "s");
    let long = Figure::new("The same for 1,000 steps", "s").against(SHORT.name, 0.25);
    for (figure, steps) in [(SHORT, rig.scaled(250)), (long, rig.scaled(1000))] {
        let bench = rig.bench(None);
        let step = |number: usize| {
            let next =
                if number < steps { format!("next='s{}'", number + 1) } else { String::new() };
            format!("<step id='s{number}' {next}><batchlet ref='NOOP'/></step>")
        };
        let body: String = (1..=steps).map(step).collect();
        let head = "id='long' xmlns='https://jakarta.ee/xml/ns/jakartaee' version='2.0'";
        bench.write("long.xml", format!("<job {head}>{body}</job>"));
        bench.rowcall(&["apply", "long.xml"]).ok();
        let (controller, _server) = (bench.controller(), bench.ready_taskserver());
        let batch = bench.insert("e", "long", (1, steps), &[]);
        bench.await_batch(&batch);
        results.add(figure, rig.kind, usage::cpu_seconds(controller.pid()));
        bench.verify(&batch);
    }
}

pub fn huge_map(rig: &Rig, results: &mut Results) {
    const STEPS: usize = 500_000;
    let bench = rig.bench(None);
    let steps: String = (0..STEPS).map(|it| format!("s{it} = {{ task = 'NOOP' }}\n")).collect();
    bench.write("huge.toml", format!("[maps.huge.steps]\n{steps}"));
    let refuse = || {
        assert!(!bench.command(&["apply", "huge.toml"]).output().expect("rowcall").status.success())
    };
    results.add(Figure::new("Refusing a file of 500,000 steps", "ms"), rig.kind, millis(refuse));

    bench.map("huge");
    for first in (0..STEPS).step_by(5000) {
        let rows: Vec<_> =
            (first..first + 5000).map(|it| format!("('huge', 's{it}', 'one.A')")).collect();
        bench.sql(&format!(
            "INSERT INTO bt_treenodemaprela (nodemapid, relaid, sourceid) VALUES {}",
            rows.join(",")
        ));
    }
    let controller = bench.controller();
    controller.wait_for_log("leading");
    let reject = || assert_eq!(bench.run("e", "huge", ""), "REJECTED");
    results.add(Figure::new("Rejecting an event of such a map", "ms"), rig.kind, millis(reject));
    let memory = usage::peak_megabytes(controller.pid());
    results.add(Figure::new("Controller's memory for that", "MB"), rig.kind, memory);
}
