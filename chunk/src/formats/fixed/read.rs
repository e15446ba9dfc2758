//! Reads fixed-width records.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowcall_common::text::quoted;
use rowcall_record::{Origin, Record, Result, Row, Shape, Value, fail, refuse};

use super::{Align, FixedField, Framing, WidthUnit};
use crate::config::{Names, PartTable, PlanContext};
use crate::files::{Decoder, Encoding, Input, RecordTypes, is_blank};
use crate::formats::layouts::{FieldConfig, ReadLayout, ReadTypeConfig, read_types};
use crate::formats::text::text_reader_config;
use crate::formats::{FileReaderPlan, decoding};

/// How many lines are sampled to learn the length of a file's lines.
const SAMPLE_LINES: usize = 200;

text_reader_config!(FixedReaderConfig {
    fields: Option<Vec<FixedField>>,
    records: Option<BTreeMap<String, ReadTypeConfig<FixedField>>>,
    emit: Option<Names>,
    widths_in: Option<WidthUnit>,
    record_bytes: Option<usize>,
    short_lines: Option<bool>,
    keep_line_breaks: Option<bool>,
});

pub(crate) fn reader(context: &PlanContext<'_>, table: PartTable) -> Result<FileReaderPlan> {
    let config: FixedReaderConfig = context.parse(table)?;
    if config.keep_line_breaks.is_some() && config.record_bytes.is_none() {
        fail!("keep_line_breaks is for a file with record_bytes");
    }
    let mut options = config.options()?;
    let framing = Framing::new(config.widths_in, config.record_bytes)?;
    let (types, layouts) = match (config.fields, config.records) {
        (None, Some(records)) => {
            let (types, layouts) = read_types(records, config.emit, |it| framing.check(it))?;
            options = options.for_record_types()?;
            (Some(types), layouts)
        }
        (Some(_), None) if config.emit.is_some() => {
            fail!("emit names one of the types under records")
        }
        (Some(fields), None) => {
            framing.check(&fields)?;
            (None, vec![ReadLayout::new(fields, false)?])
        }
        _ => fail!("give the reader either fields, or records with the fields of each type"),
    };
    let decoder = FixedDecoder {
        framing,
        types,
        layouts,
        current: None,
        is_unit_assumed: config.widths_in.is_none() && config.record_bytes.is_none(),
        short_lines: config.short_lines.unwrap_or(false),
        keep_line_breaks: config.keep_line_breaks.unwrap_or(false),
        ascii_length: None,
        shape: Arc::default(),
        bytes: Vec::new(),
    };
    Ok(decoding(context.path(&config.path), decoder, options))
}

#[derive(Clone)]
struct FixedDecoder {
    framing: Framing,
    types: Option<Arc<RecordTypes>>,
    /// One for each type, or the only one.
    layouts: Vec<ReadLayout<FixedField>>,
    /// The type of the current record.
    current: Option<usize>,
    /// Whether widths count characters only because that is the default.
    is_unit_assumed: bool,
    /// Whether the blanks at the ends of lines may have been trimmed.
    short_lines: bool,
    keep_line_breaks: bool,
    /// The length of the file's first lines of ASCII alone, if they all have the same.
    ascii_length: Option<usize>,
    shape: Arc<Shape>,
    /// The current record as the file has it.
    bytes: Vec<u8>,
}

fn without_line_end(raw: &str) -> &str {
    raw.trim_end_matches(['\r', '\n'])
}

impl FixedDecoder {
    fn layout(&self) -> &ReadLayout<FixedField> {
        &self.layouts[self.current.unwrap_or(0)]
    }

    fn next_row(&mut self, input: &mut Input, record: &mut Record) -> Result<bool> {
        record.reshape(&self.shape);
        while is_blank(&record.raw) {
            self.bytes.clear();
            self.bytes.extend(match self.framing.record_bytes {
                Some(count) => input.next_block(count)?,
                None => input.next_bytes()?,
            });
            if self.bytes.is_empty() {
                return Ok(false);
            }
            let Some(text) = input.encoding.decode(&self.bytes) else {
                self.check_block(input, &input.encoding.decode_lossy(&self.bytes))?;
                return Err(input.undecodable());
            };
            record.raw.clear();
            record.raw.push_str(&text);
        }
        record.line = input.line;
        if self.framing.record_bytes.is_some() {
            self.check_block(input, &record.raw)?;
        }
        Ok(true)
    }

