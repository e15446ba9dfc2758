//! The writer that runs the user's SQL for each record.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use rowcall_common::Params;
use rowcall_common::text::quoted;
use rowcall_datasource::{
    Assignment, DataSource, Error, Expression, ExpressionKind, Preparation, Script, Session,
    Unchanged,
};
use rowcall_record::convert::{Author, Notation, may_be_misread, time_may_be_misread};
use rowcall_record::names::{find, hint, is_alike};
use rowcall_record::{Kind, Row, Shape, Value, fail};

use super::meaning::MeaningCheck;
use super::numbers::{NumberReader, stays_text};
use super::rounding::{RoundingCheck, RoutedCheck};
use super::sequences::{IdColumn, Sequences};
use super::times::TimeReader;
use super::writer::{DatabaseWriter, Statements, is_constant_field};
use crate::config::{PartTable, PlanContext};
use crate::processors::{FieldSource, Projection, Projector};
use crate::session::BlockingSession;
use crate::{Fault, Processor, Record, Result, Writer};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct StatementsConfig {
    source: Option<String>,
    sql: String,
    #[serde(default)]
    sequences: Sequences,
}

/// The definition of a `sql` writer, once it has been checked.
pub struct StatementsPlan {
    pub(crate) script: Arc<Script>,
    sequences: Sequences,
}

impl StatementsPlan {
    pub(crate) fn new(
        context: &PlanContext<'_>,
        table: PartTable,
    ) -> Result<(Self, Arc<DataSource>)> {
        let config: StatementsConfig = context.parse(table)?;
        let source = context.source(config.source.as_deref())?;
        let script = source.parse(&config.sql).map_err(Fault::fatal)?;
        if !script.only_changes_rows() {
            fail!(
                "a writer's statements must be INSERT, UPDATE, DELETE, MERGE or SELECT, \
                 since others may commit ahead of the checkpoint"
            );
        }
        Ok((Self { script: Arc::new(script), sequences: config.sequences }, source))
    }

    /// The writer, and the last processor, which puts the values in the order of the parameters.
    pub(crate) fn parts(
        &self,
        session: BlockingSession,
        params: Params,
    ) -> Result<(Box<dyn Processor>, Box<dyn Writer>)> {
        let script = self.script.clone();
        let reach = session.call(async |it| it.reach_of_script(&script).await)?;
        if reach.not_transactional.is_none()
            && !session.call(async |it| it.can_roll_back(&script).await)?
        {
            fail!(
                "the writer's SQL names a table without transactions, such as a MyISAM one, whose \
                 rows could not commit together with a checkpoint"
            );
        }
        let assignments = session.call(async |it| it.find_assignments(&script).await)?;
        assignments.iter().try_for_each(check_point_is_understood)?;
        let advanced = assignments.iter().filter(|_| self.sequences == Sequences::Advance);
        let ids = advanced.flat_map(id_columns).collect();
        let statements = ForEachRecord {
            script: script.clone(),
            preparation: Preparation::new(
                assignments.iter().all(|it| it.table.counts_changes),
                &reach,
            ),
            routed: RoutedCheck::new(&script, &assignments),
            assignments: assignments.clone(),
        };
        let writer = DatabaseWriter::new(session, statements, reach, ids)?;
        let projector =
            Projector::new(move |shape: &Shape| projection(shape, &script, &params, &assignments));
        Ok((Box::new(projector), Box::new(writer)))
    }
}

/// PostgreSQL's `money` takes a point for a separator of thousands under some `lc_monetary`.
fn check_point_is_understood(Assignment { table, column, value }: &Assignment) -> Result<()> {
    let column = &table.columns[*column];
    if let Some(name) =
        value.whole.iter().chain(&value.terms).next().filter(|_| column.misreads_point)
    {
        fail!(
            "the database would misread a decimal point in the column {}; write :{name}::numeric::money",
            quoted(&column.name)
        );
    }
    Ok(())
}

