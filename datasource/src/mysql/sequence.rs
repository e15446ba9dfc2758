//! MariaDB's sequences. Unlike `AUTO_INCREMENT`, they do not follow the ids in a load.

use rowcall_connection::{Classify, ErrorClass};

use crate::backend::{Backend, select};
use crate::error::Result;
use crate::table::Sequence;

/// The sequence that a column's default names, if it names one.
pub(super) async fn describe(
    backend: &mut impl Backend,
    default: &str,
) -> Result<Option<Sequence>> {
    let name = default.strip_prefix("nextval(").and_then(|it| it.strip_suffix(')'));
    let Some(name) = name.filter(|it| it.ends_with('`') && !it.contains("`)")) else {
        return Ok(None);
    };
    let sql = format!("SELECT minimum_value, maximum_value, increment FROM {name}");
    let row = match select(backend, &sql).await {
        Err(error) if error.class() == ErrorClass::Denied => None,
        rows => rows?.pop(),
    };
    let number = |at| row.as_ref().and_then(|row| row.get(at).text.parse().ok());
    Ok(Some(Sequence {
        name: name.to_owned(),
        range: number(0).unwrap_or(1)..=number(1).unwrap_or(i64::MAX),
        increment: number(2).unwrap_or(1),
        last_value: String::new(),
        may_update: true,
        has_visible_ids: false,
    }))
}

/// SETVAL never moves a sequence back.
pub(super) async fn advance(
    backend: &mut impl Backend,
    sequence: &Sequence,
    id: i64,
) -> Result<bool> {
    match backend.execute(&format!("SELECT SETVAL({}, {id})", sequence.name)).await {
        Err(error) if error.class() == ErrorClass::Denied => Ok(false),
        result => result.map(|()| true),
    }
}