    fn split_row(&mut self, input: &Input, record: &mut Record) -> Result<()> {
        self.current = None;
        if let Some(count) = self.framing.record_bytes.filter(|count| self.bytes.len() < *count) {
            let (label, found) = (record.label(), self.bytes.len());
            fail!(
                "{label}: the file ends after {found} of the record's {count} bytes; is it whole, and is record_bytes right?"
            );
        }
        self.current = self.types.as_ref().map(|it| it.by_start(&record.raw)).transpose()?;
        let encoding = input.encoding;
        let split = self.split(self.framing.unit, encoding, &record.raw, &mut record.row);
        if self.is_unit_assumed && !self.bytes.is_ascii() && !encoding.is_utf16() {
            self.check_unit(encoding, record, split.is_ok())?;
        }
        self.layouts[self.current.unwrap_or(0)].typed.apply(record, split)
    }

    fn allow_short(&self, name: &str, spec: &FixedField, field: &str) -> Result<()> {
        let fills_its_end = spec.has_zeros() || spec.align == Some(Align::Right);
        if fills_its_end && !is_blank(field) {
            refuse!("the line ends inside the field {}, after {}", quoted(name), quoted(field));
        } else if !self.short_lines {
            refuse!(
                "the line ends before the field {} does; if only blanks are missing, \
                 give the reader short_lines = true",
                quoted(name)
            );
        }
        Ok(())
    }

    fn split(&self, unit: WidthUnit, encoding: Encoding, raw: &str, row: &mut Row) -> Result<()> {
        let mut rest = without_line_end(raw);
        let mut offset = 0;
        let line_bytes = self.bytes.len().saturating_sub(match self.framing.record_bytes {
            Some(_) => 0,
            None => (raw.len() - rest.len()) * encoding.ascii_width(),
        });
        for spec in &self.layout().fields {
            let length = match unit {
                WidthUnit::Characters => {
                    rest.char_indices().nth(spec.width).map_or(rest.len(), |it| it.0)
                }
                WidthUnit::Bytes => {
                    let start = offset.min(self.bytes.len());
                    offset += spec.width;
                    match encoding.decode(&self.bytes[start..offset.min(self.bytes.len())]) {
                        Some(text) => text.len().min(rest.len()),
                        None => {
                            refuse!("the field that ends at byte {offset} cuts a character in two")
                        }
                    }
                }
            };
            let field;
            (field, rest) = rest.split_at(rest.floor_char_boundary(length));
            if let Some(name) = spec.name() {
                let is_short = rest.is_empty()
                    && match unit {
                        WidthUnit::Characters => field.chars().count() < spec.width,
                        WidthUnit::Bytes => line_bytes < offset,
                    };
                if is_short {
                    self.allow_short(name, spec, field)?;
                }
                row.push(match field.trim() {
                    "" => Value::NULL,
                    text => text.into(),
                });
            }
        }
        if !self.layout().ignore_rest && !is_blank(rest) {
            refuse!(
                "{} stands behind the last field; add a field for it, with no name to drop it",
                quoted(rest.trim())
            );
        }
        Ok(())
    }

