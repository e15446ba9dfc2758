//! `rowcall peek`.

use std::num::NonZeroU16;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use console::{Alignment, Term, measure_text_width, pad_str, truncate_str};
use rowcall_chunk::peek::{FileRequest, Peek, Sample};
use rowcall_client::{Client, Error};
use rowcall_common::text::{did_you_mean, quoted};
use rowcall_datasource::Sources;
use rowcall_taskserver::Registry;

use crate::arguments::{Format, ParamArgs};
use crate::servers::task_server;
use crate::terminal::{block, count, inline, print, print_json};

/// The width of a table on anything but a terminal, and the widest value in it.
const TABLE_WIDTH: usize = 120;
const VALUE_WIDTH: usize = 40;

#[derive(clap::Args)]
pub struct PeekArgs {
    /// A file, or else the name of a chunk task
    #[arg(value_name = "FILE|TASK")]
    input: String,
    /// How many records to print
    #[arg(short = 'n', long, value_name = "N", default_value = "10")]
    records: NonZeroU16,
    /// Check a task's whole input, with its expect; a file is always read whole
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    params: ParamArgs,
    /// For a file: give its reader a key, such as sheet=April; repeat it for more
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = reader_key)]
    keys: Vec<(String, toml::Value)>,
    /// For a file: propose the table for this source [default: default]
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    #[command(flatten)]
    format: Format,
}

/// A value that is not TOML is text, so that it needs no second pair of quotes in a shell.
fn reader_key(text: &str) -> Result<(String, toml::Value), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.trim().parse().unwrap_or_else(|_| value.into())))
}

pub async fn peek(client: &Client, options: &PeekArgs, registry: Registry) -> Result<()> {
    let path = Path::new(&options.input);
    let peek = if path.is_file() {
        peek_file(client, options, path)?
    } else {
        peek_task(client, options, registry).await?
    };
    if options.format.json { print_json(&peek) } else { print(&describe(&peek)) }?;
    peek.failure.map_or(Ok(()), |failure| bail!(failure))
}

fn peek_file(client: &Client, options: &PeekArgs, file: &Path) -> Result<Peek> {
    ensure!(options.params.all().is_empty(), Error::Usage("-p is for a task, not a file".into()));
    let sources = Sources::new(&client.settings);
    let source = sources.get(options.source.as_deref().unwrap_or("default"))?;
    let definitions = client.settings.taskserver.task_files.first().and_then(|it| it.parent());
    let root = definitions.filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
    let (keys, shown) = (&options.keys, options.records.get().into());
    Ok(FileRequest { file, root, keys, source, shown }.peek()?)
}

async fn peek_task(client: &Client, options: &PeekArgs, registry: Registry) -> Result<Peek> {
    let server = task_server::prepare(client, Arc::new(client.database.clone()), registry)?;
    let name = &options.input;
    if !server.names().any(|it| it == name) {
        let suggestion = did_you_mean(name, server.names());
        bail!("{} is neither a file nor a task's name{suggestion}", quoted(name));
    }
    let misplaced = "--set and --source are for a file; a task has those in its definition";
    ensure!(options.keys.is_empty() && options.source.is_none(), Error::Usage(misplaced.into()));
    Ok(server.peek(name, options.params.all(), options.records.get().into(), options.all).await?)
}

fn describe(peek: &Peek) -> String {
    let fact = |(name, value): &(&str, String)| match *name {
        "delimiter" => format!("{name} '{value}'"),
        _ => format!("{name} {value}"),
    };
    let facts: Vec<_> = peek.detected.iter().map(fact).collect();
    let mut paragraphs = Vec::new();
    if !facts.is_empty() {
        paragraphs.push(inline(&format!("{}: {}", peek.input, facts.join(", "))).into_owned());
    }
    paragraphs.extend(tables(&peek.records));
    if let Some(processed) = &peek.processed {
        paragraphs.push("As the writer would get them:".to_owned());
        paragraphs.extend(tables(processed));
    }
    let extent = if peek.is_whole { "the whole input" } else { "the start of the input" };
    let filtered =
        if peek.filtered > 0 { format!("{} filtered, ", peek.filtered) } else { "".into() };
    let counts =
        format!("Read {extent}: {}, {filtered}{} bad.", count(peek.read, "record"), peek.bad);
    let counts = (peek.read > 0 || peek.is_whole).then_some(counts);
    let bad = peek.bad_records.iter().map(|it| format!("  {}", inline(it)));
    let notes = peek.notes.iter().map(|it| inline(it).into_owned());
    paragraphs.push(counts.into_iter().chain(bad).chain(notes).collect::<Vec<_>>().join("\n"));
    let proposed = peek.proposal.iter().flat_map(|it| [&it.task, &it.create_table]);
    paragraphs.extend(proposed.map(|it| block(it.trim_end())));
    paragraphs.retain(|it| !it.is_empty());
    paragraphs.iter().map(|it| format!("{it}\n")).collect::<Vec<_>>().join("\n")
}

/// Lays the records out under their fields' names and types, in as many tables as the width needs.
fn tables(sample: &Sample) -> Vec<String> {
    let width = Term::stdout().size_checked().map_or(TABLE_WIDTH, |(_, width)| width.into());
    let column = |cells: Vec<String>| {
        let widest = cells.iter().map(|it| measure_text_width(it)).max().unwrap_or(0);
        let pad = |cell: &String| pad_str(cell, widest + 2, Alignment::Left, None).into_owned();
        cells.iter().map(pad).collect::<Vec<_>>()
    };
    let lines = sample.rows.iter().map(|it| it.line.to_string());
    let lines = column(["line".to_owned(), String::new()].into_iter().chain(lines).collect());
    let mut tables: Vec<Vec<String>> = Vec::new();
    for (at, field) in sample.fields.iter().enumerate() {
        let values = sample.rows.iter().map(|row| match row.values[at].as_deref() {
            None => "NULL".to_owned(),
            Some(text @ ("" | "NULL")) => format!("\"{text}\""),
            Some(text) => truncate_str(&inline(text), VALUE_WIDTH, "…").into_owned(),
        });
        let head = [inline(&field.name).into_owned(), field.declaration.clone()];
        let cells = column(head.into_iter().chain(values).collect());
        let fits = |table: &Vec<String>| {
            measure_text_width(&table[0]) + measure_text_width(&cells[0]) <= width
        };
        if !tables.last().is_some_and(fits) {
            tables.push(lines.clone());
        }
        tables.last_mut().into_iter().flatten().zip(&cells).for_each(|(row, cell)| *row += cell);
    }
    let join =
        |rows: &Vec<String>| rows.iter().map(|it| it.trim_end()).collect::<Vec<_>>().join("\n");
    tables.iter().map(join).collect()
}
