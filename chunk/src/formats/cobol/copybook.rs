//! Parses a copybook into a tree of data items.

use rowcall_common::text::quoted;

use super::source::{CopybookError, Margins, Word, for_each_entry, reject};

type Result<T> = std::result::Result<T, CopybookError>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Usage {
    Display,
    Packed,
    Binary,
    /// `COMP-5`, which has the machine's byte order and uses all its bits.
    Native,
    /// `COMP-1` or `COMP-2`, with its size.
    Float(usize),
}

/// Where a zoned number has its sign.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Sign {
    pub is_leading: bool,
    pub is_separate: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Occurs {
    pub most: usize,
    /// For `DEPENDING ON`: the name of the count, and then those of the groups that qualify it.
    pub count: Vec<String>,
}

#[derive(Debug, Default)]
pub(super) struct Item {
    pub line: usize,
    level: u8,
    /// As [`field_name`] spells it. A `FILLER` has none.
    pub name: Option<String>,
    pub picture: Option<String>,
    pub usage: Option<Usage>,
    pub sign: Option<Sign>,
    pub is_synchronized: bool,
    pub is_blank_when_zero: bool,
    pub occurs: Option<Occurs>,
    pub redefines: Option<String>,
    pub children: Vec<Item>,
}

/// Spells a COBOL name as SQL would. The colons of a tag for `COPY REPLACING` are dropped.
pub(super) fn field_name(name: &str) -> String {
    name.to_lowercase().replace('-', "_").replace(':', "")
}

/// Spells a field's name as its copybook does, for a message.
pub(super) fn cobol_name(name: &str) -> String {
    name.to_uppercase().replace('_', "-")
}

fn usage_named(word: &str) -> Option<Usage> {
    Some(match &*word.replace("COMPUTATIONAL", "COMP") {
        "DISPLAY" => Usage::Display,
        "COMP-3" | "PACKED-DECIMAL" => Usage::Packed,
        "COMP" | "COMP-0" | "COMP-4" | "BINARY" => Usage::Binary,
        "COMP-5" => Usage::Native,
        "COMP-1" => Usage::Float(4),
        "COMP-2" => Usage::Float(8),
        _ => return None,
    })
}

const CLAUSES: &str = "PIC PICTURE USAGE SIGN LEADING TRAILING OCCURS REDEFINES VALUE VALUES SYNC \
                       SYNCHRONIZED SYNCHRONISED JUST JUSTIFIED BLANK IS GLOBAL EXTERNAL VOLATILE \
                       ASCENDING DESCENDING INDEXED DEPENDING";

/// Words that change an item's size or meaning in a way that is not implemented.
const UNSUPPORTED: &str = "COMP-6 COMP-N COMP-X DISPLAY-1 NATIONAL UTF-8 INDEX POINTER POINTER-32 \
                           PROCEDURE-POINTER FUNCTION-POINTER PROGRAM-POINTER OBJECT GROUP-USAGE \
                           BINARY-CHAR BINARY-SHORT BINARY-LONG BINARY-DOUBLE FLOAT-SHORT \
                           FLOAT-LONG DYNAMIC UNBOUNDED TYPEDEF BYTE-LENGTH COPY REPLACE EXEC";

fn is_among(words: &str, word: &str) -> bool {
    words.split(' ').any(|it| it == word)
}

fn is_unsupported(word: &str) -> bool {
    is_among(UNSUPPORTED, &word.replace("COMPUTATIONAL", "COMP"))
}

fn is_name(word: &str) -> bool {
    word.chars().all(|it| it.is_alphanumeric() || "-_:#@$".contains(it))
        && word.contains(char::is_alphabetic)
        && !is_among(CLAUSES, word)
        && usage_named(word).is_none()
        && !is_unsupported(word)
}

/// The words of an entry that have yet to be parsed.
struct Words<'a> {
    rest: &'a [Word],
    /// That of the last word taken.
    line: usize,
}

