//! `rowcall servers`.

use anyhow::Result;
use rowcall_common::exchange::{Role, ServerState};
use rowcall_store::ServerRow;
use serde_json::json;

use crate::arguments::Format;
use crate::project::Project;
use crate::terminal::{self, columns, inline, json_time, note, print_json, print_line};

pub async fn servers(project: &Project, format: Format) -> Result<()> {
    let mut store = project.open().await?;
    let now = store.read_clock().await?;
    let (rows, leader) = (store.all_servers().await?, store.lease().await?.holder);
    let claims = store.claims().await?;
    let weights = |row: &ServerRow| -> Vec<u64> {
        let own = claims.iter().filter(|claim| claim.serverid == row.server.id);
        own.flat_map(|claim| &claim.tasks).map(|task| u64::from(task.work.weight)).collect()
    };
    let leads =
        |row: &ServerRow| row.state != ServerState::Lost && leader.as_ref() == Some(&row.server.id);
    let state = |row: &ServerRow| match row.state {
        // Only a controller declares a process lost, and there may be none.
        ServerState::Live | ServerState::Draining if !is_alive(row, now) => "SILENT",
        state => state.as_str(),
    };

    if format.json {
        let entry = |row: &ServerRow| {
            json!({
                "name": row.server.name, "role": row.server.role, "state": state(row),
                "leader": leads(row), "host": row.host, "pid": row.pid,
                "capacity": row.server.capacity, "load": weights(row).iter().sum::<u64>(),
                "running": weights(row).len(), "only_event": row.server.only_event,
                "tasks": row.server.catalog.keys().collect::<Vec<_>>(),
                "starttime": json_time(row.start), "heartbeat": json_time(row.last_heartbeat),
            })
        };
        return print_json(&rows.iter().map(entry).collect::<Vec<_>>());
    }
    if rows.is_empty() {
        note(format!("No process is running. Start one with: {}", project.command(&["serve"])));
        return Ok(());
    }
    let mut table =
        vec![["NAME", "ROLE", "STATE", "HOST", "PID", "LOAD", "HEARD", "DOES"].map(String::from)];
    for row in &rows {
        let names: Vec<_> = row.server.catalog.keys().map(|name| name.as_str()).collect();
        let (load, mut does) = match row.server.role {
            Role::Controller if row.state == ServerState::Lost => Default::default(),
            Role::Controller => {
                (String::new(), if leads(row) { "leader" } else { "standby" }.into())
            }
            Role::TaskServer => (
                format!("{}/{}", weights(row).iter().sum::<u64>(), row.server.capacity),
                names.join(", "),
            ),
        };
        if let Some(eventid) = &row.server.only_event {
            does = format!("only for event {eventid}: {does}");
        }
        table.push([
            inline(&row.server.name).into(),
            row.server.role.to_string(),
            terminal::status(state(row)),
            inline(&row.host).into(),
            row.pid.to_string(),
            load,
            format!("{} ago", terminal::duration(now - row.last_heartbeat)),
            inline(&does).into(),
        ]);
    }
    print_line(columns(&table).join("\n"))
}

pub fn is_alive(row: &ServerRow, now: rowcall_common::Timestamp) -> bool {
    row.state != ServerState::Lost && now - row.last_heartbeat <= row.server.lease
}
