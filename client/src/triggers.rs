//! Listing and switching triggers.

use rowcall_common::text::{did_you_mean, quoted};
use rowcall_controller::inspect::{NO_LEADER, firing_status, has_leader};
use rowcall_controller::trigger;
use rowcall_store::{Store, TriggerActivity};

use crate::json::{self, Time};
use crate::schedules::HARMLESS;
use crate::{Error, Result};

/// Enables or disables a trigger, and returns whether there is one of this id.
pub async fn switch_trigger(store: &mut Store, id: &str, enabled: bool) -> Result<bool> {
    let switched = store.switch_trigger(id, enabled).await;
    switched.map_err(|error| Error::of_write(error, "the switch").with_advice(HARMLESS))
}

/// Lists all triggers, or only one.
pub async fn triggers(store: &mut Store, only: Option<&str>) -> Result<Vec<json::Trigger>> {
    let mut rows = store.triggers().await?;
    if let Some(id) = only {
        if !rows.iter().any(|row| row.triggerid == id) {
            let suggestion = did_you_mean(id, rows.iter().map(|row| &row.triggerid));
            return Err(Error::NotFound(format!("there is no trigger {}{suggestion}", quoted(id))));
        }
        rows.retain(|row| row.triggerid == id);
    }
    let (maps, servers) = (store.map_ids().await?, store.live_servers().await?);
    let has_leader = has_leader(store).await?;
    let mut views = Vec::new();
    for row in rows {
        let TriggerActivity { look, last, pending } =
            store.trigger_activity(&row.triggerid).await?;
        let (enabled, watch) = (row.is_enabled(), row.watch.trim());
        let (looked, look) = look.map(|(time, look)| (Time(time), look)).unzip();
        let of_look = look.as_ref().and_then(|it| it.fault.as_deref()).filter(|_| enabled);
        let mut faults = trigger::faults(&row, &maps);
        faults.extend(of_look.filter(|_| faults.is_empty()).map(str::to_owned));
        let blocked = if !enabled {
            None
        } else if !servers.iter().any(|it| it.server.catalog.contains_key(watch)) {
            Some(format!("no running task server defines {}", quoted(watch)))
        } else if look.is_none() {
            Some(format!("no task server has looked yet; {} must be a file wait", quoted(watch)))
        } else {
            (!has_leader).then(|| NO_LEADER.to_owned())
        };
        let last = match last {
            Some((file, eventid)) => {
                let statuses = store.event_statuses(std::slice::from_ref(&eventid)).await?;
                let status = firing_status(statuses.get(&eventid).copied());
                Some(json::LastArrival { file, eventid, status })
            }
            None => None,
        };
        views.push(json::Trigger {
            state: match (faults.is_empty(), enabled, &blocked) {
                (false, ..) => "FAULTY",
                (_, false, _) => "DISABLED",
                (.., Some(_)) => "BLOCKED",
                _ => "ENABLED",
            },
            fault: (!faults.is_empty()).then(|| faults.join("; ")),
            waiting: look.as_ref().and_then(|it| it.waiting.clone()).filter(|_| enabled),
            server: look.map(|it| it.server),
            triggerid: row.triggerid,
            nodemapid: row.nodemapid,
            watch: row.watch,
            params: row.params,
            enabled,
            blocked,
            looked,
            last,
            queued: pending,
        });
    }
    Ok(views)
}
