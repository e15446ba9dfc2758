//! How a layout spells a field's values: its `type`, `date_format`, `scale` and `sign`.

use std::fmt::Write;

use chrono::{NaiveDate, NaiveDateTime, NaiveTime};
use rowcall_record::convert::{
    Author, Conventions, DefaultZone, Notation, Number, Prescan, classified, convert,
};
use rowcall_record::{
    Category, ColumnType, Fault, Kind, Record, Result, Shape, Value, fail, field_and_value, refuse,
};
use serde::Deserialize;

use crate::config::{Names, time_notation};
use crate::processors::column_type;

/// The last character of an overpunched number, for each digit.
const POSITIVE: &[u8; 10] = b"{ABCDEFGHI";
const NEGATIVE: &[u8; 10] = b"}JKLMNOPQR";

/// Where a number with a `scale` has its sign. Without it, only a negative one has a sign, in front.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Sign {
    Leading,
    Trailing,
    Overpunch,
    #[serde(rename = "none")]
    Unsigned,
}

/// Declares the config of a field, with the keys that it has in every format. Any methods behind
/// its own keys are those of `FieldConfig`.
macro_rules! field_config {
    ($name:ident { $($keys:tt)* } $($methods:item)*) => {
        #[derive(Clone, Debug, Default, serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        pub(super) struct $name {
            /// A field without a name or a value is filler.
            name: Option<String>,
            /// The expression that fills it in a writer's header or trailer.
            value: Option<String>,
            r#type: Option<String>,
            date_format: Option<String>,
            scale: Option<u8>,
            sign: Option<$crate::formats::field_type::Sign>,
            $($keys)*
        }

        impl $crate::formats::layouts::FieldConfig for $name {
            fn name(&self) -> Option<&str> {
                self.name.as_deref().filter(|it| !it.is_empty())
            }

            fn value(&self) -> Option<&str> {
                self.value.as_deref()
            }

            fn field_type(&self) -> $crate::Result<Option<$crate::formats::field_type::FieldType>> {
                let Self { r#type, date_format, scale, sign, .. } = self;
                $crate::formats::field_type::FieldType::new(r#type, date_format, *scale, *sign)
            }

            $($methods)*
        }
    };
}

pub(super) use field_config;

#[derive(Clone, Debug)]
pub(super) struct FieldType {
    pub to: ColumnType,
    date_format: Option<String>,
    /// How many of the digits are decimals, although no point stands before them.
    scale: Option<usize>,
    sign: Option<Sign>,
}

impl FieldType {
    /// Returns `None` for a field that has none of these keys.
    pub fn new(
        declared: &Option<String>,
        date_format: &Option<String>,
        scale: Option<u8>,
        sign: Option<Sign>,
    ) -> Result<Option<Self>> {
        let to = declared.as_deref().map(column_type).transpose()?;
        time_notation(&date_format.clone().map(Names::One), &None)?;
        if sign.is_some() && scale.is_none() {
            fail!("sign needs a scale, which is 0 for a whole number");
        } else if scale.is_some() && to.is_some_and(|it| !it.is_number()) {
            fail!("scale is for a number");
        } else if date_format.is_some() && !to.is_some_and(ColumnType::has_date) {
            fail!("date_format needs type = \"date\" or \"timestamp\"");
        }
        let (date_format, scale) = (date_format.clone(), scale.map(usize::from));
        let to = to.or(scale.map(|_| ColumnType::NUMBER));
        Ok(to.map(|to| Self { to, date_format, scale, sign }))
    }

    /// How to read the field in an input of this notation.
    fn notation(&self, input: &Notation) -> Notation {
        let mut notation = input.clone();
        if let Some(format) = &self.date_format {
            notation.date_formats = vec![format.clone()];
        }
        // No scan of the input comes before the reader, so `1.234` needs the key `decimal`.
        (notation.prescan, notation.point_in_doubt) = (Prescan::default(), true);
        notation.default_zone = DefaultZone::InDoubt("give the reader a timezone".into());
        notation
    }

    fn read(&self, text: &str, notation: &Notation, out: &mut String) -> Result<Kind> {
        let Some(scale) = self.scale else {
            let converted = convert(text.into(), self.to, notation, out);
            return converted.map_err(|fault| classified(fault, text.into(), self.to, notation));
        };
        if text.trim().is_empty() {
            return Ok(Kind::Null);
        }
        self.read_scaled(text.trim(), scale, out)
            .map_err(|fault| fault.with_category(Category::NumberFormat))?;
        if self.to == ColumnType::NUMBER {
            return Ok(Kind::Number);
        }
        let number = std::mem::take(out);
        convert(Value::new(Kind::Number, &number), self.to, notation, out)
    }

    fn read_scaled(&self, text: &str, scale: usize, out: &mut String) -> Result<()> {
        let punched = |digits: &[u8; 10], last: &u8| {
            let digit = digits.iter().position(|it| it == last)?;
            (self.sign == Some(Sign::Overpunch)).then_some(b'0' + digit as u8)
        };
        let (is_negative, digits, last) = match text.as_bytes() {
            [sign @ (b'+' | b'-'), digits @ ..] | [digits @ .., sign @ (b'+' | b'-')] => {
                (*sign == b'-', digits.trim_ascii(), None)
            }
            [digits @ .., last] if let it @ Some(_) = punched(POSITIVE, last) => {
                (false, digits, it)
            }
            [digits @ .., last] if let it @ Some(_) = punched(NEGATIVE, last) => (true, digits, it),
            digits => (false, digits, None),
        };
        if digits.iter().any(|it| b".,".contains(it)) {
            refuse!(
                "a field with a scale has digits alone; if the file's numbers have a decimal \
                 separator, give the field type = \"decimal\" in its place"
            );
        } else if !digits.iter().all(u8::is_ascii_digit) || digits.is_empty() && last.is_none() {
            refuse!("it is not a number");
        }
        let zeros = digits.iter().take_while(|it| **it == b'0').count();
        let last = last.filter(|it| *it != b'0' || zeros < digits.len());
        let count = digits.len() - zeros + usize::from(last.is_some());
        if is_negative && count > 0 {
            self.check_may_be_negative()?;
            out.push('-');
        }
        out.extend((count..=scale).map(|_| '0'));
        out.extend(digits[zeros..].iter().chain(&last).map(|it| char::from(*it)));
        if scale > 0 {
            out.insert(out.len() - scale, '.');
        }
        Ok(())
    }

    fn check_may_be_negative(&self) -> Result<()> {
        if self.sign == Some(Sign::Unsigned) {
            refuse!("it is negative, and the field has no sign");
        }
        Ok(())
    }

    /// Spells a value for a field of this width. Text is taken as a definition would write it.
    pub fn write<'a>(
        &self,
        value: Value<'_>,
        width: Option<usize>,
        out: &'a mut String,
    ) -> Result<Value<'a>> {
        out.clear();
        let kind = convert(value, self.to, &Notation::default().of(Author::Definition), out)?;
        let compact = (kind == Kind::Date && width == Some(8)).then_some("%Y%m%d");
        if kind == Kind::Null {
            return Ok(Value::NULL);
        } else if let Some(scale) = self.scale {
            *out = self.write_scaled(out, scale)?;
        } else if let Some(format) = self.date_format.as_deref().or(compact) {
            let time = match kind {
                Kind::Date => out.parse::<NaiveDate>()?.and_time(NaiveTime::MIN),
                _ => out.trim_end_matches('Z').replace(' ', "T").parse::<NaiveDateTime>()?,
            };
            out.clear();
            write!(out, "{}", time.and_utc().format(format))?;
            return Ok(out.as_str().into());
        }
        Ok(Value::new(kind, out))
    }

    fn write_scaled(&self, text: &str, scale: usize) -> Result<String> {
        let number = Number::plain(text).ok_or_else(|| Fault::bad("it is not a number"))?;
        let fraction = number.fraction.trim_end_matches('0');
        if fraction.len() > scale {
            refuse!("it has {} decimals, and the field's scale is {scale}", fraction.len());
        }
        let whole = text.split('.').next().unwrap_or_default().trim_start_matches('-');
        let digits = format!("{whole}{fraction:0<scale$}");
        let digits = digits.trim_start_matches('0');
        let is_negative = text.starts_with('-') && !digits.is_empty();
        let (digits, sign) = (format!("{digits:0>1}"), if is_negative { '-' } else { '+' });
        Ok(match self.sign {
            Some(Sign::Leading) => format!("{sign}{digits}"),
            Some(Sign::Trailing) => format!("{digits}{sign}"),
            Some(Sign::Overpunch) => {
                let (before, last) = digits.split_at(digits.len() - 1);
                let punched = if is_negative { NEGATIVE } else { POSITIVE };
                format!("{before}{}", char::from(punched[usize::from(last.as_bytes()[0] - b'0')]))
            }
            _ if is_negative => self.check_may_be_negative().map(|()| format!("-{digits}"))?,
            _ => digits,
        })
    }
}

