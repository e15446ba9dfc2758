//! Goes through a document from record to record, and collects the fields on the way.

use std::sync::Arc;

use rowcall_common::text::quoted;
use rowcall_record::{Result, Value, fail};

use super::tree::{Field, Tree};
use crate::formats::limits;
use crate::formats::markup::{Markup, Tag, Token, too_long};

/// How many names of children are kept for a message.
const LISTED_NAMES: usize = 40;

/// What a field has matched in the latest element at which its path starts.
#[derive(Default)]
struct Slot {
    text: String,
    is_matched: bool,
}

/// What the document has shown so far.
pub(super) struct Walk {
    pub tree: Arc<Tree>,
    slots: Vec<Slot>,
    /// The nodes of all open elements. One element may have several, as `a` and `a[1]`.
    open: Vec<usize>,
    /// Where each open element's nodes begin in `open`.
    levels: Vec<usize>,
    /// For each node: how many elements it has matched, and how many children of the current parent
    /// have been candidates for its place.
    pub entered: Vec<u64>,
    candidates: Vec<u64>,
    /// Whether each field has matched anywhere.
    pub has_matched: Vec<bool>,
    /// The fields whose elements are open, and the text since the last tag if there are any.
    collecting: Vec<usize>,
    text: String,
    /// If they are wanted for a message: the children and the attributes of each node's elements.
    pub names: Option<Vec<Vec<String>>>,
}

pub(super) struct Walker {
    markup: Markup,
    buffer: Vec<u8>,
    pub walk: Walk,
    /// Where the last record's start tag ended.
    pub line: u64,
}

impl Walker {
    pub fn new(tree: Arc<Tree>, markup: Markup) -> Self {
        let (nodes, fields) = (tree.nodes.len(), tree.fields.len());
        let walk = Walk {
            tree,
            slots: std::iter::repeat_with(Slot::default).take(fields).collect(),
            open: vec![0],
            levels: vec![0],
            entered: vec![0; nodes],
            candidates: vec![0; nodes],
            has_matched: vec![false; fields],
            collecting: Vec::new(),
            text: String::new(),
            names: None,
        };
        Self { markup, buffer: Vec::new(), walk, line: 0 }
    }

    /// Goes to the end of the next record, or returns `false` at the end of the document.
    pub fn next_record(&mut self) -> Result<bool> {
        let Self { markup, buffer, walk, line } = self;
        let tree = walk.tree.clone();
        let record = tree.record.len();
        loop {
            match markup.next(buffer)? {
                Token::Start(tag) => {
                    let records = walk.entered[record];
                    let is_wanted = walk.start(&tree, &tag).map_err(|it| markup.locate(it))?;
                    if !is_wanted {
                        markup.skip_element(buffer)?;
                    } else if walk.entered[record] > records {
                        *line = markup.line();
                    }
                }
                Token::End => {
                    if walk.end(&tree).map_err(|fault| markup.locate(fault))? {
                        return Ok(true);
                    }
                }
                Token::Text(text) if !walk.collecting.is_empty() => {
                    text.append_to(&mut walk.text).map_err(|fault| markup.locate(fault))?;
                }
                Token::Text(_) | Token::Other => {}
                Token::Done => return Ok(false),
            }
        }
    }
}

