//! Which key of a map file is which column, and how its value is spelt on either side.

use std::time::Duration;

pub(super) use rowcall_common::definitions::entries as ids;
use rowcall_common::definitions::{MapRow, NodeRow, RelationRow, ScheduleRow, TriggerRow};
use rowcall_common::text::{did_you_mean, quoted};
use rowcall_common::{Params, Text, limits, params};
use toml::Spanned;
use toml::de::DeValue;
use toml_writer::{ToTomlKey, ToTomlValue, TomlStringBuilder};

use crate::Seconds;

pub(super) type Value<'a> = Spanned<DeValue<'a>>;

/// How a column's value is written in a map file.
#[derive(Clone, Copy)]
pub(super) enum ValueType {
    Text,
    Id,
    /// A list of ids, which the column separates by commas.
    Ids,
    Params,
    Integer,
    Duration,
    /// A duration that people tend to mistake for a time of day.
    Deadline,
    Boolean,
    /// One of these words. The column holds its index.
    Word(&'static [&'static str]),
}

pub(super) struct Column<R> {
    pub key: &'static str,
    pub form: ValueType,
    /// What the column holds when the key is left out.
    pub default: &'static str,
    pub cell: fn(&mut R) -> &mut Text,
}

macro_rules! columns {
    ($($key:literal => $field:ident: $form:expr $(, or $default:literal)?;)*) => {
        &[$(Column {
            key: $key,
            form: $form,
            default: concat!($($default)?),
            cell: |row| &mut row.$field,
        }),*]
    };
}

pub(super) const MAP: &[Column<MapRow>] = columns! {
    "name" => name: ValueType::Text;
    "type" => kind: ValueType::Word(&["tree", "layer"]), or "0";
    "params" => params: ValueType::Params;
    "maxparallel" => maxparallel: ValueType::Integer;
    "timeout" => timeout: ValueType::Duration;
    "deadline" => deadline: ValueType::Deadline;
    "due" => due: ValueType::Text;
    "unique_by" => unique_by: ValueType::Ids;
    "locks" => locks: ValueType::Ids;
};

pub(super) const NODE: &[Column<NodeRow>] = columns! {
    "task" => name: ValueType::Id;
    "alias" => alias: ValueType::Text;
    "params" => params: ValueType::Params;
    "weight" => weight: ValueType::Integer, or "1";
    "rerun" => rerun: ValueType::Word(&["exit", "ignore", "retry", "hold"]), or "0";
    "maxattempts" => maxattempts: ValueType::Integer;
    "retrydelay" => retrydelay: ValueType::Duration;
    "timeout" => timeout: ValueType::Duration;
    "maxparallel" => maxparallel: ValueType::Integer;
    "once" => once: ValueType::Boolean, or "0";
    "pool" => pool: ValueType::Id;
};

pub(super) const TREE: &[Column<RelationRow>] = columns! {
    "after" => after: ValueType::Ids;
    "splitby" => splitby: ValueType::Id;
    "runif" => runif: ValueType::Text;
    "when" => run_when: ValueType::Text;
    "with" => with_params: ValueType::Params;
    "locks" => locks: ValueType::Ids;
};

pub(super) const LAYER: &[Column<RelationRow>] = columns! {
    "layer" => after: ValueType::Integer;
    "splitby" => splitby: ValueType::Id;
    "runif" => runif: ValueType::Text;
    "when" => run_when: ValueType::Text;
    "with" => with_params: ValueType::Params;
    "locks" => locks: ValueType::Ids;
};

/// An `enabled` that is left out stays as it is stored.
pub(super) const SCHEDULE: &[Column<ScheduleRow>] = columns! {
    "map" => nodemapid: ValueType::Id;
    "cron" => cron: ValueType::Id;
    "timezone" => timezone: ValueType::Text, or "UTC";
    "calendar" => calendar: ValueType::Text;
    "dayrule" => dayrule: ValueType::Text;
    "day_starts" => day_starts: ValueType::Text;
    "from" => from_date: ValueType::Text;
    "until" => until_date: ValueType::Text;
    "misfire" => misfire: ValueType::Text;
    "overlap" => overlap: ValueType::Text;
    "params" => params: ValueType::Params;
    "enabled" => enabled: ValueType::Boolean;
};

