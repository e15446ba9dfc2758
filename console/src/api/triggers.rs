//! Triggers and their switches.

use axum::http::StatusCode;
use rowcall_client::json::Trigger;
use rowcall_client::{switch_trigger, triggers};
use schemars::JsonSchema;
use serde::Deserialize;

use super::common::NoInput;
use super::endpoint::ApiCall;
use crate::response::{ApiResult, Problem};

pub async fn list(call: ApiCall, _: NoInput) -> ApiResult<Vec<Trigger>> {
    Ok(triggers(&mut *call.store().await?, None).await?)
}

pub async fn trigger(call: ApiCall, _: NoInput) -> ApiResult<Trigger> {
    let found = triggers(&mut *call.store().await?, Some(&call.id)).await?.pop();
    found.ok_or_else(|| Problem::not_found("the trigger is gone"))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TriggerSwitch {
    /// A trigger that is enabled again also starts events for the files that have come meanwhile.
    enabled: bool,
}

pub async fn switch(
    call: ApiCall,
    TriggerSwitch { enabled }: TriggerSwitch,
) -> ApiResult<(StatusCode, Trigger)> {
    if switch_trigger(&mut *call.store().await?, &call.id, enabled).await? {
        tracing::info!(trigger = ?call.id, enabled, from = %call.peer, "a trigger was switched through the console");
    }
    Ok((StatusCode::OK, trigger(call, NoInput {}).await?))
}