/// The ways in which an assignment brings ids to a column that has a sequence.
fn id_columns(Assignment { table, column, value }: &Assignment) -> Vec<IdColumn> {
    match &value.whole[..] {
        _ if value.kind == ExpressionKind::Default => Vec::new(),
        [] => IdColumn::new(table, *column, None).into_iter().collect(),
        fields => fields.iter().filter_map(|it| IdColumn::new(table, *column, Some(it))).collect(),
    }
}

fn projection(
    shape: &Shape,
    script: &Script,
    params: &Params,
    assignments: &[Assignment],
) -> Result<Projection> {
    let names: Vec<_> = script.parameters().map(|name| name.to_string()).collect();
    // A field that other records have is NULL in this one, whatever the parameters are.
    let is_field =
        |name: &str| shape.possible.iter().any(|all| all.iter().any(|it| is_alike(it, name)));
    let parameter = |name: &str| params.look_up(name).filter(|_| !is_field(name));
    let source = |name: &String| match (find(&shape.names, name), parameter(name)) {
        (Some(index), _) => {
            let is_converted = shape.provenance(index).is_converted;
            let rounding = RoundingCheck::new(name, assignments);
            let meaning = MeaningCheck::new(name, assignments);
            if is_converted && rounding.is_needless() && meaning.is_needless() {
                return Ok(FieldSource::Field(index));
            }
            let rounding = RefCell::new(rounding);
            let is_stored_whole = move |value: Value<'_>, notation: &Notation| {
                meaning.check(value, notation)?;
                rounding.borrow_mut().check(value)
            };
            if !is_converted && let Some(reader) = NumberReader::new(name, script, assignments) {
                let respell = move |value: Value<'_>, notation: &Notation, out: &mut String| {
                    reader.read(value, notation, out, |it| is_stored_whole(it, notation))
                };
                return Ok(FieldSource::Number(index, Box::new(respell)));
            }
            let is_text = stays_text(name, script, assignments);
            let check = move |value: Value<'_>, notation: &Notation| {
                if !is_converted {
                    is_plain(value, notation, is_text)?;
                }
                is_stored_whole(value, notation)
            };
            if !is_converted && let Some(reader) = TimeReader::new(name, script, assignments) {
                let respell = move |value: Value<'_>, notation: &Notation, out: &mut String| {
                    check(value, notation).and_then(|()| reader.read(value, notation, out))
                };
                return Ok(FieldSource::Respelled(index, Box::new(respell)));
            }
            Ok(FieldSource::Checked(index, Box::new(check)))
        }
        (_, Some(value)) => {
            let value = value.to_string();
            match constant(name, &value, script, assignments) {
                Ok(source) => Ok(source),
                Err(fault) => {
                    fail!("the parameter {} is {}: {fault}", quoted(name), quoted(&value))
                }
            }
        }
        _ if shape.is_sparse() => {
            shape.optional(name).map(|_| FieldSource::Constant(Kind::Null, String::new()))
        }
        _ => fail!(
            "the writer's {} is neither a field nor a parameter{}",
            quoted(name),
            hint(name, &shape.names)
        ),
    };
    let sources = names.iter().map(source).collect::<Result<_>>()?;
    let used: Vec<_> = names.iter().filter_map(|name| find(&shape.names, name)).collect();
    if let Some((_, name)) = shape.names.iter().enumerate().find(|it| !used.contains(&it.0)) {
        let cause = format!(
            "the writer's SQL does not use the field {}; \
             drop it with processors = [{{ kind = \"drop\", fields = [{name:?}] }}]",
            quoted(name)
        );
        return Err(shape.blame(Fault::bad(cause)));
    }
    Ok(Projection::new(shape, shape.with_names(names), sources))
}

