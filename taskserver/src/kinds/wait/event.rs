//! Waiting for another event, or one of its steps, to complete.

use std::collections::BTreeMap;
use std::time::Duration;

use rowcall_common::event_wait::{AwaitedEvent, EventWait, WaitAnswer};
use rowcall_common::template::Template;
use rowcall_common::text::quoted;
use rowcall_common::{Params, params, path};
use serde::Deserialize;

use super::PollInterval;
use crate::attempt::Attempt;
use crate::kinds::ServerContext;

/// The output that names the event.
const EVENT_OUTPUT: &str = "awaited_event";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct EventConfig {
    map: String,
    step: Option<String>,
    #[serde(default)]
    params: BTreeMap<String, String>,
}

pub(super) struct OtherEvent {
    map: Template,
    step: Option<Template>,
    params: Vec<(String, Template)>,
    every: Option<Duration>,
}

impl OtherEvent {
    pub fn new(config: EventConfig, every: Option<Duration>) -> Result<Self, String> {
        let EventConfig { map, step, params } = config;
        params.keys().try_for_each(|it| params::check_name(it)).map_err(|it| it.to_string())?;
        let params = params.into_iter().map(|(name, it)| (name, Template::new(&it))).collect();
        Ok(Self {
            map: Template::new(&map),
            step: step.as_deref().map(Template::new),
            params,
            every,
        })
    }

    pub fn fill(&self, params: &Params) -> Result<AwaitedEvent, String> {
        let fill = |it: &Template| it.fill_with(params, str::to_owned);
        let step = self.step.as_ref().map(fill).transpose()?;
        if let Some(step) = &step
            && path::parse_typed(step)?.last().is_none_or(|it| it.splitkey.is_some())
        {
            return Err(format!(
                "step is {}; name a whole step, and not one of its tasks",
                quoted(step)
            ));
        }
        let values = self.params.iter().map(|(name, it)| Ok((name.as_str(), fill(it)?)));
        Ok(AwaitedEvent {
            map: fill(&self.map)?.trim().into(),
            step: step.map(Into::into),
            params: values.collect::<Result<_, String>>()?,
        })
    }

    pub async fn wait(
        &self,
        params: &Params,
        attempt: &Attempt,
        host: &ServerContext,
    ) -> Result<Params, String> {
        let task = &attempt.task;
        let key =
            format!("{}-{}-{}", task.key(), task.work.node.execution, task.spec.attempt).into();
        let wait = EventWait { key, attempt: task.id(), awaited: self.fill(params)? };
        let (pace, mut told) = (PollInterval::new(self.every), String::new());
        loop {
            let answer = host.queue.lock().await.ask_about_event(&wait).await;
            let news = match answer {
                Ok(Some(WaitAnswer::Completed { event, mut outputs })) => {
                    attempt.print(&format!("it has completed in the event {}\n", quoted(&event)));
                    outputs.set(EVENT_OUTPUT, event);
                    return Ok(outputs);
                }
                Ok(Some(WaitAnswer::Failed(cause))) => return Err(cause),
                Ok(Some(WaitAnswer::Waiting { state, .. })) => Some(state),
                Ok(None) => None,
                Err(error) => Some(format!("{error}; trying again")),
            };
            if let Some(news) = news.filter(|it| *it != told) {
                attempt.print(&format!("{news}\n"));
                told = news;
            }
            tokio::time::sleep(pace.pause()).await;
        }
    }
}
