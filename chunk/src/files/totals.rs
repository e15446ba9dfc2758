//! Tells a row of totals from a record: it has a label, and a column's sum.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use rowcall_record::convert::{DecimalSeparator, Notation, convert};
use rowcall_record::{ColumnType, Value, field_and_value};

use crate::Record;

const TOTAL_WORDS: &str = "total totals subtotal grandtotal sum summe gesamt gesamtsumme gesamtbetrag \
    gesamtergebnis zwischensumme endsumme insgesamt totale totali totaal subtotaal eindtotaal totaux \
    totales totalt ialt somme somma soma suma summa razem celkem toplam jumlah yhteensä összesen итого \
    итог всего σύνολο المجموع";

const TOTAL_PHRASES: [[&str; 2]; 2] = [["i", "alt"], ["tổng", "cộng"]];

/// Beside a word for a total, these make no name of it.
const QUALIFIERS: [&str; 6] = ["grand", "sub", "sous", "general", "geral", "général"];

/// These languages put no blanks between words.
const TOTAL_SYLLABLES: &str = "合计 总计 共计 小计 汇总 总额 合計 總計 総計 小計 합계 총계";

/// Sums are exact to this many decimals.
const SUM_SCALE: usize = 9;
const ONE: i128 = 10_i128.pow(SUM_SCALE as u32);

/// A spreadsheet sums in floating point, and prints the result rounded to cents.
const HALF_CENT: i128 = ONE / 200;

/// What marks a row as a possible total, the weakest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Label {
    /// It has no word at all, and stands below an empty row.
    SetApart,
    /// A word for a total among others, as in `North Total` and `Colgate Total`.
    InName,
    Plain,
}

/// The row before this one ended in `line_above`.
pub(super) fn label(record: &Record, line_above: u64) -> Option<Label> {
    let texts = || record.row.iter().map(|value| value.text);
    // A word may lie across fixed-width fields, and the text of a JSON object includes its keys.
    let raw = (!record.shape.origin.notation.is_json).then_some(record.raw.as_str());
    texts().chain(raw).filter_map(label_in).max().or_else(|| {
        let is_set_apart = record.line > line_above + 1;
        (is_set_apart && !texts().any(|it| it.contains(char::is_alphabetic)))
            .then_some(Label::SetApart)
    })
}

fn label_in(text: &str) -> Option<Label> {
    static WORDS: LazyLock<Vec<&str>> = LazyLock::new(|| TOTAL_WORDS.split(' ').collect());
    let is = |word: &str, lower: &str| {
        word.len() == lower.len() && word.chars().flat_map(char::to_lowercase).eq(lower.chars())
    };
    let (mut has_total, mut has_other, mut before) = (false, false, "");
    for word in text.split(|it: char| !it.is_alphabetic()).filter(|it| !it.is_empty()) {
        if TOTAL_PHRASES.iter().any(|it| is(before, it[0]) && is(word, it[1]))
            || !word.is_ascii() && TOTAL_SYLLABLES.split(' ').any(|it| word.contains(it))
        {
            return Some(Label::Plain);
        } else if WORDS.iter().any(|it| is(word, it)) {
            has_total = true;
        } else {
            has_other |= !QUALIFIERS.iter().any(|it| is(word, it));
        }
        before = word;
    }
    has_total.then_some(if has_other { Label::InName } else { Label::Plain })
}

pub(super) struct Total {
    /// The field that holds the sum, for a message.
    pub field: String,
    /// More than 1 if the sum is split over adjacent rows, such as one for each currency.
    pub rows: u64,
    /// Whether it is a name beside a quantity so small that a record may well have it.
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
}

impl Sum {
    /// Whether the number is the sum of the rows above, or of those below an earlier total.
    fn is(&self, number: i128) -> bool {
        let start = self.of_records.saturating_sub(number);
        let near = start.saturating_sub(HALF_CENT)..=start.saturating_add(HALF_CENT);
        near.contains(&0)
            || is_near(number, self.of_all_rows)
            || self.at_totals.range(near).next().is_some()
    }

    /// Whether the number and the run together are the sum of the rows above the run.
    fn is_completed_by(&self, number: i128) -> bool {
        let above = self.of_records.saturating_sub(self.of_run);
        self.of_run != 0 && is_near(number.saturating_add(self.of_run), above)
    }
}

