//! Reading the records that an event's chunk tasks skipped. They are kept in the users' databases.

use std::collections::BTreeSet;

use rowcall_common::Text;
use rowcall_common::text::quoted;
use rowcall_datasource::{SkippedRow, Sources};
use rowcall_store::{EventSources, SearchPage};
use serde::{Deserialize, Serialize};

use crate::{Client, Error, Result};

/// Where a listing goes on: after this record of this task, in the source that has this index.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SkippedCursor {
    source: usize,
    task: String,
    number: u64,
}

pub struct SkippedRecords {
    sources: Sources,
    names: Vec<Text>,
    run_key: String,
}

impl Client {
    pub fn skipped_records(&self, sources: &EventSources) -> SkippedRecords {
        // A task reports which source it used only when it ends.
        let every_source = || self.settings.sources.keys().map(Into::into).collect();
        let names = if sources.has_ended { sources.sources.clone() } else { every_source() };
        SkippedRecords {
            sources: Sources::new(&self.settings),
            names,
            run_key: sources.run_key.clone(),
        }
    }
}

impl SkippedRecords {
    /// Reads the next page. Each page comes from one source.
    pub async fn page(
        &self,
        from: SkippedCursor,
        limit: usize,
    ) -> Result<SearchPage<SkippedRow, SkippedCursor>> {
        let Self { sources, names, run_key } = self;
        let mut databases = BTreeSet::new();
        for (index, name) in names.iter().enumerate() {
            let source = sources.get(name)?;
            if !databases.insert(source.address()) || index < from.source {
                continue;
            }
            let after = if index == from.source { (&*from.task, from.number) } else { ("", 0) };
            let rows = source.session().await.skipped(run_key, after, limit).await;
            let items =
                rows.map_err(|it| Error::other(format!("the source {}", quoted(name)), it))?;
            if let Some(last) = items.last() {
                let (task, number) = (last.taskkey.clone(), last.skipped.number);
                return Ok(SearchPage {
                    items,
                    next: Some(SkippedCursor { source: index, task, number }),
                });
            }
        }
        Ok(SearchPage { items: Vec::new(), next: None })
    }
}
