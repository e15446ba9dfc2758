//! The writer that runs the user's SQL for each record.

use std::collections::BTreeSet;
use std::sync::Arc;

use rowcall_common::Params;
use rowcall_common::text::quoted;
use rowcall_datasource::{DataSource, Error, Script, Session};
use rowcall_record::convert::{Notation, may_be_misread};
use rowcall_record::names::{find, hint};
use rowcall_record::{Kind, Row, Shape, Value, fail};

use super::writer::{DatabaseWriter, Statements};
use crate::config::{PartTable, PlanContext};
use crate::processors::{FieldSource, Projection, Projector};
use crate::session::BlockingSession;
use crate::{Fault, Processor, Record, Result, Writer};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct StatementsConfig {
    source: Option<String>,
    sql: String,
}

/// Checks the definition of a `sql` writer.
pub(crate) fn plan(
    context: &PlanContext<'_>,
    table: PartTable,
) -> Result<(Arc<Script>, Arc<DataSource>)> {
    let config: StatementsConfig = context.parse(table)?;
    let source = context.source(config.source.as_deref())?;
    let script = source.parse(&config.sql).map_err(Fault::fatal)?;
    if !script.only_changes_rows() {
        fail!(
            "a writer's statements must be INSERT, UPDATE, DELETE, MERGE or SELECT, \
             since others may commit ahead of the checkpoint"
        );
    }
    Ok((Arc::new(script), source))
}

/// The writer, and the last processor, which puts the values in the order of the parameters.
pub(crate) fn parts(
    session: BlockingSession,
    script: Arc<Script>,
    params: Params,
) -> Result<(Box<dyn Processor>, Box<dyn Writer>)> {
    if !session.call(async |it| it.can_roll_back(&script).await)? {
        fail!(
            "the writer's SQL names a table without transactions, such as a MyISAM one, whose rows could not commit together with a checkpoint"
        );
    }
    let names: Vec<_> = script.parameters().map(|name| name.to_string()).collect();
    let projector = Projector::new(move |shape: &Shape| projection(shape, &names, &params));
    Ok((Box::new(projector), Box::new(DatabaseWriter { session, statements: script })))
}

fn projection(shape: &Shape, names: &[String], params: &Params) -> Result<Projection> {
    let source = |name: &String| match (find(&shape.names, name), params.look_up(name)) {
        (Some(index), _) if shape.provenance(index).is_converted => Ok(FieldSource::Field(index)),
        (Some(index), _) => Ok(FieldSource::Checked(index, Box::new(is_plain))),
        (_, Some(value)) => Ok(FieldSource::Constant(Kind::Text, value.to_string())),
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
        return Err(if shape.is_sparse() { Fault::bad(cause) } else { Fault::fatal(cause) });
    }
    Ok(Projection::new(shape, shape.with_names(names.to_vec()), sources))
}

/// Without a column's type, nothing tells whether `1.234` is a localised number or a code.
fn is_plain(value: Value<'_>, notation: &Notation) -> Result<()> {
    if value.kind == Kind::Text && may_be_misread(value.text, notation) {
        fail!(
            "the database may misread it; give the field a type, be it text, with a processor \
             such as {{ kind = \"convert\", fields = {{ amount = \"decimal\", day = \"date\" }} }}"
        );
    }
    Ok(())
}

impl Statements for Arc<Script> {
    fn names(&self) -> Vec<String> {
        let names: BTreeSet<_> = self.parameters().map(|name| name.to_string()).collect();
        names.into_iter().collect()
    }

    async fn run(&self, session: &mut Session, records: &[&Record]) -> Result<(), Error> {
        let rows: Vec<&Row> = records.iter().map(|record| &record.row).collect();
        session.run_for_each(self, &rows).await
    }
}
