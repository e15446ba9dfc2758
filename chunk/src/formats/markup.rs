//! Splits a stream of XML into tags and text, for the formats that are made of it. It adds to
//! `quick-xml` the checks that the document is whole, the limits, and the lines' numbers.

use std::borrow::Cow;
use std::io::{self, BufRead, Read};

use encoding_rs::{DecoderResult, UTF_8, UTF_16BE, UTF_16LE};
use quick_xml::errors::{Error, IllFormedError};
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesRef, BytesStart, Event};
use quick_xml::{Reader, XmlVersion};
use rowcall_common::text::quoted;
use rowcall_record::{Fault, Result, fail, line_label};

use crate::files::{Encoding, is_blank};
use crate::formats::limits;

/// Appends a document's next bytes, or none at its end.
pub(super) type Blocks = Box<dyn FnMut(&mut Vec<u8>) -> Result<()> + Send>;

/// The encoding that a byte order mark or the bytes of the first `<` show.
pub(super) fn evident_encoding(head: &[u8]) -> Option<Encoding> {
    match head {
        [b'<', 0, ..] => Some(Encoding::Standard(UTF_16LE)),
        [0, b'<', ..] => Some(Encoding::Standard(UTF_16BE)),
        _ => Encoding::for_bom(head).map(|it| it.0),
    }
}

/// The label in `<?xml version="1.0" encoding="…"?>`.
pub(super) fn declared_encoding(head: &[u8]) -> Option<String> {
    let mut buffer = Vec::new();
    match Reader::from_reader(head.trim_ascii_start()).read_event_into(&mut buffer) {
        Ok(Event::Decl(declaration)) => Some(declaration.encoding()?.ok()?.into_owned()),
        _ => None,
    }
}

/// A document's bytes as UTF-8.
struct Source {
    blocks: Blocks,
    encoding: Encoding,
    /// For an encoding whose characters may lie across two blocks. UTF-8 is only passed on.
    decoder: Option<encoding_rs::Decoder>,
    buffer: Vec<u8>,
    taken: usize,
    /// The line breaks in earlier blocks, and in the first `counted` bytes of this one.
    breaks: u64,
    counted: usize,
    /// The bytes taken since the current tag or text began.
    piece: usize,
    has_ended: bool,
    /// Why the reading has stopped, which `quick-xml` cannot pass on.
    stop: Option<Stop>,
}

enum Stop {
    Unreadable(Fault),
    Undecodable,
    TooLong,
}

impl Source {
    fn line(&mut self) -> u64 {
        let uncounted = &self.buffer[self.counted..self.taken];
        self.breaks += memchr::memchr_iter(b'\n', uncounted).count() as u64;
        self.counted = self.taken;
        self.breaks + 1
    }

    /// What was decoded before a fault is still handed out, so that the fault has the right line.
    #[cold]
    fn refill(&mut self) -> io::Result<()> {
        self.line();
        self.buffer.clear();
        (self.taken, self.counted) = (0, 0);
        if self.piece > limits::RECORD_BYTES {
            self.stop = Some(Stop::TooLong);
        }
        while self.buffer.is_empty() && !self.has_ended && self.stop.is_none() {
            self.stop = (self.blocks)(&mut self.buffer).err().map(Stop::Unreadable);
            self.has_ended = self.buffer.is_empty();
            if let Some(decoder) = &mut self.decoder {
                let most = decoder.max_utf8_buffer_length(self.buffer.len());
                let mut text = String::with_capacity(most.unwrap_or(0));
                let (bytes, is_last) = (&self.buffer, self.has_ended);
                let (end, _) =
                    decoder.decode_to_string_without_replacement(bytes, &mut text, is_last);
                if end != DecoderResult::InputEmpty {
                    self.stop.get_or_insert(Stop::Undecodable);
                }
                self.buffer = text.into_bytes();
            } else if self.encoding != Encoding::UTF_8 {
                self.buffer = self.encoding.decode_lossy(&self.buffer).into_owned().into_bytes();
            }
        }
        match self.stop {
            Some(_) if self.buffer.is_empty() => Err(io::ErrorKind::Other.into()),
            _ => Ok(()),
        }
    }
}

impl Read for Source {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(bytes)?;
        self.consume(count);
        Ok(count)
    }
}

impl BufRead for Source {
    #[inline]
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.taken == self.buffer.len() {
            self.refill()?;
        }
        Ok(&self.buffer[self.taken..])
    }

    #[inline]
    fn consume(&mut self, count: usize) {
        self.taken += count;
        self.piece += count;
    }
}

