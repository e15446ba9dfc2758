//! `rowcall servers`.

use anyhow::Result;
use rowcall_client::inspect::{self, ServerView};
use rowcall_client::{Client, json};
use rowcall_common::exchange::{Role, ServerState};

use crate::arguments::Format;
use crate::terminal::{self, columns, inline, note, print_json, print_line};

pub async fn servers(client: &Client, format: Format) -> Result<()> {
    let mut store = client.open().await?;
    let leader = store.lease().await?.holder;
    let rows = inspect::servers(&mut store, leader).await?;
    let now = client.database.clock().now();
    if format.json {
        return print_json(&rows.into_iter().map(json::Server::from).collect::<Vec<_>>());
    }
    if rows.is_empty() {
        note(format!(
            "No process is running. Start one with: {}",
            terminal::suggested_command(&["serve"])
        ));
        return Ok(());
    }
    let mut table =
        vec![["NAME", "ROLE", "STATE", "HOST", "PID", "LOAD", "HEARD", "DOES"].map(String::from)];
    for ServerView { row, state, leads, load, .. } in &rows {
        let names: Vec<_> = row.server.catalog.keys().map(|name| name.as_str()).collect();
        let (load, mut does) = match row.server.role {
            Role::Controller if row.state == ServerState::Lost => Default::default(),
            Role::Controller => (String::new(), if *leads { "leader" } else { "standby" }.into()),
            Role::TaskServer => (format!("{load}/{}", row.server.capacity), names.join(", ")),
        };
        if row.server.is_relayed {
            does = format!("through the broker: {does}");
        }
        if let Some(eventid) = &row.server.only_event {
            does = format!("only for event {eventid}: {does}");
        }
        table.push([
            inline(&row.server.name).into(),
            row.server.role.to_string(),
            terminal::status(state),
            inline(&row.host).into(),
            row.pid.to_string(),
            load,
            format!("{} ago", terminal::duration(now - row.last_heartbeat)),
            inline(&does).into(),
        ]);
    }
    print_line(columns(&table).join("\n"))
}
