//! Reads the records of a COBOL file.

use std::sync::Arc;

use rowcall_record::{FileForm, Origin, Record, Result, Shape, fail, refuse};

use super::fit::{Checked, check_file};
use super::framing::{Frames, Framing, RecordFormat};
use super::schema::Schema;
use super::values::{Characters, push_hex};
use crate::files::{Decoder, Input, LocatedFile, RecordTypes, is_blank};

#[derive(Clone)]
pub(super) struct CobolDecoder {
    pub schema: Arc<Schema>,
    pub characters: Arc<Characters>,
    pub frames: Frames,
    /// See [`Decoder::layout`].
    checksum: u32,
    checked: Checked,
    shape: Arc<Shape>,
    /// The layout of the last record.
    layout: Option<usize>,
    bytes: Vec<u8>,
    text: String,
}

impl CobolDecoder {
    pub fn new(schema: Schema, characters: Characters, framing: Framing, checksum: u32) -> Self {
        Self {
            schema: Arc::new(schema),
            characters: Arc::new(characters),
            frames: Frames::new(framing, &[]),
            checksum,
            checked: Checked::default(),
            shape: Arc::default(),
            layout: None,
            bytes: Vec::new(),
            text: String::new(),
        }
    }

    fn has_lines(&self) -> bool {
        self.frames.framing.format == RecordFormat::Lines
    }

    /// Opens a file at its first record, and also returns the bytes before that.
    pub fn open(&mut self, file: &LocatedFile) -> Result<(Input, Vec<u8>)> {
        let (mut input, framing) =
            (Input::open(file, self.characters.encoding, 0)?, self.frames.framing);
        if self.has_lines() {
            input.skip_bom();
        }
        let around = framing.header_bytes + framing.trailer_bytes;
        if around > 0 && input.ends_within(around - 1)? {
            fail!("{} is shorter than its header_bytes and trailer_bytes; is it whole?", file.name);
        }
        let mut head = input.next_block(framing.header_bytes)?.to_vec();
        input.line = 0;
        let cut = if input.ends_within(1 << 17)? { framing.trailer_bytes } else { 0 };
        self.frames = Frames::new(framing, &input.unread()[..input.unread().len() - cut]);
        while input.line < framing.skip_lines
            && let Some(stored) = self.frames.next(&mut input)?
        {
            if head.len() + stored.len() < rowcall_common::limits::SKIPPED_RECORD_BYTES / 2 {
                head.extend(stored);
            }
        }
        Ok((input, head))
    }

    /// Bytes in place of the records of `skip_last` and of the `trailer_bytes`.
    fn foot(&self) -> Vec<u8> {
        let Characters { encoding, blank, .. } = *self.characters;
        let (text, framing) = (encoding.encode_lossy(FileForm::FOOTER_ROW), self.frames.framing);
        let row = self.frames.framed(text.into(), blank, &encoding.encode_lossy("\n"));
        [row.repeat(FileForm::footer_rows(framing.skip_last)), vec![blank; framing.trailer_bytes]]
            .concat()
    }

    /// Appends bytes as a skipped record keeps them.
    #[inline]
    fn push_raw(&mut self, stored: &[u8], raw: &mut String) {
        match self.has_lines() {
            true => raw.push_str(&self.characters.encoding.decode_lossy(stored)),
            false => push_hex(stored, &mut self.bytes, raw),
        }
    }

    #[inline]
    fn decode(&mut self, stored: &[u8], record: &mut Record) -> Result<()> {
        let Self { schema, characters, frames, .. } = self;
        let Framing { format, length, short_lines, .. } = frames.framing;
        let mut content = frames.content(stored, characters.encoding.line_breaks());
        // A last line without its line break may have been cut off.
        if short_lines && content.len() < length.min(stored.len()) {
            self.bytes.clear();
            self.bytes.extend(content);
            self.bytes.resize(length, characters.blank);
            content = &self.bytes;
        }
        let index = schema.type_of(content, characters, &mut self.text)?;
        self.layout = Some(index);
        let decoded = schema.layouts[index].decode(content, length, characters, &mut record.row);
        match content.get(schema.longest..) {
            Some(rest) if decoded.is_ok() && !characters.is_unset(rest) => refuse!(
                "it has data behind the copybook's {} bytes; to drop that, end the copybook with a FILLER",
                schema.longest
            ),
            _ if format == RecordFormat::Lines && !short_lines && content.len() < length => {
                let mend = "if only blanks are missing, give the reader short_lines = true";
                decoded.map_err(|fault| fault.map_message(|cause| format!("{cause}; {mend}")))
            }
            _ => decoded,
        }
    }
}

impl Decoder for CobolDecoder {
    fn begin(&mut self, head: &mut Input, mut origin: Origin) -> Result<(u64, u64)> {
        if !self.checked.has(&head.file) {
            check_file(self, &head.file)?;
            self.checked.add(&head.file);
        }
        let (input, head) = self.open(&head.file)?;
        self.push_raw(&head, &mut origin.form.head);
        origin.form.foot.clear();
        self.push_raw(&self.foot(), &mut origin.form.foot);
        origin.form.encoding = match self.has_lines() {
            true => self.characters.encoding.name().into(),
            false => FileForm::HEX.into(),
        };
        let (names, types) = self.schema.declared_fields().into_iter().unzip();
        self.shape = Arc::new(Shape { names, types, origin: origin.into(), ..Shape::default() });
        Ok((input.offset, input.line))
    }

    fn read(&mut self, input: &mut Input, record: &mut Record) -> Result<bool> {
        record.reshape(&self.shape);
        self.layout = None;
        loop {
            record.line = input.line + 1;
            let Some(stored) = self.frames.next(input)? else { return Ok(false) };
            record.raw.clear();
            self.push_raw(stored, &mut record.raw);
            if !self.has_lines() || !is_blank(&record.raw) {
                return match self.decode(stored, record) {
                    Err(fault) if !fault.is_bad() => {
                        Err(fault.at(rowcall_record::line_label(&input.file.name, record.line)))
                    }
                    decoded => decoded.map(|()| true),
                };
            }
        }
    }

    fn fields(&self) -> Vec<String> {
        self.schema.layouts[0].names()
    }

    fn block_bytes(&self) -> Option<usize> {
        match self.frames.framing.format {
            RecordFormat::Fixed => Some(self.frames.framing.length),
            RecordFormat::Rdw => Some(1),
            RecordFormat::Lines => None,
        }
    }

    fn layout(&self) -> Option<u32> {
        Some(self.checksum)
    }

    fn record_types(&self) -> Option<&Arc<RecordTypes>> {
        self.schema.types.as_ref()
    }

    fn record_type(&self) -> Option<usize> {
        self.layout.filter(|_| self.schema.types.is_some())
    }
}