pub(super) enum Token<'a> {
    Start(Tag<'a>),
    /// It also follows a tag such as `<a/>`.
    End,
    /// One piece of an element's text.
    Text(Text<'a>),
    /// A comment, a processing instruction or a blank around the document.
    Other,
    /// The end of a whole document.
    Done,
}

pub(super) struct Text<'a>(Cow<'a, str>, bool);

impl Text<'_> {
    /// Appends the text, in which each line break that is written as such becomes LF.
    #[inline]
    pub fn append_to(&self, out: &mut String) -> Result<()> {
        let Self(text, is_literal) = self;
        if *is_literal && text.contains('\r') {
            out.push_str(&text.replace("\r\n", "\n").replace('\r', "\n"));
        } else {
            out.push_str(text);
        }
        if out.len() > limits::RECORD_BYTES { Err(too_long()) } else { Ok(()) }
    }
}

pub(super) fn too_long() -> Fault {
    Fault::fatal(format!("a tag or a text is over the limit of {} MiB", limits::RECORD_BYTES >> 20))
}

/// A name without its namespace prefix.
#[inline]
pub(super) fn local_name(name: &str) -> &str {
    name.bytes().position(|it| it == b':').map_or(name, |colon| &name[colon + 1..])
}

pub(super) struct Tag<'a>(BytesStart<'a>);

impl Tag<'_> {
    #[inline]
    pub fn name(&self) -> &str {
        local_name(self.0.name().into_inner())
    }

    /// Calls `each` with every attribute's name, without its prefix, and its value.
    #[inline]
    pub fn attributes(&self, mut each: impl FnMut(&str, &str) -> Result<()>) -> Result<()> {
        for attribute in self.0.attributes().with_checks(false) {
            let attribute = attribute.map_err(|_| self.malformed())?;
            let name = attribute.key.into_inner();
            if name.starts_with("xmlns") && attribute.key.as_namespace_binding().is_some() {
                continue;
            } else if attribute.value.bytes().any(|it| it == b'&' || it < b' ') {
                let value = attribute.normalized_value(XmlVersion::Implicit1_0);
                each(local_name(name), &value.map_err(|_| self.malformed())?)?;
            } else {
                each(local_name(name), &attribute.value)?;
            }
        }
        Ok(())
    }

    pub fn attribute(&self, wanted: &str) -> Result<Option<String>> {
        let mut found = None;
        self.attributes(|name, value| {
            found = found.take().or_else(|| (name == wanted).then(|| value.to_owned()));
            Ok(())
        })?;
        Ok(found)
    }

    fn malformed(&self) -> Fault {
        Fault::fatal(format!(
            "the attributes of {} are not well-formed XML; each needs quotes, and an & is written &amp;",
            quoted(&self.0)
        ))
    }
}

pub(super) struct Markup {
    reader: Reader<Source>,
    /// The document's name in messages.
    name: String,
    depth: usize,
    has_root: bool,
    /// Whether the last tag was one such as `<a/>`.
    is_ending: bool,
}

impl Markup {
    pub fn new(name: &str, blocks: Blocks, encoding: Encoding) -> Self {
        let decoder = match encoding {
            Encoding::Standard(it) if it != UTF_8 => Some(it.new_decoder_with_bom_removal()),
            _ => None,
        };
        let source = Source {
            blocks,
            encoding,
            decoder,
            buffer: Vec::new(),
            taken: 0,
            breaks: 0,
            counted: 0,
            piece: 0,
            has_ended: false,
            stop: None,
        };
        let (reader, name) = (Reader::from_reader(source), name.to_owned());
        Self { reader, name, depth: 0, has_root: false, is_ending: false }
    }

    /// The line in which the last token ended.
    pub fn line(&mut self) -> u64 {
        self.reader.get_mut().line()
    }

    /// Puts the document and the line before a fault's message.
    pub fn locate(&mut self, fault: Fault) -> Fault {
        let line = self.line();
        fault.at(line_label(&self.name, line))
    }

