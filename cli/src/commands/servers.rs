use anyhow::Result;
use rowcall_client::{Client, inspect};
use rowcall_common::exchange::Role;

use crate::arguments::Format;
use crate::terminal::{self, columns, inline, note, print_json, print_line};

pub async fn servers(client: &Client, format: Format) -> Result<()> {
    let mut store = client.open().await?;
    let rows = inspect::servers(&mut store, true).await?;
    let now = client.database.clock().now();
    if format.json {
        return print_json(&rows);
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
    for server in &rows {
        let (load, mut does) = if server.role == Role::TaskServer.as_str() {
            (format!("{}/{}", server.load, server.capacity), server.tasks.join(", "))
        } else if server.state == "LOST" {
            Default::default()
        } else {
            (String::new(), if server.leader { "leader" } else { "standby" }.into())
        };
        if !server.pools.is_empty() {
            does = format!("also for the pools {}: {does}", server.pools.join(", "));
        }
        if server.relayed {
            does = format!("through the broker: {does}");
        }
        if let Some(eventid) = &server.only_event {
            does = format!("only for event {eventid}: {does}");
        }
        table.push([
            inline(&server.name).into(),
            server.role.to_owned(),
            terminal::status(server.state),
            inline(&server.host).into(),
            server.pid.to_string(),
            load,
            format!("{} ago", terminal::duration(now - server.heartbeat.0)),
            inline(&does).into(),
        ]);
    }
    print_line(columns(&table).join("\n"))
}
