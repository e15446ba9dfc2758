//! The built-in writers, and how a definition spells them.

mod database;
mod file;
mod statement;
mod table;
#[cfg(test)]
mod tests;
mod text;
mod xlsx;

use std::collections::BTreeMap;
use std::sync::Arc;

use encoding_rs::UTF_8;
use rowcall_common::{Params, path};
use rowcall_config::FileError;
use rowcall_store::source::{MarkKey, Script, Source};
use serde::Deserialize;

use self::file::{Destination, FileWriter, Format};
use super::layout::{Layout, Slot, Unit};
use super::link::Link;
use super::settings::{Names, Rust, Site, WrittenRust};
use super::{Fault, Processor, Result, Writer};
use crate::paths::{Found, PathTemplate};
use rowcall_record::fail;

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Mode {
    #[default]
    Insert,
    Upsert,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum LineEnd {
    #[default]
    #[serde(alias = "\n")]
    Lf,
    #[serde(alias = "\r\n")]
    Crlf,
}

impl LineEnd {
    fn text(self) -> &'static str {
        match self {
            Self::Lf => "\n",
            Self::Crlf => "\r\n",
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct WrittenCsv {
    path: String,
    fields: Option<Vec<String>>,
    delimiter: Option<String>,
    header: Option<bool>,
    null: Option<String>,
    bom: Option<bool>,
    encoding: Option<String>,
    line_end: Option<LineEnd>,
}

#[derive(Deserialize)]
#[serde(
    tag = "kind",
    rename_all = "lowercase",
    deny_unknown_fields,
    expecting = "a table with a kind"
)]
pub(super) enum Written {
    Table {
        source: Option<String>,
        table: String,
        mode: Option<Mode>,
        key: Option<Names>,
        columns: Option<BTreeMap<String, String>>,
    },
    Sql {
        source: Option<String>,
        sql: String,
    },
    Csv(WrittenCsv),
    Tsv(WrittenCsv),
    Fixed {
        path: String,
        fields: Vec<Slot>,
        widths_in: Option<Unit>,
        record_bytes: Option<usize>,
        encoding: Option<String>,
        line_end: Option<LineEnd>,
    },
    Jsonl {
        path: String,
    },
    Xlsx {
        path: String,
        fields: Option<Vec<String>>,
        sheet: Option<String>,
    },
    Rust(WrittenRust),
}

/// A writer that is ready to be made for any attempt.
pub(super) enum Plan {
    Table { name: String, upsert: Option<Vec<String>>, columns: BTreeMap<String, String> },
    Sql(Arc<Script>),
    File(PathTemplate, Box<dyn Fn() -> Box<dyn Format> + Send + Sync>),
    Rust { rust: Rust<dyn Writer>, rewinds: bool },
}

fn file(site: &Site<'_>, path: &str, format: impl Format + Clone + Sync + 'static) -> Plan {
    Plan::File(PathTemplate::new(path, site.root), Box::new(move || Box::new(format.clone())))
}

fn output_encoding(site: &Site<'_>, label: Option<&str>) -> Result<text::Charset, FileError> {
    match site.encoding(label)? {
        encoding if encoding.is_ascii_compatible() => {
            Ok(text::Charset::new(encoding, label.unwrap_or_default()))
        }
        encoding => Err(site.fault(format!("{} can be read, but not written", encoding.name()))),
    }
}

impl WrittenCsv {
    fn plan(self, site: &Site<'_>, usual: &str) -> Result<Plan, FileError> {
        let format = text::Csv {
            columns: self.fields,
            delimiter: site.mark("delimiter", self.delimiter.as_deref().unwrap_or(usual))?,
            header: self.header.unwrap_or(true),
            bom: self.bom.unwrap_or(false),
            null: self.null.unwrap_or_default(),
            encoding: output_encoding(site, self.encoding.as_deref())?,
            line_end: self.line_end.unwrap_or_default().text(),
        };
        if format.bom && format.encoding.encoding != UTF_8 {
            return Err(site.fault("only UTF-8 has a bom"));
        }
        Ok(file(site, &self.path, format))
    }
}

impl Written {
    /// The plan, and the source that keeps the checkpoint.
    pub fn plan(self, site: &Site<'_>) -> Result<(Plan, Arc<Source>), FileError> {
        let source = site.source(match &self {
            Self::Table { source, .. } | Self::Sql { source, .. } => source.as_deref(),
            _ => None,
        })?;
        let plan = match self {
            Self::Table { table, mode, key, columns, .. } => {
                let upserts = mode == Some(Mode::Upsert);
                if key.is_some() && !upserts {
                    return Err(site.fault("a key is for mode = \"upsert\""));
                }
                let upsert = upserts.then(|| key.map(Into::into).unwrap_or_default());
                Plan::Table { name: table, upsert, columns: columns.unwrap_or_default() }
            }
            Self::Sql { sql, .. } => match site.script(&source, &sql)? {
                script if script.only_changes_rows() => Plan::Sql(script),
                _ => {
                    let cause = "a writer's statements must be INSERT, UPDATE, DELETE, MERGE or \
                                 SELECT, since others may commit ahead of the checkpoint";
                    return Err(site.fault(cause));
                }
            },
            Self::Csv(written) => written.plan(site, ",")?,
            Self::Tsv(written) => written.plan(site, "\t")?,
            Self::Fixed { path, fields, widths_in, record_bytes, encoding, line_end } => {
                let layout =
                    Layout::new(&fields, widths_in, record_bytes).map_err(|it| site.fault(it))?;
                let encoding = output_encoding(site, encoding.as_deref())?;
                file(
                    site,
                    &path,
                    text::Fixed { layout, encoding, line_end: line_end.unwrap_or_default().text() },
                )
            }
            Self::Jsonl { path } => file(site, &path, text::JsonLines),
            Self::Xlsx { path, fields, sheet } => {
                let sheet = sheet.unwrap_or_else(|| "Sheet1".to_owned());
                rust_xlsxwriter::utility::check_sheet_name(&sheet).map_err(|it| site.fault(it))?;
                if path.ends_with(".gz") {
                    return Err(
                        site.fault("a workbook is compressed already; take .gz off its name")
                    );
                }
                file(site, &path, xlsx::Xlsx { columns: fields, sheet })
            }
            Self::Rust(it) => {
                let (maker, rewinds) =
                    it.look_up(site, "writer", &site.definition.parts.writers)?;
                Plan::Rust { rust: it.with(maker), rewinds: *rewinds }
            }
        };
        Ok((plan, source))
    }
}

/// Fails if another task of the same split writes this file, which would keep the records of only one.
fn claim(file: &Found, link: &Link) -> Result<()> {
    let (task, own) = (&link.attempt.task, link.attempt.task.path());
    let steps = path::parse(&own).unwrap_or_default();
    if steps.iter().all(|step| step.splitkey.is_none()) {
        return Ok(());
    }
    let node: Vec<_> = steps.iter().map(|step| &step.key).collect();
    let key =
        MarkKey::of_claim(task, &format!("{node:?} {} {:?}", task.turn.generation, file.path));
    let owner = link.call(async |session| session.claim(&key, &own).await)?;
    if owner != own {
        fail!(
            "{owner} writes {} too, and the file would keep the records of only one; \
             give each a file of its own, by a parameter in the writer's path",
            file.name
        );
    }
    Ok(())
}

/// A writer, and a last processor that prepares records for it while it is busy.
type Made = (Option<Box<dyn Processor>>, Box<dyn Writer>);

impl Plan {
    /// Whether it writes inside the checkpoint's transaction.
    pub fn shares_transaction(&self) -> bool {
        matches!(self, Self::Table { .. } | Self::Sql(_))
    }

    /// Whether nothing stays of what it wrote after a checkpoint.
    pub fn rewinds(&self) -> bool {
        !matches!(self, Self::Rust { rewinds: false, .. })
    }

    /// `link` leads to the source that keeps the checkpoint. With `appends`, a file keeps what it holds.
    pub fn make(&self, params: &Params, link: &Link, appends: bool) -> Result<Made> {
        let (processor, writer) = match self {
            Self::Table { name, upsert, columns } => {
                table::parts(link.clone(), name, upsert.as_deref(), columns)?
            }
            Self::Sql(script) => statement::parts(link.clone(), script.clone(), params.clone())?,
            Self::File(path, format) => {
                let (file, task) = (path.fill(params).map_err(Fault::Fatal)?, &link.attempt.task);
                claim(&file, link)?;
                let to =
                    Destination { path: file.path, key: task.key(), attempt: task.turn.attempt };
                return Ok((None, Box::new(FileWriter::new(to, format()).appending(appends))));
            }
            Self::Rust { rust, .. } => return Ok((None, rust.make(&link.attempt, params)?)),
        };
        Ok((Some(processor), writer))
    }
}