    /// The number of open elements.
    #[inline]
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// The token lies in `buffer`. A fault names the document.
    #[inline]
    pub fn next<'a>(&mut self, buffer: &'a mut Vec<u8>) -> Result<Token<'a>> {
        if std::mem::take(&mut self.is_ending) {
            self.depth -= 1;
            return Ok(Token::End);
        }
        buffer.clear();
        self.reader.get_mut().piece = 0;
        let token = match self.reader.read_event_into(buffer) {
            Ok(Event::Start(tag)) => self.start(tag),
            Ok(Event::Empty(tag)) => {
                self.is_ending = true;
                self.start(tag)
            }
            Ok(Event::End(_)) => {
                self.depth -= 1;
                return Ok(Token::End);
            }
            Ok(Event::Text(text)) if self.depth > 0 => {
                return Ok(Token::Text(Text(text.into_inner(), true)));
            }
            Ok(event) => self.rare_token(event),
            Err(error) => return Err(self.fault_of(&error)),
        };
        token.map_err(|fault| self.locate(fault))
    }

    /// Goes to the end of the element that has just started.
    #[inline]
    pub fn skip_element(&mut self, buffer: &mut Vec<u8>) -> Result<()> {
        let depth = self.depth;
        while self.depth >= depth.max(1) {
            self.next(buffer)?;
        }
        Ok(())
    }

    /// Appends all text up to the end of the element that has just started.
    #[inline]
    pub fn text(&mut self, buffer: &mut Vec<u8>, out: &mut String) -> Result<()> {
        let depth = self.depth;
        while self.depth >= depth.max(1) {
            if let Token::Text(text) = self.next(buffer)? {
                text.append_to(out).map_err(|fault| self.locate(fault))?;
            }
        }
        Ok(())
    }

    #[inline]
    fn start<'a>(&mut self, tag: BytesStart<'a>) -> Result<Token<'a>> {
        if self.depth == 0 && std::mem::replace(&mut self.has_root, true) {
            fail!("a second document begins here; put each in a file of its own");
        } else if self.depth == limits::XML_DEPTH {
            fail!("its elements are nested deeper than the limit of {}", limits::XML_DEPTH);
        } else if tag.name().into_inner().len() > limits::XML_NAME_BYTES {
            fail!("an element's name is over the limit of {} bytes", limits::XML_NAME_BYTES);
        }
        self.depth += 1;
        Ok(Token::Start(Tag(tag)))
    }

    fn rare_token<'a>(&self, event: Event<'a>) -> Result<Token<'a>> {
        Ok(match event {
            Event::CData(text) if self.depth > 0 => Token::Text(Text(text.into_inner(), true)),
            Event::GeneralRef(name) if self.depth > 0 => Token::Text(Text(resolve(&name)?, false)),
            Event::Text(text) if is_blank(&text) => Token::Other,
            Event::Text(_) | Event::CData(_) | Event::GeneralRef(_) => match self.has_root {
                true => fail!("text follows the end of the document"),
                false => fail!("this is not XML: it has text before its first element"),
            },
            Event::DocType(_) => {
                fail!("it has a DTD, which could change its values; take its <!DOCTYPE …> out")
            }
            Event::Eof if self.depth > 0 => fail!("{CUT_SHORT}"),
            Event::Eof if !self.has_root => fail!("it is empty: it has not even a root element"),
            Event::Eof => Token::Done,
            _ => Token::Other,
        })
    }

    #[cold]
    fn fault_of(&mut self, error: &Error) -> Fault {
        let source = self.reader.get_mut();
        let stop = if let Error::Io(_) = error { source.stop.take() } else { None };
        let fault = match (stop, error) {
            (Some(Stop::Unreadable(fault)), _) => return fault,
            (Some(Stop::TooLong), _) => too_long(),
            _ if source.has_ended => Fault::fatal(CUT_SHORT),
            (Some(Stop::Undecodable), _) | (_, Error::Encoding(_)) => Fault::fatal(format!(
                "it has bytes that are not {}; name the file's encoding in its first line or in \
                 the reader, as in encoding = \"windows-1252\"",
                source.encoding.name()
            )),
            (_, Error::IllFormed(IllFormedError::UnclosedReference)) => {
                Fault::fatal("it has an & that begins no entity; write it as &amp;")
            }
            _ => Fault::fatal(format!("it is not well-formed XML: {error}")),
        };
        self.locate(fault)
    }
}

const CUT_SHORT: &str = "it ends in the middle of the document; has all of it arrived?";

/// The text of a reference such as `&amp;` or `&#228;`.
fn resolve(reference: &BytesRef<'_>) -> Result<Cow<'static, str>> {
    match (resolve_xml_entity(reference), reference.resolve_char_ref()) {
        (Some(text), _) => Ok(text.into()),
        (_, Ok(Some(character))) => Ok(character.to_string().into()),
        _ => fail!(
            "XML has no entity {}; write the character itself, or its number as in &#160;",
            quoted(&format!("&{};", &**reference))
        ),
    }
}