fn is_near(one: i128, other: i128) -> bool {
    one.abs_diff(other) <= HALF_CENT.unsigned_abs()
}

/// The sums of the columns so far.
#[derive(Default)]
pub(super) struct Sums {
    /// Each column that has had a number other than 0, summed with each decimal separator.
    columns: BTreeMap<String, [Option<Sum>; 2]>,
    rows: u64,
    /// The labelled rows right above that were no totals by themselves.
    run_rows: u64,
    /// The most values that a row has had.
    fullest_row: usize,
}

impl Sums {
    /// Takes the next row, and says whether it is a total.
    pub fn add(&mut self, record: &Record, label: Option<Label>) -> Option<Total> {
        let total = label.and_then(|label| {
            let together = || self.find(record, label, self.run_rows + 1, Sum::is_completed_by);
            self.find(record, label, 1, Sum::is).or_else(together)
        });
        for (name, value) in record.fields() {
            for (index, number) in readings(value).into_iter().enumerate() {
                let Some(number) = number.filter(|it| *it != 0) else { continue };
                let sum =
                    self.columns.entry(name.to_owned()).or_default()[index].get_or_insert_default();
                sum.of_all_rows = sum.of_all_rows.saturating_add(number);
                if total.is_none() {
                    sum.of_records = sum.of_records.saturating_add(number);
                    sum.of_run = sum.of_run.saturating_add(number);
                }
            }
        }
        if let Some(total) = &total {
            for sum in self.columns.values_mut().flatten().flatten() {
                if total.rows > 1 {
                    sum.of_records = sum.of_records.saturating_sub(sum.of_run);
                }
                sum.at_totals.insert(sum.of_records);
            }
        }
        self.rows += 1;
        self.run_rows += 1;
        self.fullest_row = self.fullest_row.max(filled_fields(record));
        if total.is_some() || label.is_none_or(|it| it == Label::SetApart) {
            self.end_run();
        }
        total
    }

    pub fn run_rows(&self) -> u64 {
        self.run_rows
    }

    pub fn end_run(&mut self) {
        self.run_rows = 0;
        self.columns.values_mut().flatten().flatten().for_each(|sum| sum.of_run = 0);
    }

    fn find(
        &self,
        record: &Record,
        label: Label,
        rows: u64,
        is_sum: fn(&Sum, i128) -> bool,
    ) -> Option<Total> {
        let (mut found, mut has_other_number) = (Vec::new(), false);
        for (place, (name, value)) in record.fields().enumerate() {
            let numbers = readings(value);
            let sum = match self.columns.get(name) {
                Some(sums) => numbers.iter().zip(sums).find_map(|(number, sum)| {
                    number.filter(|number| sum.as_ref().is_some_and(|sum| is_sum(sum, *number)))
                }),
                // Above the total of an empty report there is nothing to add up.
                None => (self.rows == 0 && numbers.contains(&Some(0))).then_some(0),
            };
            match sum {
                Some(sum) => found.push((place, sum, field_and_value(name, value.text))),
                None => has_other_number |= numbers != [None; 2],
            }
        }
        let may_be_chance = label == Label::InName
            && found.iter().all(|(_, sum, _)| (-10 * ONE + 1..10 * ONE).contains(sum));
        // The id 3 is the sum of the ids 1 and 2.
        let is_third_id = self.rows == 2 && matches!(found[..], [(0, id, _)] if id == 3 * ONE);
        let is_record = filled_fields(record) >= self.fullest_row
            && (label == Label::SetApart || has_other_number && (may_be_chance || is_third_id));
        let (_, _, field) = found.into_iter().next().filter(|_| !is_record)?;
        Some(Total { field, rows, may_be_chance })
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
    [DecimalSeparator::Point, DecimalSeparator::Comma].map(|decimal| {
        value.text.find(|it: char| it.is_ascii_digit())?;
        let notation = Notation { decimal: Some(decimal), ..Notation::default() };
        let mut plain = String::new();
        convert(value, ColumnType::NUMBER, &notation, &mut plain).ok()?;
        let (whole, fraction) = plain.split_once('.').unwrap_or((&plain, ""));
        format!("{whole}{fraction:0<SUM_SCALE$.SUM_SCALE$}").parse().ok()
    })
}