impl<'a> Words<'a> {
    fn next_if(&mut self, fits: impl Fn(&str) -> bool) -> Option<&'a str> {
        let (word, rest) = self.rest.split_first().filter(|(word, _)| fits(&word.text))?;
        (self.rest, self.line) = (rest, word.line);
        Some(&word.text)
    }

    /// Takes the next word if it is one of these.
    fn skip(&mut self, words: &str) -> bool {
        self.next_if(|word| is_among(words, word)).is_some()
    }

    fn unexpected<T>(&self, wanted: &str) -> Result<T> {
        match self.rest.first() {
            None => reject!(self.line, "the entry ends where {wanted} should follow"),
            Some(Word { text, line }) if text == "COPY" => {
                reject!(*line, "COPY is not supported; put the text of that copybook in its place")
            }
            Some(Word { text, line }) if is_unsupported(text) => reject!(
                *line,
                "{text} is not supported; to pass over the item, make it a FILLER with PIC X of its size"
            ),
            Some(Word { text, line }) if *line > self.line && level_of(text).is_some() => {
                reject!(self.line, "the entry has no period at its end")
            }
            Some(Word { text, line }) => reject!(*line, "expected {wanted}, not {}", quoted(text)),
        }
    }

    fn expect(&mut self, wanted: &str, fits: impl Fn(&str) -> bool) -> Result<&'a str> {
        self.next_if(fits).map_or_else(|| self.unexpected(wanted), Ok)
    }

    fn name(&mut self) -> Result<String> {
        self.expect("a name", is_name).map(field_name)
    }

    fn count(&mut self) -> Result<usize> {
        let word = self.expect("a number", |it| it.parse::<u32>().is_ok())?;
        Ok(word.parse().unwrap_or_default())
    }

    fn occurs(&mut self) -> Result<Occurs> {
        let (mut most, mut count) = (self.count()?, Vec::new());
        let is_range = self.skip("TO");
        if is_range {
            most = self.count()?;
        }
        self.skip("TIMES");
        loop {
            if self.skip("DEPENDING") {
                self.skip("ON");
                count = vec![self.name()?];
                while self.skip("OF IN") {
                    count.push(self.name()?);
                }
            } else if self.skip("ASCENDING DESCENDING INDEXED") {
                while self.skip("IS") || self.next_if(is_name).is_some() {}
            } else if most == 0 {
                reject!(self.line, "OCCURS needs a number above 0");
            } else if is_range && count.is_empty() {
                return self.unexpected("DEPENDING ON");
            } else {
                return Ok(Occurs { most, count });
            }
        }
    }

    fn sign(&mut self) -> Result<Sign> {
        let place = self.expect("LEADING or TRAILING", |it| is_among("LEADING TRAILING", it))?;
        let is_separate = self.skip("SEPARATE");
        self.skip("CHARACTER");
        Ok(Sign { is_leading: place == "LEADING", is_separate })
    }

    fn clause(&mut self, item: &mut Item) -> Result<()> {
        let is_repeated = if self.skip("PIC PICTURE") {
            self.skip("IS");
            item.picture.replace(self.expect("a picture", |_| true)?.to_owned()).is_some()
        } else if self.skip("REDEFINES") {
            item.redefines.replace(self.name()?).is_some()
        } else if self.skip("OCCURS") {
            item.occurs.replace(self.occurs()?).is_some()
        } else if let Some(word) = self.next_if(|it| usage_named(it).is_some()) {
            std::mem::replace(&mut item.usage, usage_named(word)).is_some()
        } else if self.rest.first().is_some_and(|it| is_among("LEADING TRAILING", &it.text)) {
            item.sign.replace(self.sign()?).is_some()
        } else {
            if self.skip("SYNC SYNCHRONIZED SYNCHRONISED") {
                item.is_synchronized = true;
                self.skip("LEFT RIGHT");
            } else if self.skip("BLANK") {
                self.skip("WHEN");
                self.expect("ZERO", |it| is_among("ZERO ZEROS ZEROES", it))?;
                item.is_blank_when_zero = true;
            } else if self.skip("VALUE VALUES") {
                while self.skip("IS ARE ALL") {}
                self.expect("a value", |_| true)?;
                while self.skip("&") {
                    self.expect("a value", |_| true)?;
                }
            } else if self.skip("JUST JUSTIFIED") {
                self.skip("RIGHT");
            } else if !self.skip("USAGE SIGN IS GLOBAL EXTERNAL VOLATILE") {
                return self.unexpected("a clause such as PIC, or a period");
            }
            false
        };
        if is_repeated {
            reject!(self.line, "the entry has this clause twice; does a period lack above it?");
        }
        Ok(())
    }
}

fn level_of(word: &str) -> Option<u8> {
    let level = word.parse().ok().filter(|_| word.len() <= 2)?;
    matches!(level, 1..=49 | 66 | 77 | 78 | 88).then_some(level)
}

/// Returns `None` for an entry that takes no room in a record.
fn parse_entry(entry: &[Word]) -> Result<Option<Item>> {
    let mut words = Words { rest: entry, line: entry.first().map_or(0, |it| it.line) };
    let level = level_of(words.expect("a level number", |it| level_of(it).is_some())?);
    let mut item = Item { line: words.line, level: level.unwrap_or_default(), ..Item::default() };
    if item.level > 49 {
        // Without its period, it would swallow the next item.
        let begins_item = |pair: &&[Word]| {
            level_of(&pair[0].text).is_some()
                && is_name(&pair[1].text)
                && !is_among("THRU THROUGH TIMES TO WHEN FALSE ZERO ZEROS ZEROES", &pair[1].text)
        };
        if words.rest.windows(2).any(|pair| begins_item(&pair)) {
            reject!(item.line, "the entry has no period at its end");
        }
        return Ok(None);
    }
    item.name = words.next_if(is_name).filter(|it| *it != "FILLER").map(field_name);
    while !words.rest.is_empty() {
        words.clause(&mut item)?;
    }
    Ok(Some(item))
}

/// Moves each item of this level or deeper into the one before it. `open` begins with the root.
fn close_groups(open: &mut Vec<Item>, level: u8) {
    while let Some(item) = open.pop_if(|it| it.level >= level) {
        if let Some(parent) = open.last_mut() {
            parent.children.push(item);
        }
    }
}

fn parse_within(text: &str, margins: Margins) -> Result<Vec<Item>> {
    let mut open = vec![Item::default()];
    for_each_entry(text, margins, |entry| {
        let Some(item) = parse_entry(entry)? else { return Ok(()) };
        close_groups(&mut open, item.level);
        // Many copybooks leave their level 01 to the program that copies them.
        if open.len() == 1 && item.level > 1 {
            open.push(Item { line: item.line, level: 1, ..Item::default() });
        }
        open.push(item);
        Ok(())
    })?;
    close_groups(&mut open, 1);
    match open.pop().map(|root| root.children) {
        Some(records) if !records.is_empty() => Ok(records),
        _ => reject!(1, "the copybook describes no record"),
    }
}

/// Returns the items of level 01. If the text fits no margins, the error is that of the margins
/// with which most of it made sense.
pub(super) fn parse(text: &str) -> Result<Vec<Item>> {
    let mut parsed = parse_within(text, Margins::Both);
    for margins in [Margins::Left, Margins::Neither] {
        let Err(best) = &parsed else { break };
        let blames_margins = best.cause.contains("column");
        match parse_within(text, margins) {
            Err(other) if other.line < best.line || other.line == best.line && !blames_margins => {}
            better => parsed = better,
        }
    }
    parsed
}
