//! Tells a row of totals from a record: it has a column's sum, and not by chance. The less its
//! label says, the more its numbers must.

use std::collections::{BTreeMap, BTreeSet};

use rowcall_record::convert::{DecimalSeparator, Notation, Number, convert};
use rowcall_record::{ColumnType, Value, field_and_value};

use super::total_labels::Label;
use crate::Record;

/// Sums are exact to this many decimals.
const SUM_SCALE: u32 = 9;
const ONE: i128 = 10_i128.pow(SUM_SCALE);

/// A spreadsheet sums in floating point, and prints the result rounded to cents.
const HALF_CENT: i128 = ONE / 200;

/// What a trailer with a count and a sum begins with. A record may too, so it proves nothing.
const TRAILER_TYPES: [&str; 4] = ["T", "TRL", "TRAILER", "FOOTER"];

pub(super) struct Total {
    /// The field that holds the sum, for a message.
    pub field: String,
    /// More than 1 if the sum is split over adjacent rows, such as one for each currency.
    pub rows: u64,
    /// Whether a record may well have it: it has no label, or a name beside a small quantity.
    pub may_be_chance: bool,
}

/// A column's sums, for one decimal separator.
#[derive(Default)]
struct Sum {
    of_records: i128,
    /// Includes what was taken for a total, in case that was a record.
    of_all_rows: i128,
    /// The part of `of_records` that the labelled rows right above have.
    of_run: i128,
    /// What `of_records` was at each total, since a subtotal begins at one of them.
    at_totals: BTreeSet<i128>,
    /// How many records have a number other than 0, the largest one, and their most decimals.
    count: i128,
    largest: u128,
    decimals: u32,
}

impl Sum {
    fn add(&mut self, number: i128, is_total: bool) {
        self.of_all_rows = self.of_all_rows.saturating_add(number);
        if !is_total {
            self.of_records = self.of_records.saturating_add(number);
            self.of_run = self.of_run.saturating_add(number);
            (self.count, self.largest) = (self.count + 1, self.largest.max(number.unsigned_abs()));
            while number % self.last_digit() != 0 {
                self.decimals += 1;
            }
        }
    }

    fn last_digit(&self) -> i128 {
        10_i128.pow(SUM_SCALE - self.decimals)
    }

    /// How far a total may be from the sum, as it is when the items were rounded after it was taken.
    /// Their errors mostly cancel, and no total is off by more than a hundredth.
    fn tolerance(&self, number: i128, label: Label) -> i128 {
        let rounding = self.last_digit() * (self.count.min(3 * self.count.isqrt()) + 1) / 2;
        let is_slight = rounding <= number.saturating_abs() / 100;
        let is_allowed = label != Label::Other && self.count > 1 && is_slight;
        if is_allowed { rounding.max(HALF_CENT) } else { HALF_CENT }
    }

    /// Whether the number is the sum of the rows above, or of those below an earlier total.
    fn is(&self, number: i128, tolerance: i128) -> bool {
        let start = self.of_records.saturating_sub(number);
        let near = start.saturating_sub(tolerance)..=start.saturating_add(tolerance);
        near.contains(&0)
            || number.abs_diff(self.of_all_rows) <= tolerance.unsigned_abs()
            || self.at_totals.range(near).next().is_some()
    }

    /// Whether the number and the run together are the sum of the rows above the run.
    fn is_completed_by(&self, number: i128, tolerance: i128) -> bool {
        let above = self.of_records.saturating_sub(self.of_run);
        let together = number.saturating_add(self.of_run);
        self.of_run != 0 && together.abs_diff(above) <= tolerance.unsigned_abs()
    }
}

/// A value that is its column's sum.
struct Match {
    place: usize,
    number: i128,
    /// How many numbers it is the sum of.
    count: i128,
    exceeds_all: bool,
}

impl Match {
    /// Whether so many numbers, or so many digits, hardly add up by chance.
    fn is_unlikely(&self) -> bool {
        self.exceeds_all && (self.count >= 10 || self.count >= 3 && self.digits() >= 3)
    }

    /// The same, in a row that also has the number of the records.
    fn is_unlikely_beside_count(&self) -> bool {
        self.number != 0 && (self.count >= 10 || self.count >= 2 && self.digits() >= 3)
    }

    fn digits(&self) -> usize {
        self.number.unsigned_abs().to_string().trim_end_matches('0').len()
    }
}

