//! Refuses a file that its copybook, encoding or record format does not describe, before any record
//! is read. Bad records would not do, since they may be skipped, and some of the others look good
//! only by chance.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use rowcall_common::lock;
use rowcall_record::{Fault, Kind, Record, Result, fail};

use super::framing::{Framing, RecordFormat, begins_with_block, is_end_mark};
use super::read::CobolDecoder;
use super::values::Characters;
use crate::files::{CodePage, Decoder, Encoding, Input, LocatedFile};

/// How much of a file's start is tried.
const SAMPLE_RECORDS: usize = 200;
const SAMPLE_BYTES: u64 = 4 << 20;

/// How much is searched for the distance at which it repeats, and the distances that are tried.
const PERIOD_BYTES: usize = 128 << 10;
const PERIODS: std::ops::RangeInclusive<usize> = 8..=32_760;

/// The files that have passed. A decoder's clones share it, since each begins every file anew.
#[derive(Clone, Default)]
pub(super) struct Checked(Arc<Mutex<HashSet<String>>>);

impl Checked {
    pub fn has(&self, file: &LocatedFile) -> bool {
        lock(&self.0).contains(&file.name)
    }

    pub fn add(&self, file: &LocatedFile) {
        lock(&self.0).insert(file.name.clone());
    }
}

#[derive(Default)]
struct Sample {
    /// Each record's line, and why it is bad if it is.
    records: Vec<(u64, Option<Fault>)>,
    texts: usize,
    /// The texts that are not ASCII.
    foreign_texts: usize,
}

impl Sample {
    fn take(mut decoder: CobolDecoder, file: &LocatedFile) -> Result<Self> {
        let (mut input, mut sample) = (decoder.open(file)?.0, Self::default());
        while sample.records.len() < SAMPLE_RECORDS && input.offset < SAMPLE_BYTES {
            let mut record = Record::new();
            match decoder.read(&mut input, &mut record) {
                Ok(false) => {
                    let footer = decoder.frames.framing.skip_last as usize;
                    sample.records.truncate(sample.records.len().saturating_sub(footer));
                    break;
                }
                Err(fault) if !fault.is_bad() => return Err(fault),
                read => sample.records.push((record.line, read.err())),
            }
            for value in record.row.iter().filter(|it| it.kind == Kind::Text) {
                sample.texts += 1;
                sample.foreign_texts += usize::from(!value.text.is_ascii());
            }
        }
        Ok(sample)
    }

    fn faults(&self) -> impl Iterator<Item = (u64, &Fault)> {
        self.records.iter().filter_map(|(line, fault)| Some((*line, fault.as_ref()?)))
    }

    fn is_flawless(&self) -> bool {
        !self.records.is_empty() && self.faults().next().is_none()
    }

    /// With a wrong length, at least every other record is shifted.
    fn check(&self, file: &str, copybook: &str) -> Result<()> {
        let (records, bad) = (self.records.len(), self.faults().count());
        match self.faults().next() {
            Some((line, cause)) if bad == records || bad > 1 && 3 * bad > records => fail!(
                "{file} does not fit {copybook}: {bad} of its first {records} records are bad, \
                 such as record {line}: {cause}"
            ),
            _ => Ok(()),
        }
    }
}

/// The number of bytes between the input's place and the file's trailer, without an end mark.
fn bytes_left(mut input: Input, framing: Framing) -> Result<u64> {
    const MARK: usize = 3;
    let (start, tail) = (input.offset, framing.trailer_bytes + MARK);
    if input.can_seek() {
        input.seek(input.file.version_read()?.length.saturating_sub(tail as u64).max(start))?;
    }
    while !input.next_before_tail(tail)?.is_empty() {}
    let last = &input.unread()[..input.unread().len().saturating_sub(framing.trailer_bytes)];
    let total = input.offset - start + last.len() as u64;
    let rest = (total % framing.length as u64) as usize;
    let has_mark = last.len().checked_sub(rest).is_some_and(|at| is_end_mark(&last[at..]));
    Ok(if has_mark { total - rest as u64 } else { total })
}

/// The places in a file's first bytes where a field seems to begin: behind blanks, or where letters
/// and digits meet. In a file of fixed records, most of them recur one record later.
struct FieldStarts {
    is_start: Vec<bool>,
    starts: Vec<usize>,
}

impl FieldStarts {
    fn new(bytes: &[u8], encoding: Encoding) -> Self {
        let classes: [u8; 256] = std::array::from_fn(|byte| {
            match encoding.decode_lossy(&[byte as u8]).chars().next().unwrap_or_default() {
                ' ' | '\0' => b' ',
                '0'..='9' => b'9',
                letter if letter.is_alphabetic() => b'A',
                _ => b'?',
            }
        });
        let text: Vec<_> =
            bytes.iter().take(PERIOD_BYTES).map(|it| classes[usize::from(*it)]).collect();
        let begins = |it: &[u8]| {
            matches!(it, [b' ', b' ', b'9' | b'A' | b'?'] | [_, b'9', b'A'] | [_, b'A', b'9'])
        };
        let is_start: Vec<_> = text.windows(3).map(begins).collect();
        Self { starts: (0..is_start.len()).filter(|at| is_start[*at]).collect(), is_start }
    }

    /// The share of them that recur at this distance, if there are enough to tell.
    fn recurrence(&self, distance: usize) -> Option<f64> {
        let later = self.starts.iter().filter_map(|at| self.is_start.get(at + distance));
        let (count, found) = later.fold((0, 0), |sum, it| (sum.0 + 1, sum.1 + usize::from(*it)));
        (count >= 12 && 4 * distance <= self.is_start.len() + 2)
            .then(|| found as f64 / count as f64)
    }

