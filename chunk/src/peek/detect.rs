//! Chooses a reader for a file by its bytes, and never by its name.

use std::io::Read;
use std::path::Path;

use rowcall_record::fail;

use super::keys::ReaderKeys;
use super::xml;
use crate::Result;
use crate::files::{Encoding, Input, LocatedFile};

/// The lines that decide between CSV and fixed widths.
const SAMPLE_LINES: usize = 200;

/// A comma comes last, since it may also stand in numbers.
const DELIMITERS: [char; 4] = ['\t', '|', ';', ','];

/// The lines with accents or other scripts from which an encoding is guessed.
const ENCODING_LINES: usize = 1000;

pub(super) struct Detector<'a> {
    pub file: &'a LocatedFile,
    pub root: &'a Path,
    pub keys: &'a mut ReaderKeys,
    pub notes: &'a mut Vec<String>,
}

impl Detector<'_> {
    /// Proposes the kind, and whatever its reader needs in order to start.
    pub fn detect(&mut self) -> Result<()> {
        let mut magic = Vec::new();
        let read = self.file.open(0).and_then(|it| it.take(4).read_to_end(&mut magic));
        read.map_err(|error| format!("{} cannot be read: {error}", self.file.name))?;
        match &*magic {
            [] => fail!("{} is empty", self.file.name),
            b"PAR1" | b"PARE" => drop(self.keys.propose("kind", "parquet")),
            // The workbook reader explains the other archives, and Excel's old format.
            b"PK\x03\x04" | b"\xd0\xcf\x11\xe0" => drop(self.keys.propose("kind", "xlsx")),
            _ => {}
        }
        if self.keys.is_of(&["parquet", "xlsx"]) {
            return Ok(());
        }
        let head = self.open()?.unread().to_vec();
        let copybook = ["cpy", "CPY", "cbl", "cob"].map(|it| self.file.path.with_extension(it));
        if let Some(copybook) = copybook.iter().find(|it| it.is_file() && **it != self.file.path)
            && (!self.keys.has("kind") || self.keys.is_of(&["cobol"]))
        {
            self.keys.propose_path("copybook", copybook, self.root)?;
        }
        if self.keys.has("copybook") || self.keys.is_of(&["cobol"]) {
            self.cobol(&head);
            return Ok(());
        }
        let wide = wide_encoding(&head);
        let encoding = wide.and_then(Encoding::for_label).unwrap_or(self.open()?.encoding);
        let text = encoding.decode_lossy(&head);
        let controls = text.chars().filter(|it| it.is_control() && !it.is_whitespace()).count();
        if !self.keys.has("kind") && (is_ebcdic(&head) || controls > head.len() / 20 + 1) {
            fail!(
                "{} is neither text nor a workbook or Parquet; if it comes from a mainframe, name \
                 its copybook with --set copybook=FILE",
                self.file.name
            );
        }
        match text.trim_start().chars().next() {
            Some('<') => drop(self.keys.propose("kind", "xml")),
            Some('{') => drop(self.keys.propose("kind", "jsonl")),
            Some('[') if !self.keys.has("kind") && text.contains('{') => fail!(
                "{} seems to be one JSON array; turn it into one object a line, as jq -c '.[]' does",
                self.file.name
            ),
            _ => {}
        }
        if self.keys.is_of(&["xml"]) {
            return xml::propose(self.file, self.keys, self.notes);
        }
        wide.map(|label| self.keys.propose("encoding", label));
        self.guess_encoding()?;
        if !self.keys.has("kind") || self.keys.is_of(&["fixed"]) {
            self.fixed_widths()?;
        }
        self.keys.propose("kind", "csv");
        Ok(())
    }

    /// The file after any byte order mark, in the encoding that is proposed so far.
    fn open(&self) -> Result<Input> {
        let encoding = self.keys.text("encoding").and_then(Encoding::for_label);
        let mut input = Input::open(self.file, encoding.unwrap_or(Encoding::UTF_8), 0)?;
        input.skip_bom();
        Ok(input)
    }

    fn guess_encoding(&mut self) -> Result<()> {
        let mut input = self.open()?;
        if self.keys.has("encoding") || input.offset > 0 {
            return Ok(());
        }
        let mut detector = chardetng::EncodingDetector::new(chardetng::Iso2022JpDetection::Deny);
        let (mut fed, mut is_utf8, mut has_utf8) = (0, true, false);
        while (is_utf8 || fed < ENCODING_LINES)
            && let line @ [_, ..] = input.next_bytes()?
        {
            if !line.is_ascii() {
                is_utf8 &= str::from_utf8(line).is_ok();
                has_utf8 |= is_utf8;
                if !is_utf8 {
                    detector.feed(line, false);
                    fed += 1;
                }
            }
        }
        // A file that begins as UTF-8 is damaged, and its reader tells where.
        if !is_utf8 && !has_utf8 {
            detector.feed(&[], true);
            let label = detector.guess(None, chardetng::Utf8Detection::Deny).name().to_lowercase();
            self.notes.push(format!(
                "The file is not in UTF-8, and {label} is a guess. If its text looks wrong, give \
                 --set encoding=NAME."
            ));
            self.keys.propose("encoding", label);
        }
        Ok(())
    }

    /// Calls `each` with the lines that are not blank, until it returns `false`. A line that cannot
    /// be read ends this early, since the reader will report it.
    fn lines(&self, mut each: impl FnMut(&str) -> bool) -> Result<()> {
        let (mut input, mut line) = (self.open()?, String::new());
        while input.next_line(&mut line) == Ok(true)
            && (line.trim().is_empty() || each(line.trim_end_matches(['\r', '\n'])))
        {
            line.clear();
        }
        Ok(())
    }

    /// The first delimiter that all lines of the sample have equally often, and their number of fields.
    fn delimiter(&self) -> Result<Option<(char, usize)>> {
        let mut counts = Vec::new();
        self.lines(|line| {
            let unquoted: String = line.split('"').step_by(2).collect();
            counts.push(DELIMITERS.map(|it| unquoted.matches(it).count()));
            counts.len() < SAMPLE_LINES
        })?;
        let is_even = |at: &usize| counts.iter().all(|it| it[*at] > 0 && it[*at] == counts[0][*at]);
        let found = (0..DELIMITERS.len()).find(is_even).zip(counts.first());
        Ok(found.map(|(at, counts)| (DELIMITERS[at], counts[at] + 1)))
    }

    /// Numbers the fields of a CSV file whose first line is a record. Returns whether it could.
    pub fn name_columns(&mut self) -> Result<bool> {
        let Some((delimiter, count)) = self.delimiter()? else { return Ok(false) };
        self.notes.push(
            "The first line looks like a record, so the fields are numbered. Name them with \
             --set 'fields=[\"a\", \"b\"]' --set header=false, or give --set header=true."
                .into(),
        );
        self.keys.propose("delimiter", delimiter.to_string());
        self.keys.propose("header", false);
        Ok(self.keys.propose("fields", (1..=count).map(field_name).collect::<Vec<_>>()))
    }

    /// If all lines are equally long and have no delimiter, divides them where all have a blank.
    fn fixed_widths(&mut self) -> Result<()> {
        if self.keys.has("fields") || self.keys.has("records") || self.keys.has("delimiter") {
            return Ok(());
        }
        let encoding = self.open()?.encoding;
        for unit in ["characters", "bytes"] {
            let (mut gaps, mut count, mut is_even, mut is_padded) = (vec![], 0, true, false);
            self.lines(|line| {
                let blanks: Vec<_> = match unit {
                    "bytes" => encoding.encode_lossy(line).iter().map(|it| *it == b' ').collect(),
                    _ => line.chars().map(|it| it == ' ').collect(),
                };
                if count == 0 {
                    gaps.clone_from(&blanks);
                }
                gaps.iter_mut().zip(&blanks).for_each(|(all, blank)| *all &= blank);
                (count, is_even) = (count + 1, blanks.len() == gaps.len());
                is_padded |= line.contains("  ");
                is_even
            })?;
            let is_delimited = match self.delimiter()? {
                Some((',', _)) => !is_padded || !gaps.contains(&true),
                found => found.is_some(),
            };
            let is_fixed = count > 1 && !is_delimited && (is_padded || gaps.len() > 40);
            if is_even && count > 0 && (is_fixed || self.keys.is_of(&["fixed"])) {
                self.keys.propose("kind", "fixed");
                self.keys.propose("widths_in", unit);
                self.keys.propose("fields", fields_between(&gaps));
                self.notes.push(format!(
                    "All lines have {} {unit}. The fields are a guess from where all lines have a \
                     blank: take their widths from the file's description, and say skip_lines = 1 \
                     if it has a header.",
                    gaps.len()
                ));
                break;
            }
        }
        Ok(())
    }

    fn cobol(&mut self, head: &[u8]) {
        self.keys.propose("kind", "cobol");
        let is_ebcdic = is_ebcdic(head);
        if self.keys.propose("encoding", if is_ebcdic { "cp037" } else { "ascii" }) && is_ebcdic {
            self.notes.push(
                "The file is in EBCDIC, and its code page is a guess. If accents or brackets look \
                 wrong, give --set encoding=cp500, cp273, cp1047 or cp1140."
                    .into(),
            );
        }
        let is_text = |it: &u8| !it.is_ascii_control() || it.is_ascii_whitespace();
        if has_descriptor_words(head) {
            self.keys.propose("record_format", "rdw");
        } else if !is_ebcdic && head.contains(&b'\n') && head.iter().all(is_text) {
            self.keys.propose("record_format", "lines");
        }
    }
}

