//! The values of a split: a range, which needs no memory, or a `;` list.

use std::ops::Range;

use rowcall_common::params::LIST_SEPARATOR;
use rowcall_common::text::quoted;
use rowcall_common::{Text, limits};

#[derive(Debug)]
pub(super) enum Values {
    /// `001..300` keeps its `width`.
    Range {
        first: i64,
        count: u32,
        width: usize,
    },
    List {
        text: Text,
        entries: Vec<Range<u32>>,
    },
}

impl Values {
    /// An error completes the sentence "the parameter x …".
    pub fn parse(text: &Text) -> Result<Self, String> {
        let values = Self::read(text)?;
        values.check_entries()?;
        Ok(values)
    }

    /// For text that has been parsed before. The check of a long list takes most of the time.
    pub fn read(text: &Text) -> Result<Self, String> {
        if let Some((first, last)) = text.split_once("..").map(|(a, b)| (a.trim(), b.trim()))
            && [first, last].into_iter().all(is_integer)
        {
            let (Ok(from), Ok(to)) = (first.parse::<i64>(), last.parse::<i64>()) else {
                return Err(format!("is a range with an end beyond the limit of {}", i64::MAX));
            };
            // `1..0` is how a count of nothing is written.
            let count = u32::try_from(i128::from(to) - i128::from(from) + 1).ok();
            let width = if first.starts_with('0') { first.len() } else { 0 };
            return match count.filter(|count| *count <= limits::SPLIT_VALUES) {
                Some(count) => Ok(Self::Range { first: from, count, width }),
                None if to < from => Err(format!("runs backwards; write {last}..{first}")),
                None => Err(format!("has more values than the limit of {}", limits::SPLIT_VALUES)),
            };
        }
        if text.contains('；') && !text.contains(LIST_SEPARATOR) {
            return Err("has a full-width ；; separate its values with a plain ;".to_owned());
        }
        let values = text.split(LIST_SEPARATOR).map(str::trim).filter(|value| !value.is_empty());
        let place = |value: &str| {
            let start = (value.as_ptr().addr() - text.as_ptr().addr()) as u32;
            start..start + value.len() as u32
        };
        Ok(Self::List { text: text.clone(), entries: values.map(place).collect() })
    }

    fn check_entries(&self) -> Result<(), String> {
        let Self::List { text, entries } = self else { return Ok(()) };
        let value = |entry: &Range<u32>| &text[entry.start as usize..entry.end as usize];
        if let Some(long) = entries.iter().find(|entry| entry.len() > limits::SPLIT_VALUE_BYTES) {
            let most = limits::SPLIT_VALUE_BYTES;
            return Err(format!(
                "has a value over the limit of {most} bytes: {}",
                quoted(value(long))
            ));
        }
        let mut sorted = entries.clone();
        sorted.sort_unstable_by_key(value);
        match sorted.array_windows().find(|[a, b]| value(a) == value(b)) {
            Some([twice, _]) => {
                Err(format!("has the repeated value {}; list each once", quoted(value(twice))))
            }
            None => Ok(()),
        }
    }

    pub fn count(&self) -> u32 {
        match self {
            Self::Range { count, .. } => *count,
            Self::List { entries, .. } => entries.len() as u32,
        }
    }

    pub fn get(&self, item: u32) -> Text {
        match self {
            Self::Range { first, width, .. } => {
                smol_str::format_smolstr!("{:0width$}", first + i64::from(item))
            }
            Self::List { text, entries } => {
                let entry = &entries[item as usize];
                text[entry.start as usize..entry.end as usize].into()
            }
        }
    }

    pub fn position(&self, value: &str) -> Option<u32> {
        let mut candidates = match self {
            Self::Range { first, count, .. } => {
                let item = u32::try_from(value.parse::<i64>().ok()?.checked_sub(*first)?).ok()?;
                item..item.saturating_add(1).min(*count)
            }
            Self::List { .. } => 0..self.count(),
        };
        candidates.find(|item| self.get(*item) == value)
    }
}

fn is_integer(text: &str) -> bool {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    !digits.is_empty() && digits.bytes().all(|it| it.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(text: &str) -> Result<String, String> {
        let values = Values::parse(&text.into())?;
        let all: Vec<_> = (0..values.count()).map(|item| values.get(item)).collect();
        assert!((0..).zip(&all).all(|(item, value)| values.position(value) == Some(item)));
        Ok(all.join("|"))
    }

    #[test]
    fn lists_and_ranges_give_their_values_in_order() {
        for (text, expected) in [
            (" b ; a;;中;", "b|a|中"),
            ("", ""),
            ("8..10", "8|9|10"),
            ("008 .. 010", "008|009|010"),
            ("-1..1", "-1|0|1"),
            ("1..0", ""),
            ("../a", "../a"),
        ] {
            assert_eq!(values(text).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn faults_name_their_cause() {
        for (text, cause) in [
            ("a;b;a", "repeated value 'a'"),
            ("5..1", "backwards"),
            ("1..9999999999", "limit"),
            ("1..99999999999999999999", "limit"),
            ("a；b", "full-width"),
        ] {
            assert!(values(text).unwrap_err().contains(cause), "{text}");
        }
    }
}