/// The sums of the columns so far.
#[derive(Default)]
pub(super) struct Sums {
    /// Each column that has had a number other than 0, summed with each decimal separator.
    columns: BTreeMap<String, [Option<Sum>; 2]>,
    rows: u64,
    /// The labelled rows right above that were no totals by themselves.
    run_rows: u64,
    /// The most and the fewest values that a record has had.
    fullest_row: usize,
    emptiest_row: Option<usize>,
    row_above: String,
}

impl Sums {
    /// Takes the next row, and says whether it is a total.
    pub fn add(&mut self, record: &Record, label: Label) -> Option<Total> {
        let numbers: Vec<_> = record.row.iter().map(readings).collect();
        let together = || match label >= Label::SetApart {
            true => self.find(record, &numbers, label, self.run_rows + 1, Sum::is_completed_by),
            false => None,
        };
        let total = self.find(record, &numbers, label, 1, Sum::is).or_else(together);
        for (name, numbers) in record.shape.names.iter().zip(numbers) {
            for (index, number) in numbers.into_iter().enumerate() {
                let Some(number) = number.filter(|it| *it != 0) else { continue };
                let sums = match self.columns.get_mut(name) {
                    Some(sums) => sums,
                    None => self.columns.entry(name.clone()).or_default(),
                };
                sums[index].get_or_insert_default().add(number, total.is_some());
            }
        }
        let filled = filled_fields(record);
        if let Some(total) = &total {
            for sum in self.columns.values_mut().flatten().flatten() {
                if total.rows > 1 {
                    sum.of_records = sum.of_records.saturating_sub(sum.of_run);
                }
                sum.at_totals.insert(sum.of_records);
            }
        } else {
            self.emptiest_row = Some(self.emptiest_row.map_or(filled, |it| it.min(filled)));
        }
        self.rows += 1;
        self.run_rows += 1;
        self.fullest_row = self.fullest_row.max(filled);
        self.row_above.clear();
        record.row.iter().for_each(|value| self.row_above.extend([value.text, " "]));
        if total.is_some() || label <= Label::SetApart {
            self.end_run();
        }
        total
    }

    /// The same for the row that stands above all others. A 0 there is an opening balance.
    pub fn total_above(&self, record: &Record, label: Label) -> Option<Total> {
        let numbers: Vec<_> = record.row.iter().map(readings).collect();
        let is_sum = |sum: &Sum, number: i128, tolerance: i128| {
            number != 0 && sum.count > 1 && sum.is(number, tolerance)
        };
        let total = self.find(record, &numbers, label, 1, is_sum).filter(|_| self.rows > 1);
        total.filter(|it| !(it.may_be_chance && label == Label::InName))
    }

    /// Whether the row may be the total of a file of which only some rows have been added.
    pub fn may_be_total(&self, record: &Record, label: Label) -> bool {
        let is_large = |(name, value): (&str, Value<'_>)| {
            let sums = self.columns.get(name).into_iter().flatten();
            sums.zip(readings(value)).any(|pair| {
                let (Some(sum), Some(number)) = pair else { return false };
                number.unsigned_abs() >= sum.of_all_rows.unsigned_abs().max(2 * sum.largest)
            })
        };
        let first = record.row.get(0).text;
        let is_marked = TRAILER_TYPES.iter().any(|it| it.eq_ignore_ascii_case(first))
            || label >= Label::SetApart
            || label == Label::Wordless && self.is_emptiest(record);
        is_marked && has_number(record) || record.fields().any(is_large)
    }

    pub fn run_rows(&self) -> u64 {
        self.run_rows
    }

    pub fn end_run(&mut self) {
        self.run_rows = 0;
        self.columns.values_mut().flatten().flatten().for_each(|sum| sum.of_run = 0);
    }

    fn is_emptiest(&self, record: &Record) -> bool {
        self.emptiest_row.is_some_and(|it| filled_fields(record) < it)
    }

    /// Whether the row names the group above it, as `North Total` does below `North`.
    fn names_row_above(&self, record: &Record) -> bool {
        let words = record.row.iter().flat_map(|it| it.text.split(|c: char| !c.is_alphabetic()));
        words.filter(|it| it.len() > 2).any(|it| self.row_above.contains(it))
    }