pub(super) const TRIGGER: &[Column<TriggerRow>] = columns! {
    "map" => nodemapid: ValueType::Id;
    "watch" => watch: ValueType::Id;
    "params" => params: ValueType::Params;
    "enabled" => enabled: ValueType::Boolean;
};

/// The row as a file would give it, so that rows which mean the same are equal.
pub(super) fn canonical<R: Clone>(columns: &[Column<R>], row: &R) -> R {
    let mut row = row.clone();
    for column in columns {
        let cell = (column.cell)(&mut row);
        *cell = column.form.canonical(cell);
        if cell.is_empty() {
            *cell = column.default.into();
        }
    }
    row
}

/// The canonical form of a node. A node without a name runs the task that its id names.
pub(super) fn canonical_node(row: &NodeRow) -> NodeRow {
    let row = canonical(NODE, row);
    NodeRow { name: if row.name.is_empty() { &row.nodeid } else { &row.name }.clone(), ..row }
}

/// `key = value` for each column that is not at its default.
pub(super) fn pairs<R: Clone>(columns: &[Column<R>], row: &R) -> Vec<String> {
    let mut row = canonical(columns, row);
    let pair = |column: &Column<R>| {
        let cell = (column.cell)(&mut row);
        (cell != column.default).then(|| format!("{} = {}", column.key, column.form.write(cell)))
    };
    columns.iter().filter_map(pair).collect()
}

pub(super) fn string(text: &str) -> String {
    TomlStringBuilder::new(text).as_basic().to_toml_value()
}

pub(super) fn check_id(id: &str) -> Result<Text, String> {
    let id = id.trim();
    if id.is_empty() || id.chars().count() > limits::ID_CHARS || id.contains('\0') {
        let most = limits::ID_CHARS;
        return Err(format!("{} is no id: use 1 to {most} characters, without NUL", quoted(id)));
    }
    Ok(id.into())
}

pub(super) fn expected(what: &str, found: &Value) -> String {
    let kind = found.get_ref().type_str();
    let article = if kind.starts_with(['a', 'i']) { "an" } else { "a" };
    format!("expected {what}, not {article} {kind}")
}

/// A plain value as text. Numbers and dates keep the spelling that they have in `source`.
pub(super) fn scalar<'a>(value: &'a Value, source: &'a str) -> Result<&'a str, String> {
    match value.get_ref() {
        DeValue::String(text) if text.contains('\0') => Err("it holds a NUL character".to_owned()),
        DeValue::String(text) => Ok(text),
        DeValue::Integer(number) if number.radix() == 10 => Ok(number.as_str()),
        DeValue::Array(_) | DeValue::Table(_) => Err(expected("a single value", value)),
        _ => Ok(source.get(value.span()).unwrap_or_default()),
    }
}

fn read_params(value: &Value, source: &str) -> Result<Params, String> {
    let table = match value.get_ref() {
        DeValue::Table(table) => table,
        DeValue::String(text) => return text.parse::<Params>().map_err(|it| it.to_string()),
        _ => return Err(expected("a table such as { region = \"north\" }", value)),
    };
    let mut all = Params::new();
    for (name, value) in table {
        let name = name.get_ref().as_ref();
        let value = match value.get_ref() {
            DeValue::Array(items) => {
                let items: Result<Vec<_>, _> = items.iter().map(|it| scalar(it, source)).collect();
                params::list(name, items?).map_err(|it| it.to_string())?
            }
            _ => scalar(value, source)?.into(),
        };
        all.set(name, value);
    }
    all.validate().map_err(|it| it.to_string())?;
    Ok(all)
}

fn read_ids(value: &Value, source: &str) -> Result<Text, String> {
    let Some(items) = value.get_ref().as_array() else {
        return Ok(ValueType::Ids.canonical(scalar(value, source)?));
    };
    let id = |item| match check_id(scalar(item, source)?)? {
        id if id.contains([',', '，']) => {
            Err(format!("{} holds a comma; list each one by itself: [\"a\", \"b\"]", quoted(&id)))
        }
        id => Ok(id),
    };
    Ok(items.iter().map(id).collect::<Result<Vec<_>, _>>()?.join(",").into())
}

