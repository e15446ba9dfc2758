//! What an event's tasks have printed.

use axum::body::Body;
use axum::http::StatusCode;
use rowcall_client::inspect::event_head;
use rowcall_client::json::Time;
use rowcall_common::path;
use rowcall_store::{LogRow, LogText};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::common::parse_path;
use super::endpoint::ApiCall;
use crate::response::{ApiResult, Problem};

const LISTED_LOGS: u32 = 200;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LogQuery {
    /// Only the logs of this step or task.
    target: Option<String>,
    /// With `attempt`, chooses whose text is given. Without them, it is the first of `items`.
    execution: Option<u32>,
    attempt: Option<u32>,
    /// The `size` that the log had in an earlier answer, to get only what is new.
    #[serde(default)]
    from: u32,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Logs {
    /// The 200 that grew last, the latest first. An attempt that printed nothing has none.
    items: Vec<Log>,
    /// Which of them the text is of.
    shown: Option<usize>,
    text: String,
    /// Whether a file has what the text leaves out. `logs/whole` reads it.
    has_file: bool,
}

#[derive(Serialize, JsonSchema)]
struct Log {
    target: String,
    execution: u32,
    attempt: u32,
    /// When it last grew.
    time: Time,
    /// The bytes printed, of which the first 32 KiB and the last 96 KiB are kept.
    size: u64,
}

/// The latest logs at the query's target, and the index and text of the one that it chooses.
async fn choose(
    call: &ApiCall,
    choice: &LogQuery,
) -> ApiResult<(Vec<LogRow>, Option<(usize, LogText)>)> {
    let (at, mut store) = (parse_path(choice.target.as_deref())?, call.store().await?);
    let Some(head) = event_head(&mut store, &call.id).await? else { return Ok(Default::default()) };
    let (node, splitkey) =
        (at.last().map(|_| path::of_node(&at)), at.last().and_then(|it| it.splitkey.as_deref()));
    let entries =
        store.latest_log_entries(head.run, node.as_deref(), splitkey, LISTED_LOGS).await?;
    let shown = entries.iter().position(|LogRow { key, .. }| {
        choice.execution.is_none_or(|it| it == key.execution)
            && choice.attempt.is_none_or(|it| it == key.attempt)
    });
    let keys = Vec::from_iter(shown.map(|index| entries[index].key));
    let text = store.log_texts(head.run, &keys).await?.pop().map(|it| it.1);
    Ok((entries, shown.zip(text)))
}

pub async fn logs(call: ApiCall, choice: LogQuery) -> ApiResult<Logs> {
    let (entries, chosen) = choose(&call, &choice).await?;
    let log = |it: LogRow| Log {
        target: path::of_task(&it.path, it.splitkey.as_deref()),
        execution: it.key.execution,
        attempt: it.key.attempt,
        time: Time(it.time),
        size: it.size,
    };
    let mut logs = Logs { items: entries.into_iter().map(log).collect(), ..Logs::default() };
    if let Some((index, log)) = chosen {
        (logs.shown, logs.items[index].size) = (Some(index), log.size);
        (logs.text, logs.has_file) = (log.text_from(choice.from.into()), log.whole.is_some());
    }
    Ok(logs)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WholeLogQuery {
    /// A step or task. With `execution` and `attempt`, it chooses the log as it does for `logs`.
    target: Option<String>,
    execution: Option<u32>,
    attempt: Option<u32>,
}

/// A file that turns out to be damaged breaks the response off.
pub async fn whole(
    call: ApiCall,
    WholeLogQuery { target, execution, attempt }: WholeLogQuery,
) -> ApiResult<Body> {
    let (_, chosen) = choose(&call, &LogQuery { target, execution, attempt, from: 0 }).await?;
    let (_, log) =
        chosen.ok_or_else(|| Problem::not_found("no such attempt has printed anything"))?;
    let client = call.api.client.clone();
    let opened = tokio::task::spawn_blocking(move || client.whole_log(log)).await;
    let pieces = opened.map_err(|it| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, it))??;
    // No thread waits for a slow reader, since each piece is read by a call of its own.
    Ok(Body::from_stream(futures_util::stream::unfold(pieces, async |mut pieces| {
        let (piece, pieces) =
            tokio::task::spawn_blocking(move || (pieces.next(), pieces)).await.ok()?;
        Some((piece?, pieces))
    })))
}
