//! The elements and attributes that a document has, for proposing a reader of it.

use rowcall_record::{Result, fail};

use super::read::markup;
use crate::files::{Encoding, LocatedFile};
use crate::formats::limits;
use crate::formats::markup::Token;

/// All elements, or all attributes, that have one path.
#[derive(Default)]
pub(crate) struct OutlineNode {
    /// An attribute's begins with `@`.
    pub name: String,
    pub parent: usize,
    pub children: Vec<usize>,
    pub count: u64,
    /// Whether one parent has several.
    pub repeats: bool,
    pub has_text: bool,
    /// The parent's count when the last of them was seen.
    last_parent: u64,
}

/// Node 0 is the document.
pub(crate) struct Outline {
    pub nodes: Vec<OutlineNode>,
}

impl Outline {
    pub fn of(file: &LocatedFile, encoding: Option<Encoding>) -> Result<Self> {
        let mut markup = markup(file, encoding)?;
        let mut outline = Self { nodes: vec![OutlineNode { count: 1, ..Default::default() }] };
        let (mut open, mut buffer, mut text) = (0, Vec::new(), String::new());
        loop {
            match markup.next(&mut buffer)? {
                Token::Start(tag) => {
                    open = outline.note(open, tag.name()).map_err(|it| markup.locate(it))?;
                    let noted = tag.attributes(|name, _| {
                        let attribute = outline.note(open, &format!("@{name}"))?;
                        outline.nodes[attribute].has_text = true;
                        Ok(())
                    });
                    noted.map_err(|fault| markup.locate(fault))?;
                }
                Token::End => open = outline.nodes[open].parent,
                Token::Text(piece) if !outline.nodes[open].has_text => {
                    text.clear();
                    piece.append_to(&mut text).map_err(|fault| markup.locate(fault))?;
                    outline.nodes[open].has_text = !text.trim().is_empty();
                }
                Token::Text(_) | Token::Other => {}
                Token::Done => return Ok(outline),
            }
        }
    }

    /// Counts a child of the parent's latest element, and returns its node.
    fn note(&mut self, parent: usize, name: &str) -> Result<usize> {
        let nodes = &mut self.nodes;
        let known = nodes[parent].children.iter().copied().find(|it| nodes[*it].name == name);
        let index = known.unwrap_or(nodes.len());
        if index == limits::XML_PATHS {
            fail!("it has over {index} different paths; give --set record=PATH and the fields");
        } else if known.is_none() {
            nodes[parent].children.push(index);
            nodes.push(OutlineNode { name: name.to_owned(), parent, ..Default::default() });
        }
        let parents = nodes[parent].count;
        let node = &mut nodes[index];
        node.count += 1;
        node.repeats |= std::mem::replace(&mut node.last_parent, parents) == parents;
        Ok(index)
    }

    /// The path from a node to itself or to one below it.
    pub fn path(&self, from: usize, mut to: usize) -> String {
        let mut names = Vec::new();
        while to != from && to != 0 {
            names.insert(0, self.nodes[to].name.as_str());
            to = self.nodes[to].parent;
        }
        if names.is_empty() { ".".to_owned() } else { names.join("/") }
    }
}
