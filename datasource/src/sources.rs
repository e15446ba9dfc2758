//! The users' own databases, by name.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use rowcall_common::load::{Declaration, Undo, Undos};
use rowcall_common::text::{did_you_mean, quoted};
use rowcall_config::{Settings, UndoKeys};

use crate::{DataSource, Timezone};

type Cause = Arc<dyn std::error::Error + Send + Sync>;

/// The sources that the settings name. Each connects when it is first used.
pub struct Sources(BTreeMap<String, Result<Arc<DataSource>, SourceError>>);

#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SourceError {
    #[error("the settings have no {} under [sources]{suggestion}", quoted(.name))]
    Unknown { name: String, suggestion: String },
    #[error("the source {}: {source}", quoted(.name))]
    Failed { name: String, source: Cause },
}

fn failed(name: &str, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> SourceError {
    SourceError::Failed { name: name.to_owned(), source: cause.into().into() }
}

type NextPurges<Q, P, E> =
    for<'a> fn(&'a mut Q, &'a str, &'a [P]) -> BoxFuture<'a, Result<Vec<P>, E>>;

impl Sources {
    /// A source whose URL or timezone is faulty is an error only for those who use it.
    pub fn new(settings: &Settings) -> Self {
        let sources = settings.sources.iter().map(|(name, config)| {
            let url = config.url.read().map_err(|cause| failed(name, cause));
            let open = || DataSource::new(name, config.url.clone(), config.max_connections);
            let source = url.and_then(|_| open().map_err(|error| failed(name, error)));
            let timezone = config.timezone.as_deref().map(Timezone::named).transpose();
            let timezone = timezone.map_err(|cause| failed(name, cause));
            (name.clone(), source.and_then(|it| Ok(Arc::new(it.with_timezone(timezone?)))))
        });
        Self(sources.collect())
    }

    pub fn get(&self, name: &str) -> Result<&Arc<DataSource>, SourceError> {
        let source = self.0.get(name).ok_or_else(|| SourceError::Unknown {
            name: name.to_owned(),
            suggestion: did_you_mean(name, self.0.keys()),
        })?;
        source.as_ref().map_err(Clone::clone)
    }

    /// What the task files tell a restart.
    pub fn declared_undos(&self, settings: &Settings) -> Undos {
        let declared = settings.undo_keys().into_iter().filter_map(|(name, keys)| {
            let declaration = match &*keys.kind {
                "sql" if name.starts_with("tasks.") => self.declaration_of_script(&keys),
                "noop" => Declaration {
                    undo: Undo::Needless,
                    params: Some(Vec::new()),
                    ..Default::default()
                },
                kind if kind == "chunk" || name.starts_with("writers.") => {
                    Declaration { undo: keys.undo(), table: keys.table(), ..Default::default() }
                }
                _ => return None,
            };
            Some((name, declaration))
        });
        declared.collect()
    }

    /// What a `sql` task declares, by its keys and by its statements.
    pub fn declaration_of_script(&self, keys: &UndoKeys) -> Declaration {
        let (texts, is_list) = keys.sql();
        let source = self.get(keys.source.as_deref().unwrap_or("default")).ok();
        let script = source.and_then(|source| {
            let mut script = source.script(true);
            texts.iter().try_for_each(|text| script.add(text, is_list)).ok().map(|()| script)
        });
        let is_inferred = keys.undo() == Undo::Undeclared
            && script.as_ref().is_some_and(|it| !it.may_insert_twice());
        Declaration {
            undo: if is_inferred { Undo::Needless } else { keys.undo() },
            is_inferred,
            params: script.map(|it| it.parameters().cloned().collect()),
            table: None,
        }
    }

    /// Creates Rowcall's tables in a source, unless they are there.
    pub async fn migrate(&self, name: &str) -> Result<(), SourceError> {
        self.get(name)?.migrate().await.map_err(|error| failed(name, error))
    }

    /// Deletes the commit records of purged events from every source, even after one has failed.
    /// `next` tells the queue which purges are done in a source, and returns those to do next.
    pub async fn delete_purged_records<Q, P, E: std::error::Error + Send + Sync + 'static>(
        &self,
        queue: &mut Q,
        next: NextPurges<Q, P, E>,
        run_key: fn(&P) -> &str,
    ) -> Result<(), SourceError> {
        let mut result = Ok(());
        for source in self.0.values().flatten() {
            let (name, mut purges) = (source.name(), Vec::new());
            let delete = async {
                loop {
                    purges = next(queue, name, &purges).await.map_err(|it| failed(name, it))?;
                    if purges.is_empty() {
                        return Ok(());
                    }
                    let run_keys: Vec<_> = purges.iter().map(run_key).collect();
                    let deleted = source.session().await.delete_commit_records(&run_keys).await;
                    deleted.map_err(|error| failed(name, error))?;
                }
            };
            result = result.and(delete.await);
        }
        result
    }

    pub fn close_idle(&self) {
        self.0.values().flatten().for_each(|source| source.close_idle());
    }
}
