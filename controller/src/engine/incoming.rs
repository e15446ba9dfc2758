//! Validating a row of `bt_events`.

use std::sync::Arc;

use rowcall_common::text::{self, quoted};
use rowcall_common::{RunId, Text, Timestamp, limits, params};
use rowcall_store::EventRow;

use crate::columns;
use crate::plan::Plan;
use crate::run::{Identity, Request, Run};

/// What an event runs, or why it is rejected.
type Validated = Result<(Arc<Plan>, Request), String>;

/// An event that is ready to be offered to the engine.
#[derive(Clone)]
pub(crate) struct IncomingEvent {
    /// The row's `id`.
    pub id: i64,
    pub eventid: Text,
    pub nodemapid: Text,
    /// The time from which its deadline counts. `None` means from its start.
    pub since: Option<Timestamp>,
    pub is_late: bool,
    pub validated: Validated,
}

impl IncomingEvent {
    pub fn new(row: EventRow, plan: &Result<Arc<Plan>, String>) -> Self {
        let request = match &row.refusal {
            Some(cause) => Err(cause.to_string()),
            None => request(&row)
                .map_err(|cause| format!("bt_events {}: {cause}", quoted(&row.eventid))),
        };
        Self {
            id: row.id,
            since: deadline_start(&row),
            is_late: row.is_late,
            validated: request.and_then(|request| Ok((plan.clone()?, request))),
            nodemapid: text::clean(row.nodemapid.trim()).into(),
            eventid: row.eventid,
        }
    }

    pub fn without_row(eventid: Text, nodemapid: Text, validated: Validated) -> Self {
        Self { id: 0, eventid, nodemapid, since: None, is_late: false, validated }
    }

    /// Creates the event's run, which is either rejected or not yet admitted.
    pub fn begin(self, id: RunId, salt: u64, now: Timestamp) -> Run {
        let identity = Identity { id, eventid: self.eventid, salt, start: now };
        match self.validated {
            Ok((plan, request)) => {
                let mut run = Run::new(identity, plan, request);
                if let Some(cause) = run.job_refusal() {
                    return Run::rejected(run.identity, self.nodemapid, &cause);
                }
                run.count_deadline_from(self.since.unwrap_or(now), self.is_late);
                run
            }
            Err(cause) => Run::rejected(identity, self.nodemapid, &cause),
        }
    }
}

/// When the event's deadline starts to count. `runat` goes first, since users may edit it.
pub(crate) fn deadline_start(row: &EventRow) -> Option<Timestamp> {
    columns::timestamp("runat", &row.runat).ok().flatten().or(row.since)
}

fn request(row: &EventRow) -> Result<Request, String> {
    columns::id("eventid", &row.eventid)?;
    if row.params_bytes > limits::PARAMS_BYTES {
        return Err(format!("params: {}", params::too_large(row.params_bytes)));
    }
    let params = str::from_utf8(row.params.as_deref().unwrap_or_default());
    let params =
        columns::params(params.map_err(|_| "params is not UTF-8; insert it as UTF-8 text")?)?;
    let weight = columns::count("weight", &row.weight)?.unwrap_or(1);
    let priority = columns::integer("priority", &row.priority, i32::MIN.into()..=i32::MAX.into())?;
    let runat = columns::timestamp("runat", &row.runat)?;
    let mut request = Request::new(params, weight, priority.unwrap_or(0) as i32, runat);
    request.behind = row.is_behind;
    Ok(request)
}
