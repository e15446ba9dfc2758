//! The run logs find rows by their statuses and times. Each test runs in process.

#![allow(clippy::unwrap_used)]

use std::time::Duration;

use rowcall_common::{AttemptStatus, EventStatus, NodeStatus, Timestamp};
use rowcall_store::{RunPart, RunSummary, Tick};
use rowcall_testkit::{Database, Kind, on_every_kind};
use tokio::runtime::Runtime;

on_every_kind!(every_status_shows_once, times_show_exactly);

/// 2026-01-31 18:00:00.123457 UTC.
const START: Timestamp = Timestamp(1_769_882_400_123_457);

/// A database whose runs are these heads, each named after its number.
fn with_heads(kind: Kind, heads: &[(EventStatus, NodeStatus, AttemptStatus)]) -> Database {
    let head =
        |(run, &(status, step, attempt)): (i64, &(EventStatus, NodeStatus, AttemptStatus))| {
            let (end, message, outputs) = (Some(Timestamp(START.0 + 3_000_000)), None, None);
            RunPart {
                run,
                eventid: run.to_string().into(),
                start: START,
                scope: Some("".into()),
                summary: Some(RunSummary {
                    nodemapid: "m".into(),
                    status,
                    execution: 1,
                    end,
                    message,
                    outputs,
                }),
                nodes: Some(format!(r#"[["a","WORK","{step}",1,1,0,1000000,2000000,null]]"#)),
                attempts: Some(format!(
                    r#"[[1,"a","WORK",null,1,"{attempt}","s",1000000,2000000]]"#
                )),
                ..RunPart::default()
            }
        };
    let tick = Tick { parts: (1..).zip(heads).map(head).collect(), ..Tick::default() };
    let db = Database::new(kind);
    let database = rowcall_store::Database::new(&db.url, Duration::from_secs(60)).unwrap();
    Runtime::new().unwrap().block_on(async {
        database.migrate().await.unwrap();
        let (mut store, holder) = (database.store(), "leader".into());
        let term = store.take_lease(&Default::default(), &holder, false).await.unwrap();
        store.apply_tick(&mut term.unwrap(), &tick.into()).await.unwrap();
    });
    db
}

fn every_status_shows_once(kind: Kind) {
    let usual = (EventStatus::Completed, NodeStatus::Completed, AttemptStatus::Completed);
    let mut heads: Vec<_> = EventStatus::ALL.iter().map(|it| (*it, usual.1, usual.2)).collect();
    heads.extend(NodeStatus::ALL.iter().map(|it| (usual.0, *it, usual.2)));
    heads.extend(AttemptStatus::ALL.iter().map(|it| (usual.0, usual.1, *it)));
    let db = with_heads(kind, &heads);
    for (run, (event, step, attempt)) in (1..).zip(&heads) {
        for (log, status) in [
            ("bt_eventsrunlog", event.as_str()),
            ("bt_nodesrunlog", step.as_str()),
            ("bt_tasksrunlog", attempt.as_str()),
        ] {
            assert_eq!(
                db.rows(&format!("SELECT status FROM {log} WHERE eventid = '{run}'")),
                [status]
            );
            let found = db.rows(&format!("SELECT eventid FROM {log} WHERE status = '{status}'"));
            assert!(found.contains(&run.to_string()), "{log} lacks {status}");
        }
    }
}

fn times_show_exactly(kind: Kind) {
    let db = with_heads(
        kind,
        &[(EventStatus::Completed, NodeStatus::Completed, AttemptStatus::Completed)],
    );
    let (zone, fraction) = kind.pick(
        ("SELECT 1", "123"),
        ("SET TimeZone = 'Asia/Tokyo'", "123457"),
        ("SET time_zone = '+09:00'", "123457"),
    );
    db.sql(zone);
    let at = |second| {
        format!(
            "'{}:00:0{second}.{fraction}'",
            kind.pick("2026-01-31 18", "2026-02-01 03", "2026-02-01 03")
        )
    };
    let event = format!("bt_eventsrunlog WHERE starttime = {} AND endtime = {}", at(0), at(3));
    assert_eq!(db.count(&event), 1);
    for log in ["bt_nodesrunlog", "bt_tasksrunlog"] {
        let times =
            format!("eventstart = {} AND starttime = {} AND endtime = {}", at(0), at(1), at(2));
        assert_eq!(db.count(&format!("{log} WHERE {times}")), 1, "{log}");
    }
}