impl ValueType {
    /// The column's text for a value in the file `source`.
    pub fn read(self, value: &Value, source: &str) -> Result<Text, String> {
        let text = || scalar(value, source);
        let number = match self {
            Self::Text => return Ok(text()?.into()),
            Self::Id => return check_id(text()?),
            Self::Ids => return read_ids(value, source),
            Self::Params => return Ok(read_params(value, source)?.to_string().into()),
            // An unquoted integer can only mean seconds.
            Self::Deadline if !matches!(value.get_ref(), DeValue::Integer(_)) => {
                Seconds::parse_deadline(text()?)?.0.as_secs_f64()
            }
            Self::Duration | Self::Deadline => text()?.parse::<Seconds>()?.0.as_secs_f64(),
            Self::Integer => match text()?.trim().parse::<i32>() {
                Ok(number) => number.into(),
                Err(_) => {
                    let most = limits::COUNT;
                    return Err(format!("{} is no whole number up to {most}", quoted(text()?)));
                }
            },
            Self::Boolean => word_index(text()?, &["false", "true"])?.into(),
            Self::Word(words) => word_index(text()?, words)?.into(),
        };
        Ok(number.to_string().into())
    }

    /// Text that cannot be understood stays as it is, for the plan compiler to judge.
    fn canonical(self, cell: &str) -> Text {
        match self {
            Self::Text => cell.into(),
            Self::Id => cell.trim().into(),
            Self::Ids => ids(cell).collect::<Vec<_>>().join(",").into(),
            Self::Params => cell.parse::<Params>().map_or(cell.into(), |it| it.to_string().into()),
            Self::Integer | Self::Duration | Self::Deadline | Self::Boolean | Self::Word(_) => {
                let number = cell.trim().parse::<f64>();
                number.map_or(cell.trim().into(), |it| it.to_string().into())
            }
        }
    }

    /// The TOML for a canonical cell.
    fn write(self, cell: &str) -> String {
        let index = cell.parse::<usize>().ok();
        let written = match self {
            Self::Text | Self::Id => None,
            Self::Ids => {
                Some(format!("[{}]", ids(cell).map(string).collect::<Vec<_>>().join(", ")))
            }
            Self::Params => cell.parse().ok().map(|params: Params| {
                let pair = |(name, value): (&Text, &Text)| {
                    format!("{} = {}", name.as_str().to_toml_key(), string(value))
                };
                format!("{{ {} }}", params.iter().map(pair).collect::<Vec<_>>().join(", "))
            }),
            Self::Integer => cell.parse::<i64>().ok().map(|number| number.to_string()),
            // With two decimals it would be read back as a time of day.
            Self::Deadline
                if cell.parse::<f64>().is_ok()
                    && cell.split_once('.').is_some_and(|(_, decimals)| decimals.len() == 2) =>
            {
                Some(format!("{cell}0"))
            }
            Self::Duration | Self::Deadline => {
                let duration =
                    cell.parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
                let readable =
                    duration.filter(|it| it.subsec_nanos() == 0 && it.as_secs() < 86_400);
                let in_units = readable.map(|it| string(&Seconds(it).to_string()));
                in_units.or(duration.map(|_| cell.to_owned()))
            }
            Self::Boolean => index.filter(|it| *it < 2).map(|it| (it == 1).to_string()),
            Self::Word(words) => index.and_then(|index| words.get(index)).map(|word| string(word)),
        };
        written.unwrap_or_else(|| string(cell))
    }
}

/// The index in `words` of a choice, which is given as the word or as that index.
fn word_index(text: &str, words: &[&str]) -> Result<u32, String> {
    let text = text.trim();
    let found = (0..).zip(words).find(|(number, word): &(u32, _)| {
        word.eq_ignore_ascii_case(text) || number.to_string() == text
    });
    found.map(|(number, _)| number).ok_or_else(|| {
        let choices = format!("{} (or 0 to {})", words.join(", "), words.len() - 1);
        format!("{} is none of {choices}{}", quoted(text), did_you_mean(text, words))
    })
}
