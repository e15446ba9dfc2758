//! Arguments, and how `?` stands for them in each dialect.

use std::fmt::Write;

use rowcall_common::Text;

use super::literal::write_literal;
use crate::Dialect;

/// A value for one `?`. A list is for `IN (?)`, and must not be empty.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Arg<'a> {
    Int(Option<i64>),
    Text(Option<&'a str>),
    Bytes(Option<&'a [u8]>),
    Ints(&'a [i64]),
    Texts(&'a [&'a str]),
    /// One column of many rows, for PostgreSQL's `unnest`: every `stride`th of `cells`.
    Column {
        cells: &'a [Arg<'a>],
        stride: usize,
    },
}

/// An array of [`Arg`].
macro_rules! args {
    ($($value:expr),* $(,)?) => { [$($crate::sql::Arg::from($value)),*] };
}
pub(crate) use args;

macro_rules! arg_from {
    ($($type:ty: |$value:ident| $arg:expr),* $(,)?) => {$(
        impl<'a> From<$type> for Arg<'a> {
            fn from($value: $type) -> Self {
                $arg
            }
        }
    )*};
}

arg_from! {
    i64: |it| Self::Int(Some(it)),
    u32: |it| Self::Int(Some(it.into())),
    Option<i64>: |it| Self::Int(it),
    &'a str: |it| Self::Text(Some(it)),
    &'a String: |it| Self::Text(Some(it)),
    &'a Text: |it| Self::Text(Some(it)),
    Option<&'a str>: |it| Self::Text(it),
    &'a Vec<u8>: |it| Self::Bytes(Some(it)),
    Option<&'a [u8]>: |it| Self::Bytes(it),
    &'a [i64]: |it| Self::Ints(it),
    &'a [&'a str]: |it| Self::Texts(it),
}

impl Arg<'_> {
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Text(Some(text)) => text.len(),
            Self::Bytes(Some(bytes)) => bytes.len(),
            Self::Column { cells, stride } => cells.iter().step_by(*stride).map(Self::bytes).sum(),
            Self::Ints(numbers) => size_of_val(*numbers),
            Self::Texts(texts) => texts.iter().map(|text| text.len()).sum(),
            _ => size_of::<i64>(),
        }
    }

    pub(super) fn has_nul(&self) -> bool {
        match self {
            Self::Text(Some(text)) => text.contains('\0'),
            Self::Texts(texts) => texts.iter().any(|text| text.contains('\0')),
            Self::Column { cells, stride } => cells.iter().step_by(*stride).any(Self::has_nul),
            _ => false,
        }
    }
}

/// SQL in one dialect, with the arguments that are left to bind.
pub(super) struct Statement<'a> {
    pub sql: String,
    pub args: Vec<Arg<'a>>,
    /// Whether the same text will come again, so that preparing it pays.
    pub recurs: bool,
    /// Whether arguments are written into the text.
    has_literals: bool,
}

impl<'a> Statement<'a> {
    /// Every `?` in `sql` is a placeholder, so it must be Rowcall's own SQL.
    pub fn new(dialect: Dialect, sql: &str, args: &[Arg<'a>]) -> Self {
        Self::build(dialect, sql, args, false)
    }

    /// The SQL with its arguments written into it.
    pub fn with_literals(dialect: Dialect, sql: &str, args: &[Arg<'a>]) -> String {
        Self::build(dialect, sql, args, true).sql
    }

    fn build(dialect: Dialect, sql: &str, args: &[Arg<'a>], has_literals: bool) -> Self {
        let mut pieces = sql.split('?');
        let mut statement = Self {
            sql: String::with_capacity(sql.len() + 32),
            args: Vec::with_capacity(args.len()),
            recurs: true,
            has_literals,
        };
        statement.sql.push_str(pieces.next().unwrap_or_default());
        for (piece, arg) in pieces.zip(args) {
            statement.push(dialect, *arg);
            statement.sql.push_str(piece);
        }
        statement
    }

    fn push(&mut self, dialect: Dialect, arg: Arg<'a>) {
        match (dialect, arg) {
            (Dialect::Postgres, _) => {
                if let Arg::Ints(_) | Arg::Texts(_) = arg
                    && let Some(at) = self.sql.rfind("IN (")
                {
                    self.sql.replace_range(at.., "= ANY(");
                }
                self.push_value(dialect, arg);
            }
            (Dialect::MySql | Dialect::Sqlite, Arg::Ints([only])) => {
                self.push(dialect, Arg::Int(Some(*only)))
            }
            (Dialect::MySql | Dialect::Sqlite, Arg::Ints(numbers)) => {
                self.recurs = false;
                for number in numbers {
                    let _ = write!(self.sql, "{number},");
                }
                self.sql.pop();
            }
            (Dialect::MySql | Dialect::Sqlite, Arg::Texts(texts)) => {
                for text in texts {
                    self.push_value(dialect, Arg::Text(Some(text)));
                    self.sql.push(',');
                }
                self.sql.pop();
            }
            (Dialect::MySql | Dialect::Sqlite, _) => self.push_value(dialect, arg),
        }
    }

    fn push_value(&mut self, dialect: Dialect, arg: Arg<'a>) {
        if self.has_literals {
            return write_literal(&mut self.sql, dialect, arg);
        }
        self.args.push(arg);
        match dialect {
            Dialect::Postgres => drop(write!(self.sql, "${}", self.args.len())),
            Dialect::MySql | Dialect::Sqlite => self.sql.push('?'),
        }
    }
}