impl Walk {
    /// An element or an attribute that is empty or missing is NULL.
    #[inline]
    pub fn value(&self, field: usize) -> Value<'_> {
        let text = &self.slots[field].text;
        if text.is_empty() { Value::NULL } else { text.into() }
    }

    /// Whether the rest of an open ancestor cannot change its field.
    pub fn is_settled(&self, field: usize) -> bool {
        let Field { path, join, .. } = &self.tree.fields[field];
        path.steps.is_empty() && path.attribute.is_some()
            || self.slots[field].is_matched && join.is_none()
    }

    /// Returns `false` if nothing in the element matters. Its end is then not expected.
    #[inline]
    fn start(&mut self, tree: &Tree, tag: &Tag<'_>) -> Result<bool> {
        let (name, level) = (tag.name(), self.open.len());
        if !self.collecting.is_empty() {
            self.note_inner_element(tree, name)?;
        }
        for parent in self.levels.last().copied().unwrap_or(0)..level {
            let parent = self.open[parent];
            self.note_name(parent, || name.to_owned());
            for (step, node) in tree.nodes[parent].children.iter().filter(|it| it.0.name == name) {
                if let Some((attribute, value)) = &step.attribute
                    && tag.attribute(attribute)?.as_ref() != Some(value)
                {
                    continue;
                }
                self.candidates[*node] += 1;
                if step.place.is_none_or(|place| place == self.candidates[*node]) {
                    self.open.push(*node);
                    self.enter(tree, *node, tag)?;
                }
            }
        }
        let is_wanted = self.open.len() > level || !self.collecting.is_empty();
        if is_wanted {
            self.levels.push(level);
        }
        Ok(is_wanted)
    }

    fn enter(&mut self, tree: &Tree, index: usize, tag: &Tag<'_>) -> Result<()> {
        let node = &tree.nodes[index];
        self.entered[index] += 1;
        node.children.iter().for_each(|(_, child)| self.candidates[*child] = 0);
        for field in &node.own_fields {
            self.slots[*field].text.clear();
            self.slots[*field].is_matched = false;
        }
        for field in &node.texts {
            self.note_match(tree, *field)?;
            self.collecting.push(*field);
        }
        if node.attributes.is_empty() {
            return Ok(());
        }
        tag.attributes(|name, value| {
            self.note_name(index, || format!("@{name}"));
            node.attributes.iter().filter(|it| it.0 == name).try_for_each(|(_, field)| {
                self.note_match(tree, *field)?;
                append(tree, *field, &mut self.slots[*field], value)
            })
        })
    }

    /// Returns whether the element was a record.
    #[inline]
    fn end(&mut self, tree: &Tree) -> Result<bool> {
        self.flush_text(tree)?;
        let (level, mut is_record) = (self.levels.pop().unwrap_or(0), false);
        for node in self.open.drain(level..) {
            self.collecting.truncate(self.collecting.len() - tree.nodes[node].texts.len());
            is_record |= node == tree.record.len();
        }
        Ok(is_record)
    }

    #[inline]
    fn flush_text(&mut self, tree: &Tree) -> Result<()> {
        for field in &self.collecting {
            append(tree, *field, &mut self.slots[*field], &self.text)?;
        }
        self.text.clear();
        Ok(())
    }

    fn note_inner_element(&mut self, tree: &Tree, inner: &str) -> Result<()> {
        let mut fields = self.collecting.iter().map(|it| &tree.fields[*it]);
        if let Some(Field { name, written_path: path, .. }) = fields.find(|it| it.join.is_none()) {
            fail!(
                "the element of field {} has no text of its own, but elements such as {inner}; \
                 name one, as in \"{path}/{inner}\", or take all their text with \
                 {{ path = {path:?}, join = \" \" }}",
                quoted(name)
            );
        }
        self.flush_text(tree)
    }

    #[inline]
    fn note_match(&mut self, tree: &Tree, field: usize) -> Result<()> {
        self.has_matched[field] = true;
        let Field { name, written_path: written, path, join, .. } = &tree.fields[field];
        if std::mem::replace(&mut self.slots[field].is_matched, true) && join.is_none() {
            fail!(
                "field {} has a second value in one {}; put [1] behind the repeated element in its \
                 path to take the first, take all with {{ path = {written:?}, join = \" \" }}, or \
                 make that element the record",
                quoted(name),
                tree.record[path.depth - 1].name
            );
        }
        Ok(())
    }

    #[inline]
    fn note_name(&mut self, node: usize, name: impl FnOnce() -> String) {
        if let Some(names) = self.names.as_mut().map(|all| &mut all[node])
            && names.len() < LISTED_NAMES
            && let name = name()
            && !names.contains(&name)
        {
            names.push(name);
        }
    }
}

#[inline]
fn append(tree: &Tree, field: usize, slot: &mut Slot, text: &str) -> Result<()> {
    let text = if tree.trim { text.trim() } else { text };
    if !text.is_empty() && !slot.text.is_empty() {
        slot.text.push_str(tree.fields[field].join.as_deref().unwrap_or_default());
    }
    slot.text.push_str(text);
    if slot.text.len() > limits::RECORD_BYTES { Err(too_long()) } else { Ok(()) }
}