/// Gives their types to the values of one layout, which a reader has split as text.
#[derive(Clone, Default)]
pub(super) struct TypedFields {
    /// Each with the index of its value, and its notation in the current file.
    fields: Vec<(usize, FieldType, Notation)>,
    /// Has the names of all values.
    shape: Shape,
    conventions: Conventions,
    text: String,
}

impl TypedFields {
    /// Takes the name and any type of each value.
    pub fn new(values: Vec<(String, Option<FieldType>)>) -> Self {
        let (names, types): (_, Vec<_>) = values.into_iter().unzip();
        let typed = |(index, it): (_, Option<_>)| Some((index, it?, Notation::default()));
        let fields = types.into_iter().enumerate().filter_map(typed).collect();
        Self { fields, shape: Shape { names, ..Shape::default() }, ..Self::default() }
    }

    pub fn names(&self) -> &[String] {
        &self.shape.names
    }

    /// Called at the start of each file.
    pub fn begin(&mut self, input: &Notation) {
        for (_, field, notation) in &mut self.fields {
            *notation = field.notation(input);
        }
    }

    /// `verdict` is that of the splitting. Even a bad record gets all the values that can be read,
    /// since control totals cover it. The others become NULL.
    #[inline]
    pub fn apply(&mut self, record: &mut Record, mut verdict: Result<()>) -> Result<()> {
        let Self { fields, shape, conventions, text } = self;
        for (index, field, notation) in &*fields {
            let value = record.row.get(*index);
            if value.is_null() {
                continue;
            }
            text.clear();
            let read = field.read(value.text, notation, text).and_then(|kind| match field.scale {
                Some(_) => Ok(kind),
                None => conventions.check((shape, *index), value, kind, notation).map(|()| kind),
            });
            match read {
                Ok(kind) => record.row.set(*index, Value::new(kind, text)),
                Err(fault) => {
                    let fault = fault.at(field_and_value(&shape.names[*index], value.text));
                    // The loop names the line only for a bad record.
                    let fault = if fault.is_bad() { fault } else { fault.at(record.label()) };
                    verdict = verdict.and(Err(fault));
                    record.row.set(*index, Value::NULL);
                }
            }
        }
        verdict
    }
}