    /// The length of the records of a file of `total` bytes, with its recurrence.
    fn period(&self, total: u64) -> Option<(usize, f64)> {
        let lengths = PERIODS.filter(|it| total.is_multiple_of(*it as u64));
        let scores: Vec<_> = lengths.filter_map(|it| Some((it, self.recurrence(it)?))).collect();
        let best = scores.iter().map(|it| it.1).fold(0.0, f64::max);
        // The multiples of the right length do as well as it does.
        scores.into_iter().find(|it| it.1 >= 0.5 && it.1 >= 0.8 * best)
    }
}

/// Text can be cut anywhere and stay valid, so a wrong length must be found without the fields' help.
fn check_length(decoder: &CobolDecoder, file: &LocatedFile) -> Result<()> {
    let (CobolDecoder { schema, characters, frames, .. }, name) = (decoder, &file.name);
    let (input, Framing { length, is_length_given, .. }) =
        (decoder.clone().open(file)?.0, frames.framing);
    let starts = FieldStarts::new(input.unread(), characters.encoding);
    let total = bytes_left(input, frames.framing)?;
    let source = if is_length_given { "record_bytes" } else { &schema.file };
    let period = starts.period(total);
    if !total.is_multiple_of(length as u64) {
        let mend = match period {
            Some((period, _)) => format!("its records seem to have {period} bytes"),
            None => "is it whole, and does it need header_bytes or trailer_bytes?".to_owned(),
        };
        fail!(
            "{name} has {total} bytes of records, which is no multiple of the {length} that {source} \
             gives each; {mend}"
        );
    }
    let Some((period, recurrence)) = period.filter(|it| it.0 != length && !is_length_given) else {
        return Ok(());
    };
    let own = starts.recurrence(length).unwrap_or(0.0);
    let is_wrong = if length.is_multiple_of(period) {
        // Unless a record repeats itself, it would be several records.
        let mut fields = schema.layouts.iter().flat_map(|it| &it.fields);
        !schema.has_tables && !fields.any(|it| it.offset == period)
    } else if period.is_multiple_of(length) {
        // Types of record may take turns.
        schema.types.is_none() && own < recurrence / 4.0
    } else {
        own < recurrence / 2.0
    };
    if is_wrong {
        fail!(
            "{name} seems to have records of {period} bytes, and {source} gives each {length}; \
             mend the copybook or, if it is right, give the reader record_bytes = {length}"
        );
    }
    Ok(())
}

fn check_as_defined(decoder: &CobolDecoder, file: &LocatedFile) -> Result<Sample> {
    if decoder.frames.framing.format == RecordFormat::Fixed {
        check_length(decoder, file)?;
    }
    let sample = Sample::take(decoder.clone(), file)?;
    sample.check(&file.name, &decoder.schema.file).map(|()| sample)
}

/// The decoder with EBCDIC in place of any other encoding, and ASCII in place of EBCDIC.
fn with_other_encoding(decoder: &CobolDecoder) -> (CobolDecoder, &'static str) {
    let (encoding, label) = match decoder.characters.encoding.is_ebcdic() {
        true => (Encoding::UTF_8, "\"ascii\" or \"utf-8\""),
        false => (Encoding::Ebcdic(CodePage::CP037), "\"cp037\" or another EBCDIC code page"),
    };
    let mut other = decoder.clone();
    other.characters = Arc::new(Characters::new(encoding, false));
    (other, label)
}

/// The keys with which the file would fit its copybook.
fn mend(decoder: &CobolDecoder, file: &LocatedFile) -> Option<String> {
    let (other, label) = with_other_encoding(decoder);
    for (mut trial, encoding) in
        [(decoder.clone(), None), (other, Some(format!("encoding = {label}")))]
    {
        for (format, name) in RecordFormat::ALL {
            trial.frames.framing.format = format;
            trial.frames.framing.short_lines = format == RecordFormat::Lines;
            if format == RecordFormat::Lines && decoder.schema.has_binary_numbers {
                continue;
            }
            let is_other = format != decoder.frames.framing.format;
            let format = is_other.then(|| format!("record_format = \"{name}\""));
            let keys: Vec<_> = encoding.clone().into_iter().chain(format).collect();
            if !keys.is_empty() && check_as_defined(&trial, file).is_ok_and(|it| it.is_flawless()) {
                return Some(format!("it fits with {}", keys.join(", and ")));
            }
        }
    }
    let has_blocks = begins_with_block(Input::open(file, Encoding::UTF_8, 0).ok()?.unread());
    has_blocks.then(|| "it has block descriptor words (BDW), which are not supported; have it sent with RDWs alone".into())
}

pub(super) fn check_file(decoder: &CobolDecoder, file: &LocatedFile) -> Result<()> {
    let sample = check_as_defined(decoder, file).map_err(|fault| match mend(decoder, file) {
        Some(mend) => {
            Fault::fatal(format!("{}: {mend}. As the reader is defined, {fault}", file.name))
        }
        None => fault,
    })?;
    // A code page such as Latin-1 has a character for each of EBCDIC's, and the other way round.
    if 2 * sample.foreign_texts > sample.texts {
        let (other, label) = with_other_encoding(decoder);
        let is_plain = |it: Sample| it.is_flawless() && 2 * it.foreign_texts < it.texts;
        if Sample::take(other, file).is_ok_and(is_plain) {
            let encoding = decoder.characters.encoding.name();
            fail!("{} is not in {encoding}; it fits with encoding = {label}", file.name);
        }
    }
    Ok(())
}
