//! The rows at a file's end that are no records: `skip_last` leaves them out, and without it a row
//! of totals is refused.

use std::collections::{BTreeMap, VecDeque};

use rowcall_record::convert::{DecimalSeparator, Notation, convert};
use rowcall_record::{ColumnType, Value, fail, field_and_value, line_label};
use tokio_util::sync::CancellationToken;

use super::input::Input;
use super::reader::Decoder;
use crate::{Fault, Record, Result};

/// A row of totals may have a few more rows below it, such as the time of printing.
const FOOTER_ROWS: usize = 5;
const FOOTER_BYTES: usize = 4 << 10;

const TOTAL_WORDS: &str = "total totals subtotal grandtotal sum summe gesamt gesamtsumme gesamtbetrag \
    endsumme insgesamt totale totali totaal totaux totales totalt somme somma soma suma summa razem \
    celkem toplam yhteensä összesen итого итог всего";

/// These languages put no blanks between words.
const TOTAL_SYLLABLES: &str = "合计 总计 共计 小计 汇总 总额 合計 總計 総計 小計 합계 총계";

/// Sums are exact to this many decimals.
const SUM_SCALE: usize = 9;

/// A second reading of a file, which stays `skip_last` rows ahead of the first. The first is at the
/// footer when this one is at the end, so a position needs to say nothing of the footer.
pub(super) struct Lookahead<D> {
    decoder: D,
    input: Input,
    scratch: Record,
}

impl<D: Decoder> Lookahead<D> {
    /// `input` stands where the first reading does, and `is_at_start` if that is before all records.
    pub fn new(decoder: D, input: Input, rows: u64, is_at_start: bool) -> Result<Self> {
        let place = line_label(&input.file.name, input.line + 1);
        let mut lookahead = Self { decoder, input, scratch: Record::new() };
        let mut found = 0;
        while found < rows && lookahead.advance()? {
            found += 1;
        }
        if found < rows && !is_at_start {
            fail!(
                "{place}: skip_last = {rows} covers rows above this line, which were already read"
            );
        } else if found < rows && found > 0 {
            fail!(
                "{place}: the file ends after {found} of the {rows} rows of skip_last; is it whole?"
            );
        }
        Ok(lookahead)
    }

    /// Whether the first reading has another record before the footer.
    pub fn advance(&mut self) -> Result<bool> {
        self.scratch.row.clear();
        self.scratch.raw.clear();
        self.decoder.pass_over(&mut self.input, &mut self.scratch)
    }
}

/// Whether the row that was just read deserves [`refuse_total`]. It is cheap enough for every row.
#[inline]
pub(super) fn may_be_total(record: &Record, input: &mut Input) -> Result<bool> {
    Ok((input.ends_within(FOOTER_BYTES)? || input.is_before_empty_row()) && names_total(record))
}

fn names_total(record: &Record) -> bool {
    let has_word = |text: &str| {
        let is_total = |word: &str| {
            let lower = || word.chars().flat_map(char::to_lowercase);
            TOTAL_WORDS.split(' ').any(|it| it.chars().eq(lower()))
                || !word.is_ascii() && TOTAL_SYLLABLES.split(' ').any(|it| word.contains(it))
        };
        text.split(|it: char| !it.is_alphabetic()).any(|word| word.len() > 2 && is_total(word))
    };
    // A word may lie across fixed-width fields, and the text of a JSON object includes its keys.
    let is_json = record.shape.origin.notation.is_json;
    !is_json && has_word(&record.raw) || record.row.iter().any(|value| has_word(value.text))
}

/// Reads a file from its first record, and fails if one of the last rows has a word for a total and
/// a column's sum.
pub(super) fn refuse_total(
    mut decoder: impl Decoder,
    mut input: Input,
    end: &CancellationToken,
) -> Result<()> {
    let (mut sums, mut last) = (Sums::default(), VecDeque::<Option<Record>>::new());
    loop {
        if end.is_cancelled() {
            fail!("the task was ended");
        }
        let mut record = Record::new();
        last.push_back(match decoder.read(&mut input, &mut record) {
            Ok(false) => break,
            Ok(true) => Some(record),
            Err(Fault::Bad(_)) => None,
            Err(fault) => return Err(fault),
        });
        if last.len() > FOOTER_ROWS
            && let Some(record) = last.pop_front().flatten()
        {
            sums.add(&record);
        }
    }
    for (index, record) in last.iter().enumerate() {
        let Some(record) = record else { continue };
        if names_total(record)
            && let Some(field) = sums.found_in(record)
        {
            fail!(
                "{}: it looks like a row of totals, with the sum of the rows above in {field}; \
                 give the reader skip_last = {} to leave the footer out, or 0 if it is a record",
                record.label(),
                last.len() - index
            );
        }
        sums.add(record);
    }
    Ok(())
}

/// The sums of the columns so far.
#[derive(Default)]
struct Sums {
    /// Each column that has had a number other than 0, summed with each decimal separator.
    columns: BTreeMap<String, [Option<i128>; 2]>,
    /// The most values that a row has had.
    fullest_row: usize,
}

impl Sums {
    fn add(&mut self, record: &Record) {
        self.fullest_row = self.fullest_row.max(filled_fields(record));
        for (name, value) in record.fields() {
            for (index, number) in readings(value).into_iter().enumerate() {
                if let Some(number) = number.filter(|it| *it != 0) {
                    let sum = &mut self.columns.entry(name.to_owned()).or_default()[index];
                    *sum = Some(number.saturating_add(sum.unwrap_or(0)));
                }
            }
        }
    }

    /// Names a field of the record that holds its column's sum.
    fn found_in(&self, record: &Record) -> Option<String> {
        let is_sum = |(name, value): &(&str, Value<'_>)| match self.columns.get(*name) {
            Some(sums) => readings(*value).iter().zip(sums).any(|(number, sum)| {
                // A spreadsheet sums in floating point, and prints the result rounded to cents.
                let half_cent = 5 * 10_u128.pow(SUM_SCALE as u32 - 3);
                number.zip(*sum).is_some_and(|(number, sum)| number.abs_diff(sum) <= half_cent)
            }),
            None => self.fullest_row == 0 && readings(*value).contains(&Some(0)),
        };
        let numbers = record.fields().filter(|(_, value)| readings(*value) != [None; 2]);
        let (sums, others): (Vec<_>, Vec<_>) = numbers.partition(is_sum);
        // In a whole record, one number may be a sum by chance, as the id 3 is below 1 and 2.
        let is_record = !others.is_empty() && filled_fields(record) >= self.fullest_row;
        sums.first().filter(|_| !is_record).map(|(name, value)| field_and_value(name, value.text))
    }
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