    fn find(
        &self,
        record: &Record,
        numbers: &[[Option<i128>; 2]],
        label: Label,
        rows: u64,
        is_sum: fn(&Sum, i128, i128) -> bool,
    ) -> Option<Total> {
        let (mut found, mut has_other_number, mut has_own_digits) = (Vec::new(), false, false);
        let (count, mut has_count) = (i128::from(self.rows) * ONE, false);
        for (place, ((name, value), numbers)) in record.fields().zip(numbers).enumerate() {
            let matched = match self.columns.get(name) {
                Some(sums) => numbers.iter().zip(sums).find_map(|(number, sum)| {
                    let (number, sum) = ((*number)?, sum.as_ref()?);
                    let (count, exceeds_all) = (sum.count, number.unsigned_abs() > sum.largest);
                    let is_match = is_sum(sum, number, sum.tolerance(number, label));
                    is_match.then_some(Match { place, number, count, exceeds_all })
                }),
                // Above the total of an empty report there is nothing to add up.
                None => (self.rows == 0 && numbers.contains(&Some(0))).then_some(Match {
                    place,
                    number: 0,
                    count: 0,
                    exceeds_all: false,
                }),
            };
            if matched.is_none() {
                has_other_number |= *numbers != [None; 2];
                // A trailer may count the records. A date or an id belongs to a record.
                let is_count = [0, count].iter().any(|it| numbers.contains(&Some(*it)));
                // So does an id that counts from 0.
                let mut sums = self.columns.get(name).into_iter().flatten().flatten();
                has_count |= numbers.contains(&Some(count))
                    && !sums.any(|it| it.largest == (count - ONE).unsigned_abs());
                has_own_digits |= !is_count && value.text.contains(|it: char| it.is_ascii_digit());
            }
            found.extend(matched);
        }
        let first = found.first()?;
        let is_small = found.iter().all(|it| it.number.saturating_abs() < 10 * ONE);
        let is_full = filled_fields(record) >= self.fullest_row;
        let is_total = match label {
            Label::Plain | Label::InName => {
                let is_chance = label == Label::InName && is_small;
                // The id 3 is the sum of the ids 1 and 2.
                let is_third_id = self.rows == 2
                    && matches!(found[..], [Match { place: 0, number, .. }] if number == 3 * ONE);
                let is_quantity = |it: &Match| (1..=3).contains(&it.count) && it.number % ONE == 0;
                let is_product =
                    is_chance && found.iter().all(is_quantity) && !self.names_row_above(record);
                !(is_full && (is_product || has_other_number && (is_chance || is_third_id)))
            }
            Label::SetApart if !is_full => true,
            _ if has_count
                && !has_own_digits
                && found.iter().any(Match::is_unlikely_beside_count) =>
            {
                true
            }
            _ if self.is_emptiest(record) => found.iter().any(|it| {
                it.is_unlikely() || label != Label::Other && it.exceeds_all && !has_own_digits
            }),
            _ => !has_own_digits && found.iter().any(Match::is_unlikely),
        };
        let (name, value) = record.fields().nth(first.place).filter(|_| is_total)?;
        let may_be_chance = label < Label::SetApart || label == Label::InName && is_small;
        Some(Total { field: field_and_value(name, value.text), rows, may_be_chance })
    }
}

pub(super) fn has_number(record: &Record) -> bool {
    record.row.iter().any(|value| readings(value) != [None; 2])
}

fn filled_fields(record: &Record) -> usize {
    record.row.iter().filter(|value| !value.text.is_empty()).count()
}

/// The value as a number with a decimal point and with a decimal comma, scaled by [`SUM_SCALE`].
fn readings(value: Value<'_>) -> [Option<i128>; 2] {
    let bytes = value.text.as_bytes();
    let is_time = |it: &[u8]| matches!(it, [b'0'..=b'9', b'-' | b'/' | b':', b'0'..=b'9']);
    // Converting is slow, so the common values are told at sight.
    match Number::plain(value.text).map(|it| it.fraction.len()) {
        Some(0) => [scaled(value.text); 2],
        Some(1 | 2 | 4..) => [scaled(value.text), None],
        _ if !bytes.iter().any(u8::is_ascii_digit) || bytes.windows(3).any(is_time) => [None; 2],
        _ => [DecimalSeparator::Point, DecimalSeparator::Comma].map(|decimal| {
            let notation = Notation { decimal: Some(decimal), ..Notation::default() };
            let mut plain = String::new();
            convert(value, ColumnType::NUMBER, &notation, &mut plain).ok()?;
            scaled(&plain)
        }),
    }
}

fn scaled(plain: &str) -> Option<i128> {
    let (whole, fraction) = plain.split_once('.').unwrap_or((plain, ""));
    let decimals = fraction.bytes().chain(std::iter::repeat(b'0')).take(SUM_SCALE as usize);
    let fraction = decimals.fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'));
    let fraction = if whole.starts_with('-') { -fraction } else { fraction };
    whole.parse::<i128>().ok()?.checked_mul(ONE)?.checked_add(fraction.into())
}
