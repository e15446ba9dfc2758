//! The users' own databases, by name.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowcall_common::text::{did_you_mean, quoted};
use rowcall_config::Settings;
use rowcall_store::source::Source;
use rowcall_store::{Database, Dialect, Error, Line};

/// The sources that the settings name. Each connects when it is first used.
pub struct Sources(BTreeMap<String, Result<Arc<Source>, String>>);

/// What is wrong with a source, by its name.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SourceError(String);

impl SourceError {
    fn new(name: &str, cause: impl std::fmt::Display) -> Self {
        Self(format!("the source {}: {cause}", quoted(name)))
    }
}

impl Sources {
    /// A source whose URL is faulty is an error only for those who use it.
    pub fn new(settings: &Settings) -> Self {
        let open = |name: &str, source: &rowcall_config::Source| {
            let database = Database::new(source.url.as_ref()?, settings.lease.0);
            let database = database.map_err(|error| error.to_string())?;
            Ok(Arc::new(Source::new(name, database, source.max_connections)))
        };
        Self(settings.sources.iter().map(|(name, it)| (name.clone(), open(name, it))).collect())
    }

    /// The source of this name.
    pub fn get(&self, name: &str) -> Result<&Arc<Source>, SourceError> {
        let source = self.0.get(name).ok_or_else(|| {
            let suggestion = did_you_mean(name, self.0.keys());
            SourceError(format!(
                "the settings have no {} under [sources]{suggestion}",
                quoted(name)
            ))
        })?;
        source.as_ref().map_err(|cause| SourceError::new(name, cause))
    }

    /// The kind of SQL that a source speaks.
    pub fn dialect(&self, name: &str) -> Result<Dialect, SourceError> {
        Ok(self.get(name)?.database().dialect())
    }

    /// Creates the table of marks in a source, unless it is there.
    pub async fn migrate(&self, name: &str) -> Result<(), SourceError> {
        self.get(name)?.migrate().await.map_err(|error| SourceError::new(name, error))
    }

    /// Deletes the marks of purged events from the sources that this process has, and returns
    /// the number of events, counted once for each source. One that fails holds no other back.
    pub async fn clean_marks(&self, line: &mut Line) -> Result<usize, SourceError> {
        let (mut cleaned, mut failure) = (0, None);
        for source in self.0.values().flatten() {
            match clean(source, line).await {
                Ok(count) => cleaned += count,
                Err(error) => failure = failure.or(Some(SourceError::new(source.name(), error))),
            }
        }
        failure.map_or(Ok(cleaned), Err)
    }

    pub(crate) fn close_idle(&self) {
        self.0.values().flatten().for_each(|source| source.close_idle());
    }
}

async fn clean(source: &Arc<Source>, line: &mut Line) -> Result<usize, Error> {
    let (mut cleaned, mut purges) = (0, Vec::new());
    loop {
        purges = line.next_purges(source.name(), &purges).await?;
        if purges.is_empty() {
            return Ok(cleaned);
        }
        source.session().await.delete_marks(&purges).await?;

        cleaned += purges.len();
    }
}
