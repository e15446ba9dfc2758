//! `sql`: statements that take effect exactly once.

mod attempt;
mod expect;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rowcall_chunk::config::Names;
use rowcall_config::FileError;
use rowcall_datasource::{DataSource, Script};
use serde::Deserialize;
use serde::de::{self, Deserializer, SeqAccess, Visitor};
use toml::Spanned;

use self::expect::ExpectedOutputs;
use crate::definitions::Definition;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SqlConfig {
    source: Option<Spanned<String>>,
    sql: Spanned<Statements>,
    transaction: Option<bool>,
    expect: Option<Spanned<Names>>,
}

enum Statements {
    Text(String),
    List(Vec<Spanned<String>>),
}

impl<'de> Deserialize<'de> for Statements {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TextOrList;

        impl<'de> Visitor<'de> for TextOrList {
            type Value = Statements;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("SQL, or a list of statements")
            }

            fn visit_str<E: de::Error>(self, sql: &str) -> Result<Statements, E> {
                Ok(Statements::Text(sql.to_owned()))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Statements, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(list)).map(Statements::List)
            }
        }

        deserializer.deserialize_any(TextOrList)
    }
}

pub(super) struct Sql {
    pub source: Arc<DataSource>,
    pub script: Script,
    transaction: bool,
    /// Whether the latest task has completed quickly, so that the next makes a first try without a
    /// fence. A slow task would gain nothing, and lose much if it had to start over.
    is_quick: AtomicBool,
}

pub(super) fn build(definition: &Definition<'_>) -> Result<Sql, FileError> {
    let config: SqlConfig = definition.parse()?;
    let name = config.source.unwrap_or_else(|| Spanned::new(definition.span(), "default".into()));
    let source = definition.sources.get(name.get_ref());
    let source = source.map_err(|error| definition.fault(name.span(), error))?.clone();
    let (at, transaction) = (config.sql.span(), config.transaction.unwrap_or(true));
    let (texts, is_list) = match config.sql.into_inner() {
        Statements::Text(sql) => (vec![Spanned::new(at.clone(), sql)], false),
        Statements::List(list) if list.is_empty() => {
            return Err(definition.fault(at, "the list holds no statement"));
        }
        Statements::List(list) => (list, true),
    };
    let mut script = source.script(transaction);
    for text in texts {
        script.add(text.get_ref(), is_list).map_err(|error| {
            // Counted from the end, because TOML drops a line break after the opening quotes.
            let lines_after = text.get_ref().matches('\n').count() - error.line;
            let spelt = &definition.document.text[text.span()];
            let line = spelt.rmatch_indices('\n').nth(lines_after).map_or(0, |(at, _)| at + 1);
            definition.fault(text.span().start + line..text.span().end, error.cause)
        })?;
    }
    if let Some(rules) = config.expect {
        let at = rules.span();
        if !transaction {
            return Err(definition.fault(at, "expect needs a transaction, which it can roll back"));
        } else if script.ends_without_rows() {
            let cause = "expect is about the rows of the last statement, which gives none; end \
                         with a query, or add RETURNING";
            return Err(definition.fault(at, cause));
        }
        let rules = ExpectedOutputs::new(&Vec::from(rules.into_inner()));
        script.check_outputs(rules.map_err(|cause| definition.fault(at, cause))?);
    }
    if source.is_pooled() && script.needs_own_session() {
        let cause = "behind a pooler, SET outside a transaction would reach other clients and \
                     not this task; name a source that connects directly";
        return Err(definition.fault(at, cause));
    }
    Ok(Sql { source, script, transaction, is_quick: AtomicBool::new(false) })
}
