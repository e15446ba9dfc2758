//! Runs one of the user's statements with text for its parameters and its results. That takes
//! extra steps, because the driver knows only the binary forms of types.

use std::sync::atomic::Ordering::Relaxed;

use futures_util::TryStreamExt;
use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::postgres::{PgArgumentBuffer, PgConnection, PgRow, PgTypeInfo, PgTypeKind};
use sqlx::{AssertSqlSafe, Column, Either, Encode, Executor, Postgres, Row, SqlSafeStr};
use sqlx::{Statement, Type, TypeInfo};

use super::settings;
use crate::backend::Call;
use crate::error::Result;
use crate::outputs::Outputs;

/// How many cells the server turns into text in one statement.
const CELLS: usize = 5000;

const INDETERMINATE_TYPE: &str = "42P18";

/// Runs a statement, with `label` before it.
pub(super) async fn run(
    connection: &mut PgConnection,
    call: &Call<'_>,
    label: &str,
    in_transaction: bool,
) -> Result<Outputs> {
    let types = parameter_types(connection, call, in_transaction).await?;
    // A literal for a column such as `interval minute` would be read in that unit.
    if types.iter().any(|it| it == "interval") {
        call.statement.needs_binding.store(true, Relaxed);
    }
    let sql = call.statement.render(|index, parameter| {
        // The server prefers the `round` of a double, which takes 2.5 to 2.
        let is_exact = parameter.place.is_argument && types[index] == "double precision";
        format!("CAST(${} AS {})", index + 1, if is_exact { "numeric" } else { &types[index] })
    });
    let sql = AssertSqlSafe(format!("{label}{sql}")).into_sql_str();
    let query = sqlx::query(sql.clone()).persistent(false);
    let query = call.statement.parameters.iter().fold(query, |q, it| q.bind(call.value(it)));
    if !call.is_last {
        connection.execute(query).await?;
        return Ok(Outputs::default());
    }
    let (mut cells, mut bytes) = (Vec::new(), 0);
    let mut stream = connection.fetch(query);
    let mut columns = None;
    while let Some(row) = stream.try_next().await? {
        if !call.keeps_row(columns.is_some()) {
            continue;
        }
        columns.get_or_insert_with(|| Outputs::of(row.columns()));
        for index in 0..row.len() {
            let cell = Cell::of(&row, index)?;
            bytes += cell.least_bytes();
            cells.push(cell);
        }
        Outputs::check_size(bytes)?;
    }
    drop(stream);
    match columns {
        Some(outputs) => {
            if cells.iter().any(Cell::follows_settings) {
                let plain = settings::plain_outputs(in_transaction);
                connection.execute(sqlx::raw_sql(AssertSqlSafe(plain))).await?;
            }
            into_text(connection, &cells, outputs).await
        }
        None if call.statement.is_dml => {
            let texts = vec![<&str as Type<Postgres>>::type_info(); types.len()];
            Ok(Outputs::of(connection.prepare_with(sql, &texts).await?.columns()))
        }
        None => Ok(Outputs::default()),
    }
}

