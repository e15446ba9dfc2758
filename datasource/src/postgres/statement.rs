//! Runs one of the user's statements with text for its parameters and its results. That takes
//! extra steps, because the driver knows only the binary forms of types.

use futures_util::TryStreamExt;
use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::postgres::{PgArgumentBuffer, PgConnection, PgRow, PgTypeInfo};
use sqlx::{AssertSqlSafe, Column, Encode, Executor, Postgres, Row, SqlSafeStr};
use sqlx::{Statement, Type, TypeInfo};

use super::syntax::SYNTAX;
use super::{literals, parameters, settings};
use crate::backend::Call;
use crate::error::Result;
use crate::outputs::Outputs;

/// How many cells the server turns into text in one statement.
const CELLS: usize = 5000;

/// Runs a statement, with `label` before it.
pub(super) async fn run(
    connection: &mut PgConnection,
    call: &Call<'_>,
    label: &str,
    in_transaction: bool,
) -> Result<Outputs> {
    let types = parameters::infer(connection, call.statement, in_transaction).await?;
    literals::check_types(call.statement, &types);
    let sql = call.statement.render(|index, _| {
        let name = call.statement.type_of(index, &types, |at| call.value(at));
        match call.text(index) {
            // Only a literal takes its unit from a column or a cast such as `interval day`.
            Some(text) if name == "interval" => format!("({})", SYNTAX.string(text)),
            _ => format!("CAST(${} AS {name})", index + 1),
        }
    });
    let sql = AssertSqlSafe(format!("{label}{sql}")).into_sql_str();
    let query = sqlx::query(sql.clone()).persistent(false);
    let query = (0..types.len()).fold(query, |query, index| query.bind(call.text(index)));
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
