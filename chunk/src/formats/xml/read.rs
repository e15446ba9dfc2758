//! Makes records of a document's elements.

use std::sync::Arc;

use rowcall_common::text::quoted;
use rowcall_record::names::hint;
use rowcall_record::{Origin, Record, Result, Shape, fail};

use super::tree::Tree;
use super::walk::Walker;
use crate::files::{Encoding, Input, LocatedFile, RowDecoder, Rows, SeekableFile};
use crate::formats::limits;
use crate::formats::markup::{Markup, declared_encoding, evident_encoding};
use crate::formats::text;

/// The first steps of the record's path, which tell the type of a document that has no records.
const IDENTIFYING_STEPS: usize = 2;

#[derive(Clone)]
pub(super) struct XmlDecoder {
    pub tree: Arc<Tree>,
    /// It overrides a document's declaration.
    pub encoding: Option<Encoding>,
    pub allow_empty: bool,
}

/// Opens a document. `encoding` overrides its declaration.
pub(super) fn markup(file: &LocatedFile, encoding: Option<Encoding>) -> Result<Markup> {
    let mut input = Input::open(file, Encoding::UTF_8, 0)?;
    input.encoding = match evident_encoding(input.unread()).or(encoding) {
        Some(encoding) => encoding,
        None => {
            let declared = text::encoding(declared_encoding(input.unread()).as_deref());
            let declared = declared.map_err(|fault| fault.at(&file.name))?;
            // It could not have been read in UTF-16. Programs that print a string say that.
            if declared.is_utf16() { Encoding::UTF_8 } else { declared }
        }
    };
    input.check_encoding()?;
    let encoding = input.encoding;
    let blocks = move |block: &mut Vec<u8>| {
        input.next_before_tail(0).map(|bytes| block.extend_from_slice(bytes))
    };
    Ok(Markup::new(&file.name, Box::new(blocks), encoding))
}

impl XmlDecoder {
    fn walker(&self, file: &LocatedFile, tree: Arc<Tree>) -> Result<Walker> {
        Ok(Walker::new(tree, markup(file, self.encoding)?))
    }
}

impl RowDecoder for XmlDecoder {
    type Rows = XmlRows;

    fn open(&mut self, file: SeekableFile, origin: Origin) -> Result<XmlRows> {
        let names = self.tree.fields.iter().map(|it| it.name.clone()).collect();
        Ok(XmlRows {
            walker: self.walker(file.file(), self.tree.clone())?,
            ahead: self.tree.record.iter().map(|_| None).collect(),
            decoder: self.clone(),
            file: file.file().clone(),
            shape: Shape::new(names, origin),
        })
    }
}

pub(super) struct XmlRows {
    decoder: XmlDecoder,
    file: LocatedFile,
    shape: Arc<Shape>,
    walker: Walker,
    /// An ancestor's field may come after any number of its records. So, for each depth at which
    /// that happens, a second pass over the file runs ahead to the ancestor's end.
    ahead: Vec<Option<Walker>>,
}

impl XmlRows {
    fn look_ahead(&mut self, depth: usize) -> Result<()> {
        let ahead = match &mut self.ahead[depth] {
            Some(ahead) => ahead,
            none => {
                let tree = self.decoder.tree.of_ancestor(depth);
                none.insert(self.decoder.walker(&self.file, tree.into())?)
            }
        };
        while ahead.walk.entered[depth] < self.walker.walk.entered[depth] && ahead.next_record()? {}
        Ok(())
    }

    /// Fails if a path has matched nothing in the whole file, since it may be misspelt.
    fn check_matches(&self) -> Result<()> {
        let (tree, walk, file) = (&self.decoder.tree, &self.walker.walk, &self.file.name);
        let record = tree.record.len();
        if walk.entered[record] == 0 {
            return self.check_empty();
        }
        let is_missing = |it: &usize| !walk.has_matched[*it] && !tree.fields[*it].is_optional;
        let Some(index) = (0..tree.fields.len()).find(is_missing) else { return Ok(()) };
        let field = &tree.fields[index];
        let (cause, _) = self.explain(tree.ends[index], field.path.attribute.as_deref())?;
        fail!(
            "{file}: the path of field {} matches nothing, since {cause}. If a file may lack it, \
             give the reader optional = [{:?}]",
            quoted(&field.name),
            field.name
        )
    }

    fn check_empty(&self) -> Result<()> {
        let (record, file) = (self.decoder.tree.record.len(), &self.file.name);
        let is_right_type = self.walker.walk.entered[IDENTIFYING_STEPS.min(record - 1).max(1)] > 0;
        if is_right_type && self.decoder.allow_empty {
            return Ok(());
        }
        match self.explain(record, None)? {
            (_, false) if is_right_type => Ok(()),
            (cause, _) if is_right_type => fail!(
                "{file} has no record, since {cause}. If a file may have none, give the reader \
                 allow_empty = true"
            ),
            (cause, _) => fail!("{file} has no record, since {cause}"),
        }
    }

    /// Reads the file again, to say where the path to a node ends in it, and whether anything else
    /// is there.
    fn explain(&self, mut node: usize, attribute: Option<&str>) -> Result<(String, bool)> {
        let (tree, entered) = (&self.decoder.tree, &self.walker.walk.entered);
        let mut missing = attribute.map(|name| format!("@{name}"));
        while node > 0 && entered[node] == 0 {
            missing = tree.step_to(node).map(ToString::to_string);
            node = tree.nodes[node].parent;
        }
        let mut walker = self.decoder.walker(&self.file, tree.clone())?;
        walker.walk.names = Some(vec![Vec::new(); tree.nodes.len()]);
        while walker.next_record()? {}
        let (missing, names) = (missing.unwrap_or_default(), walker.walk.names.unwrap_or_default());
        let names = &names[node];
        let cause = match tree.step_to(node) {
            None => format!("its root element is {}, not {missing}", names.concat()),
            Some(step) if names.is_empty() => format!("no {step} has {missing}"),
            Some(step) => format!("no {step} has {missing}{}", hint(&missing, names)),
        };
        Ok((cause, names.iter().any(|it| !it.starts_with('@'))))
    }
}

impl Rows for XmlRows {
    fn read(&mut self, record: &mut Record) -> Result<bool> {
        if !self.walker.next_record()? {
            return self.check_matches().map(|()| false);
        }
        record.reshape(&self.shape);
        record.line = self.walker.line;
        for field in 0..self.shape.names.len() {
            let depth = self.decoder.tree.fields[field].path.depth;
            if depth == self.ahead.len() || self.walker.walk.is_settled(field) {
                record.row.push(self.walker.walk.value(field));
                continue;
            }
            self.look_ahead(depth)?;
            let own = self.decoder.tree.nodes[depth].own_fields.partition_point(|it| *it < field);
            self.ahead[depth].iter().for_each(|ahead| record.row.push(ahead.walk.value(own)));
        }
        if record.row.bytes() > limits::RECORD_BYTES {
            let limit = limits::RECORD_BYTES >> 20;
            fail!("{}: the record is over the limit of {limit} MiB", record.label());
        }
        Ok(true)
    }

    fn fields(&self) -> Vec<String> {
        self.shape.names.clone()
    }
}