    /// Fails if the line, which has been split by characters, may be laid out in another unit.
    fn check_unit(&self, encoding: Encoding, record: &Record, is_split: bool) -> Result<()> {
        let line = without_line_end(&record.raw);
        let characters = line.chars().count();
        let bytes = self.bytes.len() - (record.raw.len() - line.len());
        let fields = &self.layout().fields;
        let start_of = |field: usize| fields[..field].iter().map(|it| it.width).sum::<usize>();
        let last_named = fields.iter().rposition(|it| it.name().is_some());
        let Some(last_named) = last_named else { return Ok(()) };
        let is_whole = |length: usize| {
            [Some(start_of(fields.len())), Some(start_of(last_named + 1)), self.ascii_length]
                .contains(&Some(length))
        };
        if characters == bytes || is_whole(characters) && !is_whole(bytes) {
            return Ok(());
        }
        let mut by_bytes = Row::default();
        if self.split(WidthUnit::Bytes, encoding, &record.raw, &mut by_bytes).is_ok() {
            if !is_split || !by_bytes.iter().eq(record.row.iter()) {
                fail!(
                    "{}: it has {characters} characters in {bytes} bytes, and its fields depend on \
                     which the widths count; give the reader widths_in = \"bytes\" or \"characters\"",
                    record.label()
                );
            }
            return Ok(());
        }
        // East Asian scripts start here. Their characters take two bytes in their own encodings.
        let is_wide = |it: &char| *it >= '\u{1100}';
        if is_split
            && (!self.short_lines || line.ends_with(' '))
            && is_whole(characters + line.chars().filter(is_wide).count())
            && line.chars().take(start_of(last_named)).any(|it| is_wide(&it))
        {
            fail!(
                "{}: it fits the fields only if a wide character counts twice, as if the file had been \
                 converted from another encoding; read the original with widths_in = \"bytes\", or \
                 give the reader widths_in = \"characters\"",
                record.label()
            );
        }
        Ok(())
    }

    /// Fails if a block has a line break before its end, since all later blocks would be shifted.
    fn check_block(&self, input: &Input, text: &str) -> Result<()> {
        let inside = text.trim_end_matches(['\r', '\n', '\x1a']);
        if let Some(count) = self.framing.record_bytes.filter(|_| !self.keep_line_breaks)
            && memchr::memchr2(b'\r', b'\n', inside.as_bytes()).is_some()
        {
            fail!(
                "{}: the file has line ends, one of them inside record {} of {count} bytes; take \
                 record_bytes out and give the reader widths_in = \"bytes\", or, if they are part \
                 of the values, keep_line_breaks = true",
                input.file.name,
                input.line
            );
        }
        Ok(())
    }
}

impl Decoder for FixedDecoder {
    fn begin(&mut self, head: &mut Input, origin: Origin) -> Result<(u64, u64)> {
        self.layouts.iter_mut().for_each(|it| it.typed.begin(&origin.notation));
        self.shape = Shape::new(self.fields(), origin);
        let (start, mut lengths) = ((head.offset, head.line), Vec::new());
        for _ in 0..if self.is_unit_assumed { SAMPLE_LINES } else { 0 } {
            // Any fault is reported when the reader gets there.
            let Ok(line @ [_, ..]) = head.next_bytes() else { break };
            let line = str::from_utf8(line).ok().filter(|it| it.is_ascii() && !is_blank(it));
            lengths.extend(line.map(|it| without_line_end(it).len()));
        }
        // One trimmed line says nothing of the length of the others.
        let is_telling = lengths.len() > usize::from(self.short_lines);
        lengths.dedup();
        self.ascii_length = lengths.first().copied().filter(|_| is_telling && lengths.len() == 1);
        Ok(start)
    }

    fn read(&mut self, input: &mut Input, record: &mut Record) -> Result<bool> {
        self.read_any_row(input, record)?.map_or(Ok(false), |verdict| verdict.map(|()| true))
    }

    fn read_any_row(
        &mut self,
        input: &mut Input,
        record: &mut Record,
    ) -> Result<Option<Result<()>>> {
        Ok(self.next_row(input, record)?.then(|| self.split_row(input, record)))
    }

    fn fields(&self) -> Vec<String> {
        self.layouts[0].typed.names().to_vec()
    }

    fn record_types(&self) -> Option<&Arc<RecordTypes>> {
        self.types.as_ref()
    }

    fn record_type(&self) -> Option<usize> {
        self.current
    }

    fn block_bytes(&self) -> Option<usize> {
        self.framing.record_bytes
    }
}
