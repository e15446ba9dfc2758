//! The functions on text. They count characters, from 1.

use std::borrow::Cow;
use std::ops::Range;

use rowcall_common::limits::RECORD_BYTES;
use rowcall_common::text::quoted;
use rowcall_record::{Fault, Kind};

use super::{ANY, Arguments, BOOL, Function, NUMBER, TEXT, function};
use crate::datum::{Datum, Outcome, Source, nullable};
use crate::decimal::Decimal;

/// The operator `||`.
pub(crate) static JOIN: Function = function("||", 2..=ANY, TEXT, |it| join(it, false));

pub(super) static FUNCTIONS: &[Function] = &[
    function("length", 1..=1, NUMBER, |it| count(it.text(0)?.chars().count())),
    function("char_length", 1..=1, NUMBER, |it| count(it.text(0)?.chars().count())),
    function("upper", 1..=1, TEXT, |it| computed(it.text(0)?.to_uppercase())),
    function("lower", 1..=1, TEXT, |it| computed(it.text(0)?.to_lowercase())),
    function("trim", 1..=2, TEXT, |it| trim(it, true, true)),
    function("ltrim", 1..=2, TEXT, |it| trim(it, true, false)),
    function("rtrim", 1..=2, TEXT, |it| trim(it, false, true)),
    function("concat", 1..=ANY, TEXT, |it| join(it, true)),
    function("substr", 2..=3, TEXT, |it| {
        let (text, first) = (it.text(0)?, i64::from(it.integer(1)?) - 1);
        let length = if it.len() > 2 { it.integer(2)? } else { i32::MAX };
        if length < 0 {
            return Err(Fault::bad(format!("the length {length} for substr is negative")).into());
        }
        characters(text, first..first + i64::from(length))
    }),
    function("left", 2..=2, TEXT, |it| {
        let (text, length) = (it.text(0)?, i64::from(it.integer(1)?));
        let end = if length < 0 { text.chars().count() as i64 + length } else { length };
        characters(text, 0..end)
    }),
    function("right", 2..=2, TEXT, |it| {
        let (text, length) = (it.text(0)?, i64::from(it.integer(1)?));
        let start = if length < 0 { -length } else { text.chars().count() as i64 - length };
        characters(text, start..i64::MAX)
    }),
    function("lpad", 2..=3, TEXT, |it| pad(it, true)),
    function("rpad", 2..=3, TEXT, |it| pad(it, false)),
    function("replace", 3..=3, TEXT, |it| {
        let (text, old, new) = (it.text(0)?, it.text(1)?, it.text(2)?);
        if old.is_empty() {
            return computed(text);
        }
        check_length(text.matches(&*old).count().saturating_mul(new.len()))?;
        computed(text.replace(&*old, &new))
    }),
    function("translate", 3..=3, TEXT, |it| {
        let (text, old, new) = (it.text(0)?, it.text(1)?, it.text(2)?);
        let place = |letter| old.chars().position(|it| it == letter);
        let translated = |letter| place(letter).map_or(Some(letter), |at| new.chars().nth(at));
        computed(text.chars().filter_map(translated).collect::<String>())
    }),
    function("split_part", 3..=3, TEXT, |it| {
        let (text, separator, number) = (it.text(0)?, it.text(1)?, it.integer(2)?);
        let parts: Vec<_> =
            if separator.is_empty() { vec![&*text] } else { text.split(&*separator).collect() };
        let index = match number {
            0 => return Err(Fault::bad("split_part counts from 1, or back from -1").into()),
            1.. => Some(number as usize - 1),
            _ => parts.len().checked_sub(number.unsigned_abs() as usize),
        };
        computed(index.and_then(|it| parts.get(it)).copied().unwrap_or_default().to_owned())
    }),
    function("strpos", 2..=2, NUMBER, |it| {
        let (text, part) = (it.text(0)?, it.text(1)?);
        count(text.find(&*part).map_or(0, |at| text[..at].chars().count() + 1))
    }),
    function("starts_with", 2..=2, BOOL, |it| {
        Ok(Datum::Bool(it.text(0)?.starts_with(&*it.text(1)?)))
    }),
];

fn count<'a>(count: usize) -> Outcome<Datum<'a>> {
    Ok(Datum::Number(Decimal::scaled(count as i64, 0)))
}

pub(super) fn computed<'a>(text: impl Into<Cow<'a, str>>) -> Outcome<Datum<'a>> {
    let text = text.into();
    check_length(text.len()).map(|()| Datum::text(text, Source::Computed))
}

fn check_length(bytes: usize) -> Outcome<()> {
    if bytes > RECORD_BYTES {
        return Err(Fault::bad(format!("a text would have more than {RECORD_BYTES} bytes")).into());
    }
    Ok(())
}

fn slice(text: Cow<'_, str>, bytes: Range<usize>) -> Cow<'_, str> {
    match text {
        Cow::Borrowed(text) => text[bytes].into(),
        Cow::Owned(text) => text[bytes].to_owned().into(),
    }
}

/// The characters that lie in a range, which counts from 0 and may reach beyond both ends.
fn characters(text: Cow<'_, str>, range: Range<i64>) -> Outcome<Datum<'_>> {
    let offset = |index: i64| {
        text.char_indices().nth(index.max(0) as usize).map_or(text.len(), |(offset, _)| offset)
    };
    let bytes = offset(range.start)..offset(range.end.max(range.start));
    computed(slice(text, bytes))
}

fn join<'a>(it: &mut Arguments<'a, '_>, skips_null: bool) -> Outcome<Datum<'a>> {
    let mut joined = String::with_capacity(32);
    for index in 0..it.len() {
        let value = it.value(index);
        if let Some(value) = if skips_null { nullable(value)? } else { Some(value?) } {
            value.write(&mut joined)?;
            check_length(joined.len())?;
        }
    }
    computed(joined)
}

fn trim<'a>(it: &mut Arguments<'a, '_>, at_start: bool, at_end: bool) -> Outcome<Datum<'a>> {
    let value = it.value(0)?;
    // Without its blanks, a field is still a value of its column, and is read in that notation.
    let source = value.untyped().filter(|_| it.len() == 1 && value.kind() == Kind::Text);
    let (text, unwanted) = (value.into_text()?, it.text_or(1, " ")?);
    let is_unwanted = |letter| unwanted.contains(letter);
    let end = if at_end { text.trim_end_matches(is_unwanted).len() } else { text.len() };
    let start = if at_start { end - text[..end].trim_start_matches(is_unwanted).len() } else { 0 };
    Ok(Datum::text(slice(text, start..end), source.unwrap_or(Source::Computed)))
}

/// Unlike SQL's, it does not cut a text that is too long, which would change an account's number.
fn pad<'a>(it: &mut Arguments<'a, '_>, at_start: bool) -> Outcome<Datum<'a>> {
    let (text, width, fill) = (it.text(0)?, it.integer(1)?, it.text_or(2, " ")?);
    let Some(missing) = (width.max(0) as usize).checked_sub(text.chars().count()) else {
        let cause =
            format!("{} has more than {width} characters; to cut it, use left", quoted(&text));
        return Err(Fault::bad(cause).into());
    };
    check_length(missing)?;
    let padding: String = fill.chars().cycle().take(missing).collect();
    computed(if at_start { padding + &text } else { text.into_owned() + &padding })
}
