//! TOML files, and faults that name the file and the line.

use std::fmt;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use rowcall_common::text::did_you_mean;
use serde::de::DeserializeOwned;

const MAX_FILE_BYTES: u64 = 32 << 20;

/// An error in a file. It never quotes the line, which may hold a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct FileError {
    pub file: PathBuf,
    pub line: Option<usize>,
    pub cause: String,
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}: {}", self.file.display(), self.cause),
            None => write!(f, "{}: {}", self.file.display(), self.cause),
        }
    }
}

/// The text of a file that a person wrote.
#[derive(Clone, Debug)]
pub struct Document {
    pub file: PathBuf,
    pub text: String,
}

impl Document {
    /// Reads UTF-8, UTF-16 that has a BOM, or else XML in the encoding that it declares.
    pub fn read(file: &Path) -> Result<Self, FileError> {
        let fault = |cause: String| FileError { file: file.to_owned(), line: None, cause };
        let mut bytes = Vec::new();
        std::fs::File::open(file)
            .and_then(|opened| opened.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| fault(format!("cannot be read: {error}")))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(fault(format!("is over the limit of {} MiB", MAX_FILE_BYTES >> 20)));
        }
        let (text, _, undecodable) = encoding_rs::UTF_8.decode(&bytes);
        let document = Self { file: file.to_owned(), text: text.into_owned() };
        if undecodable {
            if let Some(text) = decode_as_declared(&bytes, &document.text) {
                return Ok(Self { text, ..document });
            }
            let at = document.text.find(char::REPLACEMENT_CHARACTER).map(|at| at..at);
            return Err(document.fault(at, "this is not UTF-8; save the file as UTF-8"));
        }
        Ok(document)
    }

    /// The folder at which the file's relative paths start.
    pub fn folder(&self) -> PathBuf {
        let file = std::path::absolute(&self.file).unwrap_or_else(|_| self.file.clone());
        file.parent().map(Path::to_owned).unwrap_or_default()
    }

    /// Reads the text as TOML.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, FileError> {
        toml::from_str(&self.text).map_err(|error| self.toml_fault(&error))
    }

    pub fn toml_fault(&self, error: &toml::de::Error) -> FileError {
        let mut fault = self.fault(error.span(), reword(error.message()));
        let line = fault.line.and_then(|line| self.text.lines().nth(line - 1)).unwrap_or_default();
        // Text pasted from a web page or a word processor has look-alike blanks and quotes.
        if let Some(stray) = line.chars().find(|it| "\u{a0}\u{3000}“”‘’".contains(*it)) {
            let code = u32::from(stray);
            fault.cause +=
                &format!("; the line holds U+{code:04X}, so retype its blanks and quotes");
        }
        fault
    }

    /// An error on the line that holds these bytes of the text.
    pub fn fault(&self, at: Option<Range<usize>>, cause: impl Into<String>) -> FileError {
        let line =
            at.map(|at| 1 + self.text.bytes().take(at.start).filter(|it| *it == b'\n').count());
        FileError { file: self.file.clone(), line, cause: cause.into() }
    }
}

/// Decodes XML by its declaration, which is read from `lossy`, the same bytes taken as UTF-8. The
/// result declares UTF-8, since it is stored so.
fn decode_as_declared(bytes: &[u8], lossy: &str) -> Option<String> {
    let (declaration, _) = lossy.strip_prefix("<?xml")?.split_once("?>")?;
    let label = declaration.split_once("encoding")?.1.split(['"', '\'']).nth(1)?;
    let encoding = encoding_rs::Encoding::for_label(label.as_bytes())?.output_encoding();
    let text = encoding.decode_without_bom_handling_and_without_replacement(bytes)?;
    Some(text.replacen(label, "UTF-8", 1))
}

/// Puts serde's error messages in a TOML author's words, with a suggestion.
fn reword(message: &str) -> String {
    let noun = match message.split_once(" `") {
        Some(("unknown field", _)) => "key",
        Some(("unknown variant", _)) => "value",
        // serde's message quotes the string, which may be a URL with its password.
        _ if message.starts_with("invalid type: string") => {
            let expected = message.rsplit_once(", expected ").map_or("", |(_, rest)| rest);
            let expected = expected.replace("a sequence", r#"a list such as ["a", "b"]"#);
            return format!("expected {expected}, not a string");
        }
        _ => return message.replace("missing field", "missing key").replace('`', "'"),
    };
    let mut words = message.split('`').skip(1).step_by(2);
    let unknown = words.next().unwrap_or_default();
    let known: Vec<_> = words.collect();
    match did_you_mean(unknown, &known) {
        none if none.is_empty() && !known.is_empty() => {
            format!("unknown {noun} '{unknown}'; known here: {}", known.join(", "))
        }
        suggestion => format!("unknown {noun} '{unknown}'{suggestion}"),
    }
}
