//! Turns the text of a copybook into its entries, each a list of words.

use std::io::Read;

use rowcall_record::{Fault, Result, fail, line_label};

use crate::files::{CodePage, Encoding, LocatedFile};

/// The most bytes in a copybook.
const COPYBOOK_BYTES: usize = 1 << 20;

/// The width of a punched card, and of a line in a mainframe's source library.
const CARD: usize = 80;

/// What is wrong with a copybook, and on which of its lines.
#[derive(Debug)]
pub(super) struct CopybookError {
    pub line: usize,
    pub cause: String,
}

impl CopybookError {
    pub fn in_file(self, file: &str) -> Fault {
        Fault::fatal(self.cause).at(line_label(file, self.line as u64))
    }
}

/// Returns a [`CopybookError`] with a line and a formatted message.
macro_rules! reject {
    ($line:expr, $($cause:tt)*) => {
        return Err($crate::formats::cobol::source::CopybookError {
            line: $line,
            cause: format!($($cause)*),
        })
    };
}

pub(super) use reject;

/// Which columns of a line hold its code.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Margins {
    /// Columns 8 to 72, with an indicator in column 7 and sequence numbers on both sides.
    Both,
    /// The same, but lines run on past column 72.
    Left,
    Neither,
}

pub(super) struct Word {
    /// In upper case. Of a literal, only a quote is kept.
    pub text: String,
    pub line: usize,
}

/// Reads a copybook as an editor saved it, or as it was copied from a mainframe without conversion.
pub(super) fn read(file: &LocatedFile) -> Result<String> {
    let (mut bytes, limit) = (Vec::new(), COPYBOOK_BYTES);
    if let Err(error) =
        file.open(0).and_then(|it| it.take(limit as u64 + 1).read_to_end(&mut bytes))
    {
        fail!("the copybook {} cannot be read: {error}", file.name);
    } else if bytes.len() > limit {
        fail!("the copybook {} is over the limit of {} MiB", file.name, limit >> 20);
    }
    const EBCDIC_BLANK: u8 = 0x40;
    Ok(match Encoding::for_bom(&bytes) {
        Some((encoding, length)) => encoding.decode_lossy(&bytes[length..]).into_owned(),
        None if bytes.contains(&EBCDIC_BLANK) && !bytes.contains(&b' ') => {
            let decode = |bytes| Encoding::Ebcdic(CodePage::CP037).decode_lossy(bytes);
            match decode(&bytes) {
                text if text.contains('\n') => text.into_owned(),
                _ => bytes.chunks(CARD).map(decode).collect::<Vec<_>>().join("\n"),
            }
        }
        // Every byte of a comment in Latin-1 must still take one column.
        None => String::from_utf8(bytes)
            .unwrap_or_else(|it| it.into_bytes().into_iter().map(char::from).collect()),
    })
}

fn expand_tabs(line: &str) -> Vec<char> {
    let mut columns = Vec::new();
    for character in line.trim_end_matches(|it: char| it.is_whitespace() || it == '\x1a').chars() {
        match character {
            '\t' => columns.resize((columns.len() + 1).next_multiple_of(8), ' '),
            other => columns.push(other),
        }
    }
    columns
}

/// A line's code, and whether it continues the line before. A comment has none.
fn code_of(line: &str, number: usize, margins: Margins) -> Result<(String, bool), CopybookError> {
    let columns = expand_tabs(line);
    let is_comment = |text: &str| text.trim_start().starts_with(['*', '/']);
    if margins == Margins::Neither || is_comment(line) {
        return Ok((
            if is_comment(line) { String::new() } else { String::from_iter(columns) },
            false,
        ));
    }
    let end = if margins == Margins::Both { columns.len().min(72) } else { columns.len() };
    let code = String::from_iter(columns.get(7..end).unwrap_or_default());
    match columns.get(6).copied().unwrap_or(' ') {
        '*' | '/' | 'D' | 'd' => Ok((String::new(), false)),
        _ if is_comment(&code) => Ok((String::new(), false)),
        _ if margins == Margins::Both && columns.len() > CARD && !code.contains("*>") => {
            reject!(number, "the line runs past column {CARD}")
        }
        '-' => Ok((code, true)),
        blank if blank.is_whitespace() => Ok((code, false)),
        other => reject!(number, "column 7 has '{other}', which is no indicator"),
    }
}

/// Collects words, and ends an entry at each period.
#[derive(Default)]
struct Scanner {
    words: Vec<Word>,
    /// The quote of a literal that has yet to end.
    quote: Option<char>,
}

impl Scanner {
    fn add_line(&mut self, code: &str, line: usize, continues: bool) -> Result<(), CopybookError> {
        let mut code = code.trim();
        let is_listing_control = ["EJECT", "SKIP1", "SKIP2", "SKIP3"]
            .iter()
            .any(|it| code.trim_end_matches('.').eq_ignore_ascii_case(it));
        if code.is_empty() || is_listing_control {
            return Ok(());
        }
        if let Some(quote) = self.quote {
            match code.strip_prefix(quote).filter(|_| continues) {
                Some(rest) => code = rest,
                None => reject!(line, "a literal above this line has no closing quote"),
            }
        }
        let mut is_in_word = continues;
        for (at, character) in code.char_indices() {
            if let Some(quote) = self.quote {
                self.quote = (character != quote).then_some(quote);
            } else if character.is_whitespace() {
                is_in_word = false;
            } else if code[at..].starts_with("*>") {
                break;
            } else {
                self.quote = matches!(character, '"' | '\'').then_some(character);
                match self.words.last_mut().filter(|_| is_in_word) {
                    Some(word) => word.text.extend(character.to_uppercase()),
                    None => {
                        self.words.push(Word { text: character.to_uppercase().collect(), line })
                    }
                }
                is_in_word = true;
            }
        }
        Ok(())
    }
}

/// Gives each entry to `each`, without its period.
pub(super) fn for_each_entry(
    text: &str,
    margins: Margins,
    mut each: impl FnMut(&[Word]) -> Result<(), CopybookError>,
) -> Result<(), CopybookError> {
    let (mut scanner, text) = (Scanner::default(), text.replace("\r\n", "\n"));
    // An error in an earlier entry comes first, since it may be the cause of this one.
    let scanned = text.split(['\r', '\n']).zip(1..).try_for_each(|(line, number)| {
        let (code, continues) = code_of(line, number, margins)?;
        scanner.add_line(&code, number, continues)
    });
    let mut entry = Vec::new();
    for mut word in scanner.words {
        let is_last = word.text.ends_with('.');
        if word.text.ends_with(['.', ',', ';']) {
            word.text.pop();
        }
        entry.extend((!word.text.is_empty()).then_some(word));
        if is_last && !entry.is_empty() {
            each(&std::mem::take(&mut entry))?;
        }
    }
    scanned?;
    match entry.last() {
        Some(word) => {
            each(&entry)?;
            reject!(word.line, "the last entry has no period; is the copybook whole?")
        }
        None => Ok(()),
    }
}
