//! The built-in readers, and how a definition spells them.

mod csv;
mod delimited;
mod files;
mod fixed;
mod input;
mod jsonl;
mod sheet;
mod sql;
mod survey;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use chrono::format::StrftimeItems;
use encoding_rs::Encoding;
use rowcall_common::{Params, Zone};
use rowcall_config::FileError;
use rowcall_store::source::{Script, Source};
use serde::Deserialize;

use self::csv::{Csv, CsvOptions};
use self::delimited::Syntax;
use self::files::{FileReader, Format};
pub use self::sheet::Sheet;
use self::sql::SqlReader;
use super::layout::{Layout, Slot, Unit};
use super::link::Link;
use super::settings::{Names, Rust, Site, WrittenRust};
use super::{Fault, Position, Reader, Result};
use crate::attempt::Attempt;
use crate::paths::PathTemplate;
use rowcall_record::convert::{DateOrder, DecimalSeparator, Notation};
use rowcall_record::fail;

const PAGE_ROWS: usize = 5000;

/// The delimiters that a CSV file may have, the likeliest first.
const DELIMITERS: &[u8] = b",;\t|";

/// A reader's table, with the keys of its notation. Serde cannot both flatten and refuse a stray key.
macro_rules! written {
    ($name:ident { $($key:ident: $type:ty,)* }) => {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        pub(super) struct $name {
            $($key: $type,)*
            decimal: Option<DecimalSeparator>,
            date_order: Option<DateOrder>,
            date_format: Option<String>,
            timezone: Option<String>,
        }

        impl $name {
            fn notation(&self, site: &Site<'_>) -> Result<Notation, FileError> {
                let (decimal, date_order) = (self.decimal, self.date_order);
                let given = Notation { decimal, date_order, ..Default::default() };
                notation(site, given, self.date_format.clone(), self.timezone.as_deref())
            }
        }
    };
}

written!(WrittenCsv {
    path: String,
    encoding: Option<String>,
    skip_lines: Option<u64>,
    delimiter: Option<String>,
    quote: Option<String>,
    header: Option<bool>,
    fields: Option<Vec<String>>,
    null: Option<Names>,
    trim: Option<bool>,
    keep_empty_rows: Option<bool>,
});
written!(WrittenFixed {
    path: String,
    encoding: Option<String>,
    skip_lines: Option<u64>,
    fields: Vec<Slot>,
    widths_in: Option<Unit>,
    record_bytes: Option<usize>,
    short_lines: Option<bool>,
});
written!(WrittenJsonl {
    path: String,
    encoding: Option<String>,
    skip_lines: Option<u64>,
    optional: Option<Names>,
});
written!(WrittenSql { source: Option<String>, sql: String, key: Names, page_size: Option<u32>, });

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase", expecting = "a table with a kind")]
pub(super) enum Written {
    Csv(WrittenCsv),
    Tsv(WrittenCsv),
    Fixed(WrittenFixed),
    Jsonl(WrittenJsonl),
    Sql(WrittenSql),
    Rust(WrittenRust),
}

fn notation(
    site: &Site<'_>,
    given: Notation,
    date_format: Option<String>,
    zone: Option<&str>,
) -> Result<Notation, FileError> {
    if date_format
        .as_deref()
        .is_some_and(|it| !it.contains('%') || StrftimeItems::new(it).parse().is_err())
    {
        return Err(
            site.fault("date_format must be in the manner of strftime, such as \"%d/%m/%y\"")
        );
    }
    let zone = zone.map(|name| Zone::named(name).map_err(|cause| site.fault(cause)));
    Ok(Notation { date_format, zone: zone.transpose()?, ..given })
}

/// A reader that is ready to be made for any attempt.
pub(super) enum Plan {
    Files(Files),
    Sql {
        source: Arc<Source>,
        script: Arc<Script>,
        key: Vec<String>,
        page_size: usize,
        notation: Notation,
    },
    Rust(Rust<dyn Reader>),
}

pub(super) struct Files {
    path: PathTemplate,
    format: Box<dyn Fn() -> Box<dyn Format> + Send + Sync>,
    encoding: &'static Encoding,
    notation: Notation,
    skip_lines: u64,
}

impl Files {
    fn reader(&self, params: &Params, attempt: &Attempt) -> Result<FileReader> {
        let files = self.path.find(params).map_err(Fault::Fatal)?;
        let reader = |files| {
            FileReader::new(
                files,
                (self.format)(),
                self.encoding,
                self.notation.clone(),
                self.skip_lines,
            )
        };
        Ok(reader(files.clone())?.with_scout(reader(files)?, attempt.end.clone()))
    }
}