/// The type that the server expects at each parameter, named without a length: a cast to
/// `char(1)` would cut the value short.
async fn parameter_types(
    connection: &mut PgConnection,
    call: &Call<'_>,
    in_transaction: bool,
) -> sqlx::Result<Vec<String>> {
    let mut is_text = vec![false; call.statement.parameters.len()];
    if is_text.is_empty() {
        return Ok(Vec::new());
    }
    if in_transaction {
        connection.execute("SAVEPOINT rowcall_describe").await?;
    }
    let described = loop {
        let cast = |index: usize| if is_text[index] { "::text" } else { "" };
        let sql = call.statement.render(|index, _| format!("(${}{})", index + 1, cast(index)));
        let error = match connection.prepare(AssertSqlSafe(sql).into_sql_str()).await {
            Ok(described) => break described,
            Err(error) => error,
        };
        // Where any type would do, as in `:a IS NULL`, the server picks none.
        match indeterminate(&error).and_then(|index| is_text.get_mut(index)) {
            Some(is_text) if !*is_text => *is_text = true,
            _ => return Err(error),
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
    rows.iter().map(|row| row.try_get(0)).collect()
}

fn indeterminate(error: &sqlx::Error) -> Option<usize> {
    let error = error
        .as_database_error()
        .filter(|it| it.code().is_some_and(|code| code == INDETERMINATE_TYPE))?;
    let (_, after) = error.message().split_once('$')?;
    after.split(|c: char| !c.is_ascii_digit()).next()?.parse::<usize>().ok()?.checked_sub(1)
}

/// The type beneath any domains, since a domain may limit the length too.
fn base_oid(info: &PgTypeInfo) -> u32 {
    match info.kind() {
        PgTypeKind::Domain(base) => base_oid(base),
        _ => info.oid().map_or(0, |oid| oid.0),
    }
}

enum Cell {
    Text(Box<[u8]>),
    Binary(Box<Binary>),
}

/// A value as the server sent it, which goes back to be cast to text.
struct Binary {
    info: PgTypeInfo,
    bytes: Vec<u8>,
}

impl Cell {
    fn of(row: &PgRow, index: usize) -> sqlx::Result<Self> {
        let info = row.column(index).type_info();
        let Some(bytes) = row.try_get_unchecked::<Option<&[u8]>, _>(index)? else {
            return Ok(Self::Text(Box::default()));
        };
        Ok(match info.name() {
            "TEXT" | "VARCHAR" | "NAME" | "VOID" => Self::Text(bytes.into()),
            "INT2" | "INT4" | "INT8" => {
                Self::Text(row.try_get_unchecked::<i64, _>(index)?.to_string().into_bytes().into())
            }
            _ => Self::Binary(Box::new(Binary { info: info.clone(), bytes: bytes.to_vec() })),
        })
    }

    /// Whether a setting of the session may change its text.
    fn follows_settings(&self) -> bool {
        matches!(self, Self::Binary(it) if !matches!(it.info.name(), "NUMERIC" | "BOOL" | "UUID"))
    }

    /// A lower bound for the length of the cell's text and its separator.
    fn least_bytes(&self) -> usize {
        match self {
            Self::Text(text) => text.len() + 1,
            Self::Binary(binary) => binary.bytes.len() / 8 + 2,
        }
    }
}

impl Type<Postgres> for Binary {
    fn type_info() -> PgTypeInfo {
        <[u8] as Type<Postgres>>::type_info()
    }
}

impl Encode<'_, Postgres> for Binary {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        buffer.extend_from_slice(&self.bytes);
        Ok(IsNull::No)
    }

    fn produces(&self) -> Option<PgTypeInfo> {
        Some(self.info.clone())
    }
}

/// Has the server cast the values to text, which is exact for every type, even the user's own.
async fn into_text(
    connection: &mut PgConnection,
    cells: &[Cell],
    mut outputs: Outputs,
) -> Result<Outputs> {
    for cells in cells.chunks(CELLS) {
        let binaries: Vec<&Binary> = cells
            .iter()
            .filter_map(|cell| if let Cell::Binary(it) = cell { Some(&**it) } else { None })
            .collect();
        let mut texts = Vec::<String>::new();
        if !binaries.is_empty() {
            let casts: Vec<_> = (1..=binaries.len()).map(|it| format!("${it}::text")).collect();
            let sql = format!("SELECT ARRAY[{}]", casts.join(", "));
            let query = sqlx::query(AssertSqlSafe(sql)).persistent(false);
            let query = binaries.into_iter().fold(query, |query, it| query.bind(it));
            texts = connection.fetch_one(query).await?.try_get(0)?;
        }
        let mut texts = texts.iter();
        for cell in cells {
            outputs.push(match cell {
                Cell::Text(text) => text,
                Cell::Binary(_) => texts.next().map_or(&[], |text| text.as_bytes()),
            })?;
        }
    }
    Ok(outputs)
}
