//! The values of a split: a range, which needs no memory, or a `;` list.

use std::ops::Range;

use rowcall_common::params::LIST_SEPARATOR;
use rowcall_common::text::quoted;
use rowcall_common::{Text, limits};

#[derive(Debug)]
pub(super) enum SplitValues {
    /// `001..300` keeps its `width`.
    Range { first: i64, count: u32, width: usize },
    List {
        text: Text,
        entries: Vec<Range<u32>>,
        /// Where each value stands in the list. It is empty unless the list has empty entries.
        slots: Vec<u32>,
        /// The length of the list, with its empty entries.
        length: u32,
    },
}

impl SplitValues {
    /// An error completes the sentence "the parameter x …".
    pub fn parse(text: &Text) -> Result<Self, String> {
        let values = Self::read(text)?;
        values.check_entries()?;
        Ok(values)
    }

    /// Parses text that has passed `parse` before, without the slow check of a long list.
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
        let all = text.split(LIST_SEPARATOR).map(str::trim);
        let values = (0..).zip(all.clone()).filter(|(_, value)| !value.is_empty());
        let place = |value: &str| {
            let start = (value.as_ptr().addr() - text.as_ptr().addr()) as u32;
            start..start + value.len() as u32
        };
        let entries: Vec<_> = values.clone().map(|(_, value)| place(value)).collect();
        let length = all.count() as u32;
        let has_empty_entries = entries.len() < length as usize;
        let slots = if has_empty_entries { values.map(|(at, _)| at).collect() } else { Vec::new() };
        Ok(Self::List { text: text.clone(), entries, slots, length })
    }

    /// The range that the text is, if a split would take it as one.
    pub fn as_range(text: &Text) -> Option<Self> {
        let read = (!text.contains(LIST_SEPARATOR)).then(|| Self::read(text).ok()).flatten();
        read.filter(|values| matches!(values, Self::Range { .. }))
    }

    fn check_entries(&self) -> Result<(), String> {
        let Self::List { text, entries, .. } = self else { return Ok(()) };
        let value = |entry: &Range<u32>| &text[entry.start as usize..entry.end as usize];
        if let Some(long) = entries.iter().find(|entry| entry.len() > limits::SPLIT_VALUE_BYTES) {
            let (most, long) = (limits::SPLIT_VALUE_BYTES, quoted(value(long)));
            return Err(format!("has a value over the limit of {most} bytes: {long}"));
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

    /// How many entries the parameter has, empty ones included.
    pub fn length(&self) -> u32 {
        match self {
            Self::Range { count, .. } => *count,
            Self::List { length, .. } => *length,
        }
    }

    /// The position of an item's value among all entries, empty ones included.
    pub fn slot(&self, item: u32) -> u32 {
        match self {
            Self::Range { .. } => item,
            Self::List { slots, .. } => slots.get(item as usize).copied().unwrap_or(item),
        }
    }

    /// The list in which all but the wanted values are empty, or `None` if all are wanted.
    pub fn without_others(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Option<Text>, String> {
        let too_long = || {
            format!(
                "has too many values for runif to choose from: as a list they are over the limit \
                 of {} bytes; give only the values that should run",
                limits::PARAMS_BYTES
            )
        };
        if self.length() as usize > limits::PARAMS_BYTES {
            return Err(too_long());
        }
        let (mut list, mut wanted) = (SparseList::default(), 0);
        for item in 0..self.count() {
            let value = self.get(item);
            if is_wanted(&value) {
                list.set(self.slot(item), &value);
                wanted += 1;
            }
            if list.text.len() > limits::PARAMS_BYTES {
                return Err(too_long());
            }
        }
        Ok((wanted < self.count()).then(|| list.finish(self.length())))
    }

    /// The items that stand where `earlier` has empty entries, or `None` if the two differ otherwise.
    pub fn items_missing_from(&self, earlier: &Self) -> Option<Vec<u32>> {
        if matches!(earlier, Self::Range { .. }) || self.length() != earlier.length() {
            return None;
        }
        let mut old = (0..earlier.count()).peekable();
        let is_same = |old: u32, item: u32| {
            earlier.slot(old) == self.slot(item) && earlier.get(old) == self.get(item)
        };
        let missing =
            (0..self.count()).filter(|it| old.next_if(|old| is_same(*old, *it)).is_none());
        let missing = missing.collect();
        old.next().is_none().then_some(missing)
    }

    pub fn get(&self, item: u32) -> Text {
        match self {
            Self::Range { first, width, .. } => {
                smol_str::format_smolstr!("{:0width$}", first + i64::from(item))
            }
            Self::List { text, entries, .. } => {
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

/// Builds a `;` list in which the entries that are not set are empty.
#[derive(Default)]
pub(super) struct SparseList {
    text: String,
    separators: u32,
}

impl SparseList {
    /// Slots must be set in rising order.
    pub fn set(&mut self, slot: u32, value: &str) {
        self.text.extend((self.separators..slot).map(|_| LIST_SEPARATOR));
        self.separators = slot;
        self.text.push_str(value);
    }

    pub fn finish(mut self, length: u32) -> Text {
        self.set(length.saturating_sub(1), "");
        self.text.into()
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
        let values = SplitValues::parse(&text.into())?;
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
    fn unwanted_values_leave_empty_entries() {
        let odd = |text: &str| {
            SplitValues::parse(&text.into())?.without_others(|value| value.ends_with(['1', '3']))
        };
        assert_eq!(odd("01..04"), Ok(Some("01;;03;".into())));
        assert_eq!(odd("2; ; 3"), Ok(Some(";;3".into())));
        assert_eq!(odd("1;;3"), Ok(None));
        assert!(odd("1..1000000000").unwrap_err().contains("too many values for runif"));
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