fn field_name(number: usize) -> String {
    format!("field_{number}")
}

/// Each field ends with the blanks that all lines have behind it.
fn fields_between(gaps: &[bool]) -> Vec<toml::Table> {
    let indent = gaps.iter().take_while(|it| **it).count();
    let parts = gaps[indent..].chunk_by(|is_gap, next| !is_gap || *next);
    let field = |(at, part): (usize, &[bool])| {
        let (name, width) =
            (field_name(at + 1), (part.len() + if at == 0 { indent } else { 0 }) as i64);
        toml::toml! { name = name width = width }
    };
    parts.enumerate().map(field).collect()
}

/// UTF-16 without a byte order mark has a NUL in every other byte of its ASCII.
fn wide_encoding(head: &[u8]) -> Option<&'static str> {
    match head {
        [b' '..=b'~', 0, b' '..=b'~', 0, b' '..=b'~', 0, ..] => Some("utf-16le"),
        [0, b' '..=b'~', 0, b' '..=b'~', 0, b' '..=b'~', ..] => Some("utf-16be"),
        _ => None,
    }
}

/// Whether it has more blanks and digits of EBCDIC than of ASCII, and hardly a line break.
fn is_ebcdic(head: &[u8]) -> bool {
    let count = |is: fn(&u8) -> bool| head.iter().filter(|it| is(it)).count();
    let ebcdic = count(|it| matches!(it, 0x40 | 0xf0..=0xf9));
    let ascii = count(|it| matches!(it, b' ' | b'0'..=b'9' | b',' | b';' | b'\n'));
    ebcdic > ascii * 2 && ebcdic * 10 > head.len()
}

/// Whether each record begins with its length in two bytes, and two zeros.
fn has_descriptor_words(mut head: &[u8]) -> bool {
    let mut count = 0;
    while let [high, low, rest @ ..] = head {
        let length = usize::from(u16::from_be_bytes([*high, *low]));
        if length <= 4 || rest.iter().take(2).any(|it| *it != 0) {
            return false;
        }
        let Some(next) = head.get(length..) else { break };
        (head, count) = (next, count + 1);
    }
    count > 0
}
