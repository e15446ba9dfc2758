//! Waiting for a query to have a row.

use std::sync::Arc;
use std::time::Duration;

use rowcall_common::Params;
use rowcall_common::template::missing_parameter;
use rowcall_common::text::quoted;
use rowcall_datasource::{Classify, CommitKey, DataSource, Fence, Script, Session};
use tokio::sync::Semaphore;

use super::PollInterval;
use crate::attempt::Attempt;
use crate::definitions::Definition;

/// However many tasks wait, a definition takes no more connections than this.
const MAX_CONNECTIONS: usize = 2;

pub(super) struct Query {
    source: Arc<DataSource>,
    script: Script,
    every: Option<Duration>,
    turns: Semaphore,
}

fn fence(attempt: &Attempt) -> Fence {
    Fence::without_record(&CommitKey::of(&attempt.task), attempt.task.spec.attempt)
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
        let script = source.parse(sql).map_err(|error| error.cause)?;
        if !script.is_one_query() {
            return Err("a wait's sql is one query, which changes nothing".to_owned());
        }
        Ok(Self { source, script, every, turns: Semaphore::new(MAX_CONNECTIONS) })
    }

    pub fn describe(&self, params: &Params) -> Result<String, String> {
        match self.script.parameters().find(|name| params.look_up(name).is_none()) {
            Some(name) => Err(missing_parameter(name, params)),
            None => {
                Ok(format!("a row from its query in the source {}", quoted(self.source.name())))
            }
        }
    }

    /// While the query runs, its session is in `at_work`, for [`Self::cancel`].
    pub async fn wait(
        &self,
        params: &Params,
        attempt: &Attempt,
        at_work: &mut Option<Box<Session>>,
    ) -> Result<Params, String> {
        let (pace, fence) = (PollInterval::new(self.every), fence(attempt));
        let (lease, mut is_away) = (attempt.membership.server.lease, false);
        loop {
            let turn = self.turns.acquire().await;
            let session = at_work.insert(Box::new(self.source.session().await));
            let query = Box::pin(async {
                tokio::select! {
                    biased;
                    row = session.first_row(&self.script, params, &fence) => row,
                    error = self.source.until_connection_lost(&fence, lease) => Err(error),
                }
            });
            let row = query.await;
            drop((at_work.take(), turn));
            match row {
                Ok(Some(row)) => return Ok(row),
                Ok(None) => is_away = false,
                Err(error) if !error.is_transient() => return Err(error.to_string()),
                Err(_) if std::mem::replace(&mut is_away, true) => {}
                Err(error) => attempt.print(&format!("{error}; trying again\n")),
            }
            tokio::time::sleep(pace.pause()).await;
        }
    }

    pub async fn cancel(&self, mut session: Session, attempt: &Attempt) {
        session.cancel(&fence(attempt), attempt.membership.server.lease).await;
    }
}
