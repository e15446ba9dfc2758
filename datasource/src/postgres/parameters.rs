//! Asks the server which type it expects at each parameter of a statement.

use sqlx::postgres::{PgConnection, PgDatabaseError, PgErrorPosition, PgTypeInfo, PgTypeKind};
use sqlx::{AssertSqlSafe, Either, Executor, Row, SqlSafeStr, Statement as _};

use super::{Postgres, transaction_lock};
use crate::backend::{Backend, select_value};
use crate::error::Result;
use crate::fence::Fence;
use crate::for_each::ScriptTypes;
use crate::script::{Inferred, Script, Statement};

const INDETERMINATE_TYPE: &str = "42P18";

/// An operator or function is ambiguous or missing, or a column has another type.
const WRONG_TYPE: [&str; 3] = ["42725", "42883", "42804"];

const TEXT: &str = "::text";
const INTEGER: &str = "::integer";

/// A loop is one statement to a timeout, which the user has meant for each record.
const MAY_LOOP: &str = "SELECT 1 FROM pg_language WHERE lanname = 'plpgsql' \
    AND has_language_privilege(oid, 'USAGE') AND current_setting('statement_timeout') = '0'";

/// See [`Backend::parameter_types`].
pub(super) async fn of_script(
    backend: &mut Postgres,
    script: &Script,
    lock: Option<&Fence>,
) -> Result<ScriptTypes> {
    let begin = lock.map(|it| format!("BEGIN; {}; ", transaction_lock(it))).unwrap_or_default();
    let sql = format!("{begin}SAVEPOINT rowcall_types; {MAY_LOOP}");
    let may_loop = select_value(backend, &sql).await?.is_some_and(|it| it == "1");
    let mut types = ScriptTypes { inferred: Vec::new(), may_loop };
    for statement in &script.statements {
        match infer(&mut backend.connection, statement, true).await {
            Ok(inferred) => types.inferred.extend(inferred),
            // Some places take only a literal, as in `date :day`. Any other fault shows again when
            // the statement runs.
            Err(error)
                if code(&error).is_some_and(|it| it.starts_with("42") || it.starts_with("22")) =>
            {
                types = ScriptTypes::default();
                break;
            }
            Err(error) => return Err(error.into()),
        }
    }
    match lock {
        Some(_) => backend.execute("ROLLBACK").await?,
        None => backend.execute("ROLLBACK TO rowcall_types; RELEASE rowcall_types").await?,
    }
    Ok(types)
}

/// The answer depends on the statement and the tables, and not on any value.
pub(super) async fn infer(
    connection: &mut PgConnection,
    statement: &Statement,
    in_transaction: bool,
) -> sqlx::Result<Vec<Inferred>> {
    let mut casts = vec![""; statement.parameters.len()];
    if casts.is_empty() {
        return Ok(Vec::new());
    }
    if in_transaction {
        connection.execute("SAVEPOINT rowcall_describe").await?;
    }
    let mut first_error = None;
    let described = loop {
        let sql = statement.render(|index, _| format!(" ${}{} ", index + 1, casts[index]));
        let error = match connection.prepare(AssertSqlSafe(sql.clone()).into_sql_str()).await {
            Ok(described) => break described,
            Err(error) => error,
        };
        // Where any type would do, as in `:a IS NULL`, the server picks none.
        if let Some(index) = indeterminate(&error).filter(|it| casts.get(*it) == Some(&"")) {
            casts[index] = TEXT;
        } else if let Some(index) = nearest_number(&error, &sql, statement, &casts) {
            casts[index] = INTEGER;
            first_error.get_or_insert(error);
        } else {
            // The guesses are no part of the user's SQL, so their errors would mislead.
            let is_of_guess = code(&error).is_some_and(|it| it.starts_with("42"));
            return Err(first_error.filter(|_| is_of_guess).unwrap_or(error));
        }
        if in_transaction {
            connection.execute("ROLLBACK TO rowcall_describe").await?;
        }
    };
    let types = described.parameters().and_then(Either::left).unwrap_or_default();
    let names = types.iter().map(|it| format!("format_type({}, -1)", base_oid(it)));
    let release = if in_transaction { "RELEASE rowcall_describe; " } else { "" };
    let sql = format!("{release}SELECT unnest(ARRAY[{}])", names.collect::<Vec<_>>().join(", "));
    let rows = connection.fetch_all(sqlx::raw_sql(AssertSqlSafe(sql))).await?;
    let pairs = rows.iter().zip(casts);
    pairs
        .map(|(row, cast)| Ok(Inferred { name: row.try_get(0)?, is_guessed: cast == INTEGER }))
        .collect()
}

fn details(error: &sqlx::Error) -> Option<&PgDatabaseError> {
    error.as_database_error()?.try_downcast_ref()
}

fn code(error: &sqlx::Error) -> Option<&str> {
    details(error).map(PgDatabaseError::code)
}

fn indeterminate(error: &sqlx::Error) -> Option<usize> {
    let error = details(error).filter(|it| it.code() == INDETERMINATE_TYPE)?;
    let (_, after) = error.message().split_once('$')?;
    after.split(|c: char| !c.is_ascii_digit()).next()?.parse::<usize>().ok()?.checked_sub(1)
}

/// The parameter that may be a number, and that stands nearest to where the server has found no
/// fitting type, as in `:a * :b`.
fn nearest_number(
    error: &sqlx::Error,
    sql: &str,
    statement: &Statement,
    casts: &[&str],
) -> Option<usize> {
    let error = details(error).filter(|it| WRONG_TYPE.contains(&it.code()))?;
    let PgErrorPosition::Original(character) = error.position()? else { return None };
    let (at, _) = sql.char_indices().nth(character.checked_sub(1)?)?;
    let open = statement.parameters.iter().enumerate().filter(|(index, it)| {
        let place = &it.place;
        casts[*index].is_empty() && (place.wants_number || place.is_branch || place.peers.is_some())
    });
    let distance = |index: usize| Some(sql.find(&format!(" ${} ", index + 1))?.abs_diff(at));
    open.map(|(index, _)| index).min_by_key(|index| distance(*index))
}

/// The type beneath any domains, since a domain may limit the length too.
fn base_oid(info: &PgTypeInfo) -> u32 {
    match info.kind() {
        PgTypeKind::Domain(base) => base_oid(base),
        _ => info.oid().map_or(0, |oid| oid.0),
    }
}
