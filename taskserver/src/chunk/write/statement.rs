//! The writer that runs the user's SQL for each record.

use std::sync::Arc;

use rowcall_common::Params;
use rowcall_common::text::quoted;
use rowcall_store::chunk::{Kind, Row};
use rowcall_store::source::{Script, Session};

use super::database::{DatabaseWriter, Statements};
use crate::chunk::fault::fail;
use crate::chunk::link::Link;
use crate::chunk::process::{Recipe, Recipes, Source};
use crate::chunk::record::{Shape, find, hint};
use crate::chunk::{Processor, Record, Result, Writer};

/// The writer, and the last processor, which lines the values up for it.
pub(super) fn parts(
    link: Link,
    script: Arc<Script>,
    params: Params,
) -> Result<(Box<dyn Processor>, Box<dyn Writer>)> {
    if !link.call(async |session| session.can_roll_back(&script).await)? {
        fail!(
            "the writer's SQL names a table without transactions, such as a MyISAM one, whose rows could not commit together with a checkpoint"
        );
    }
    let names: Vec<_> = script.parameters().map(|name| name.to_string()).collect();
    let recipe = move |shape: &Shape| {
        let source = |name: &String| match (find(&shape.names, name), params.get(name)) {
            (Some(index), _) => Ok(Source::Field(index)),
            (_, Some(value)) => Ok(Source::Constant(Kind::Text, value.to_string())),
            _ if shape.origin.sparse => Ok(Source::Constant(Kind::Null, String::new())),
            _ => fail!(
                "the writer's {} is neither a field nor a parameter{}",
                quoted(name),
                hint(name, &shape.names)
            ),
        };
        let sources = names.iter().map(source).collect::<Result<_>>()?;
        Ok(Recipe { shape: shape.with_names(names.clone()), sources })
    };
    Ok((Box::new(Recipes::new(recipe)), Box::new(DatabaseWriter { link, statements: script })))
}

impl Statements for Arc<Script> {
    async fn run(&self, session: &mut Session, records: &[&Record]) -> rowcall_store::Result<()> {
        let rows: Vec<&Row> = records.iter().map(|record| &record.row).collect();
        session.run_for_each(self, &rows).await
    }
}
