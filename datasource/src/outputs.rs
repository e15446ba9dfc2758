//! Turns the rows of a script's last statement into the task's outputs.

use rowcall_common::params::{self, LIST_SEPARATOR};
use rowcall_common::text::quoted;
use rowcall_common::{Params, limits};
use sqlx::Column;

use crate::backend::ScriptRun;
use crate::error::{Error, Result};

/// Judges a script's outputs before it commits.
pub trait OutputCheck: std::fmt::Debug + Send + Sync {
    /// `outputs` has a list of `rows` values for each column. An error says what is wrong with them.
    fn check(&self, params: &Params, outputs: &Params, rows: usize) -> Result<(), String>;
}

/// A `;` list for each column, growing row by row.
#[derive(Default)]
pub(crate) struct Outputs {
    columns: Vec<(String, String)>,
    cells: usize,
    bytes: usize,
}

impl Outputs {
    pub fn of(columns: &[impl Column]) -> Self {
        let columns = columns.iter().map(|it| (it.name().to_owned(), String::new())).collect();
        Self { columns, cells: 0, bytes: 0 }
    }

    /// Adds the next cell, row by row. NULL is empty.
    pub fn push(&mut self, cell: &[u8]) -> Result<()> {
        let (row, column) = (self.cells / self.columns.len(), self.cells % self.columns.len());
        let (name, list) = &mut self.columns[column];
        let cell = str::from_utf8(cell).map_err(|_| {
            Error::Outputs(format!("{} is not text; select it as hex", quoted(name)))
        })?;
        if row > 0 {
            // A single value may hold the separator, so the first is checked when a second comes.
            let first = if row == 1 { list.as_str() } else { "" };
            params::list(name, [first, cell])?;
            list.push(LIST_SEPARATOR);
        }
        list.push_str(cell);
        self.cells += 1;
        self.bytes += cell.len() + 1;
        Self::check_size(self.bytes)
    }

    pub fn check_size(bytes: usize) -> Result<()> {
        if bytes > limits::PARAMS_BYTES {
            return Err(Error::Outputs(params::too_large(bytes)));
        }
        Ok(())
    }

    /// The one row that was kept, if any, without the columns whose names no parameter can have.
    pub fn into_row(self) -> Result<Option<Params>> {
        let has_row = self.cells > 0;
        let row: Params = self
            .columns
            .into_iter()
            .filter(|(name, _)| {
                name.starts_with(char::is_alphabetic) && params::check_name(name).is_ok()
            })
            .collect();
        row.validate()?;
        Ok(has_row.then_some(row))
    }

    /// Fails, and the work must not commit, if they cannot be kept or fail the script's check.
    pub fn finish(self, run: ScriptRun<'_>) -> Result<Params> {
        let rows = self.cells.checked_div(self.columns.len()).unwrap_or(0);
        let mut outputs = Params::new();
        for (name, list) in self.columns {
            let fault = match params::check_name(&name) {
                Err(error) => error.to_string(),
                Ok(()) if outputs.get(&name).is_some() => {
                    format!("two columns are called {}", quoted(&name))
                }
                Ok(()) => {
                    outputs.set(name, list);
                    continue;
                }
            };
            return Err(Error::Outputs(format!("{fault}; name the column with AS")));
        }
        outputs.validate()?;
        if let Some(check) = &run.script.output_check {
            check.check(run.params, &outputs, rows).map_err(Error::Unexpected)?;
        }
        Ok(outputs)
    }
}