impl WrittenCsv {
    fn options(&mut self, site: &Site<'_>, usual: &[u8]) -> Result<CsvOptions, FileError> {
        let delimiter =
            self.delimiter.as_deref().map(|it| site.mark("delimiter", it)).transpose()?;
        let quote = Some(self.quote.as_deref().unwrap_or("\"")).filter(|it| !it.is_empty());
        let quote = quote.map(|it| site.mark("quote", it)).transpose()?;
        // A list of fields alone leaves open whether the first line is a record.
        let header = match (self.header, &self.fields) {
            (Some(false), None) => {
                return Err(site.fault("with no header, fields must list the names"));
            }
            (None, Some(_)) => return Err(site.fault("with fields, say header = true or false")),
            (header, _) => header.unwrap_or(true),
        };
        let nulls = self.null.take().map_or_else(|| vec![String::new()], Into::into);
        Ok(CsvOptions {
            syntax: Syntax { delimiter: usual[0], quote, trim: self.trim.unwrap_or(true), nulls },
            delimiters: delimiter.map_or_else(|| usual.to_vec(), |it| vec![it]),
            names: self.fields.take(),
            header,
            seek_header: self.skip_lines.is_none(),
            keep_empty_rows: self.keep_empty_rows.unwrap_or(false),
        })
    }
}

impl Written {
    pub fn plan(self, site: &Site<'_>) -> Result<Plan, FileError> {
        macro_rules! files {
            ($written:ident, $format:expr) => {
                Plan::Files(Files {
                    path: PathTemplate::new(&$written.path, site.root),
                    format: Box::new(move || Box::new($format)),
                    encoding: site.encoding($written.encoding.as_deref())?,
                    notation: $written.notation(site)?,
                    skip_lines: $written.skip_lines.unwrap_or(0),
                })
            };
        }
        let usual: &[u8] = if matches!(self, Self::Tsv(_)) { b"\t" } else { DELIMITERS };
        Ok(match self {
            Self::Csv(mut written) | Self::Tsv(mut written) => {
                let options = written.options(site, usual)?;
                files!(written, Csv::new(options.clone()))
            }
            Self::Fixed(written) => {
                let layout = Layout::new(&written.fields, written.widths_in, written.record_bytes);
                let layout = layout.map_err(|cause| site.fault(cause))?;
                let short_lines = written.short_lines.unwrap_or(false);
                files!(written, fixed::Fixed::new(layout.clone(), short_lines))
            }
            Self::Jsonl(mut written) => {
                let optional: Vec<_> = written.optional.take().map(Into::into).unwrap_or_default();
                files!(written, jsonl::JsonLines::new(optional.clone()))
            }
            Self::Sql(written) => {
                let (source, notation) =
                    (site.source(written.source.as_deref())?, written.notation(site)?);
                let (script, key) = (site.script(&source, &written.sql)?, Vec::from(written.key));
                if !script.is_one_query() || key.is_empty() {
                    return Err(
                        site.fault("a reader takes one query, and at least one column as its key")
                    );
                }
                let page_size = written.page_size.map_or(PAGE_ROWS, |it| it.max(1) as usize);
                Plan::Sql { source, script, key, page_size, notation }
            }
            Self::Rust(it) => {
                Plan::Rust(it.with(it.look_up(site, "reader", &site.definition.parts.readers)?))
            }
        })
    }
}

impl Plan {
    pub fn source(&self) -> Option<&Arc<Source>> {
        if let Self::Sql { source, .. } = self { Some(source) } else { None }
    }

    /// `link` leads to its [source](Self::source), and `part` is one that [`cut`](Self::cut) gave.
    pub fn make(
        &self,
        attempt: &Arc<Attempt>,
        params: &Params,
        link: Option<&Link>,
        part: Option<&Position>,
    ) -> Result<Box<dyn Reader>> {
        Ok(match self {
            Self::Files(files) => Box::new(files.reader(params, attempt)?.within(part)?),
            Self::Rust(rust) => rust.make(attempt, params)?,
            Self::Sql { .. } => Box::new(self.sql_reader(params, link)?.within(part)?),
        })
    }

    /// Divides the input into up to `count` parts.
    pub fn cut(
        &self,
        attempt: &Attempt,
        params: &Params,
        link: Option<&Link>,
        count: u64,
    ) -> Result<Vec<Position>> {
        match self {
            Self::Files(files) => {
                files.reader(params, attempt)?.cut(count, &|| attempt.end.is_cancelled())
            }
            _ => self.sql_reader(params, link)?.cut(count),
        }
    }

    fn sql_reader(&self, params: &Params, link: Option<&Link>) -> Result<SqlReader> {
        let (Self::Sql { script, key, page_size, notation, .. }, Some(link)) = (self, link) else {
            fail!("this reader runs no query");
        };
        SqlReader::new(link.clone(), script, params, key, *page_size, notation.clone())
    }
}