/// The source of a value that is a parameter of the task.
fn constant(
    name: &str,
    text: &str,
    script: &Script,
    assignments: &[Assignment],
) -> Result<FieldSource> {
    script.check_single(name, text).map_err(Fault::fatal)?;
    let mut rounding = RoundingCheck::new(name, assignments);
    let Some(reader) = NumberReader::new(name, script, assignments) else {
        rounding.check(text.into())?;
        return Ok(FieldSource::Constant(Kind::Text, text.to_owned()));
    };
    let (notation, mut number) = (Notation::default().of(Author::Definition), String::new());
    let kind = reader.read(text.into(), &notation, &mut number, |it| rounding.check(it))?;
    Ok(FieldSource::Constant(kind, number))
}

/// The database parses the text, and nothing tells it whether `1.234` is a localised number or a code.
/// A column of text reads no number, but it is where SQLite keeps dates.
fn is_plain(value: Value<'_>, notation: &Notation, stays_text: bool) -> Result<()> {
    let is_in_doubt = if stays_text { time_may_be_misread } else { may_be_misread };
    let has_suffix = || !stays_text && is_amount_with_suffix(value.text);
    if value.kind == Kind::Text && (is_in_doubt(value.text, notation) || has_suffix()) {
        fail!(
            "the database may misread it; give the field a type, be it text, with a processor \
             such as {{ kind = \"convert\", fields = {{ amount = \"decimal\", day = \"date\" }} }}"
        );
    }
    Ok(())
}

/// Whether the text is an amount that letters mark as a credit or a debit, such as `12.50 CR`.
fn is_amount_with_suffix(text: &str) -> bool {
    let text = text.trim_ascii();
    let amount = text.trim_end_matches(|it: char| it.is_ascii_alphabetic());
    let suffixes: &[&str] = match amount.contains(['.', ',']) {
        true => &["CR", "DR", "DB", "C", "D", "S", "H"],
        false => &["CR", "DR"],
    };
    suffixes.iter().any(|it| it.eq_ignore_ascii_case(&text[amount.len()..]))
        && amount.starts_with(|it: char| it.is_ascii_digit())
        && amount.contains(['.', ',', ' '])
        && amount.bytes().all(|it| it.is_ascii_digit() || b"., '".contains(&it))
}

struct ForEachRecord {
    script: Arc<Script>,
    preparation: Preparation,
    routed: RoutedCheck,
    assignments: Vec<Assignment>,
}

impl Statements for ForEachRecord {
    fn names(&self) -> Vec<String> {
        let names: BTreeSet<_> = self.script.parameters().map(|name| name.to_string()).collect();
        names.into_iter().collect()
    }

    async fn run(&self, session: &mut Session, records: &[&Record]) -> Result<Unchanged, Error> {
        let rows: Vec<&Row> = records.iter().map(|record| &record.row).collect();
        self.routed.check(records).map_err(|fault| Error::Unfit(fault.to_string()))?;
        session.run_for_each(&self.script, &self.preparation, &rows).await.map(Into::into)
    }

    fn is_constant(&self, column: &str, shape: &Shape) -> bool {
        let to_column =
            self.assignments.iter().filter(|it| it.table.columns[it.column].name == column);
        let mut values = to_column.map(|it| &it.value).peekable();
        values.peek().is_some()
            && values.all(|Expression { kind, whole, .. }| match kind {
                ExpressionKind::Default | ExpressionKind::Literal => true,
                ExpressionKind::Parameter => whole.iter().all(|it| is_constant_field(shape, it)),
                ExpressionKind::Computed => false,
            })
    }

    async fn explain(&self, session: &mut Session, record: &Record) -> Result<(), Error> {
        let mut constants = Row::default();
        for (name, value) in record.shape.names.iter().zip(record.row.iter()) {
            constants.push(if is_constant_field(&record.shape, name) {
                value
            } else {
                Value::NULL
            });
        }
        session.explain(&self.script, &self.preparation, &constants).await
    }
}
