//! Waiting for a query to have a row.

use std::sync::Arc;
use std::time::Duration;

use rowcall_common::Params;
use rowcall_common::template::missing_parameter;
use rowcall_common::text::quoted;
use rowcall_store::Error;
use rowcall_store::source::{Fence, MarkKey, Script, Session, Source};
use tokio::sync::Semaphore;

use super::Pace;
use crate::attempt::Attempt;
use crate::definitions::Definition;
use crate::kinds::fencing;

/// However many tasks wait, a definition takes no more connections than this.
const LOOKS_AT_ONCE: usize = 2;

pub(super) struct Query {
    source: Arc<Source>,
    script: Script,
    every: Option<Duration>,
    turns: Semaphore,
}

fn fence(attempt: &Attempt) -> Fence {
    Fence::without_mark(&MarkKey::of(&attempt.task), attempt.task.turn.attempt)
}

impl Query {
    pub fn new(
        definition: &Definition<'_>,
        source: Option<&str>,
        sql: &str,
        every: Option<Duration>,
    ) -> Result<Self, String> {
        let source = definition.sources.get(source.unwrap_or("default"));
        let source = source.map_err(|error| error.to_string())?.clone();
        let mut script = Script::new(source.database().dialect(), true);
        script.add(sql, false).map_err(|error| error.cause)?;
        if !script.is_one_query() {
            return Err("a wait's sql is one query, which changes nothing".to_owned());
        }
        Ok(Self { source, script, every, turns: Semaphore::new(LOOKS_AT_ONCE) })
    }

    pub fn describe(&self, params: &Params) -> Result<String, String> {
        match self.script.parameters().find(|name| params.look_up(name).is_none()) {
            Some(name) => Err(missing_parameter(name, params)),
            None => {
                Ok(format!("a row from its query in the source {}", quoted(self.source.name())))
            }
        }
    }

    /// While a look is under way, its session is in `at_work`, for [`Self::cancel`].
    pub async fn wait(
        &self,
        params: &Params,
        attempt: &Attempt,
        at_work: &mut Option<Box<Session>>,
    ) -> Result<Params, String> {
        let (pace, fence) = (Pace::new(self.every), fence(attempt));
        let mut is_away = false;
        loop {
            let turn = self.turns.acquire().await;
            let session = at_work.insert(Box::new(self.source.session().await));
            let look = Box::pin(async {
                tokio::select! {
                    biased;
                    row = session.first_row(&self.script, params, &fence) => row,
                    silence = fencing::desertion(&self.source, &fence, attempt) => Err(silence.into()),
                }
            });
            let row = look.await;
            drop((at_work.take(), turn));
            match row {
                Ok(Some(row)) => return Ok(row),
                Ok(None) => is_away = false,
                Err(error) if !error.cause().is_some_and(Error::is_transient) => {
                    return Err(error.to_string());
                }
                Err(_) if std::mem::replace(&mut is_away, true) => {}
                Err(error) => attempt.print(&format!("{error}; trying again\n")),
            }
            tokio::time::sleep(pace.pause()).await;
        }
    }

    pub async fn cancel(&self, mut session: Session, attempt: &Attempt) {
        session.abandon_work();
        fencing::cancel_query(&self.source, &mut session, &fence(attempt), attempt).await;
    }
}
