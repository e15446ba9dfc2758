//! Gives each item of a copybook its offset and its size.

use rowcall_common::limits;

use super::copybook::{Item, Occurs, Sign, Usage, cobol_name};
use super::picture::{Clauses, Dialect, Format};
use super::source::{CopybookError, reject};

type Result<T> = std::result::Result<T, CopybookError>;

/// An item in its place. Every table before it is taken to be full.
pub(super) struct Placed {
    pub line: usize,
    pub name: Option<String>,
    /// That of its first occurrence.
    pub offset: usize,
    /// That of one occurrence.
    pub size: usize,
    pub occurs: Option<Occurs>,
    /// A group has none.
    pub format: Option<Format>,
    /// The number that its offset is a multiple of, by `SYNC`. A group has that of its widest item.
    pub alignment: usize,
    pub areas: Vec<Area>,
}

/// An item, followed by those that redefine it.
pub(super) type Area = Vec<Placed>;

/// The clauses that a group passes on to its items.
#[derive(Clone, Copy, Default)]
struct Inherited {
    usage: Option<Usage>,
    sign: Option<Sign>,
    is_synchronized: bool,
}

impl Inherited {
    fn with(self, item: &Item) -> Self {
        Self {
            usage: item.usage.or(self.usage),
            sign: item.sign.or(self.sign),
            is_synchronized: item.is_synchronized || self.is_synchronized,
        }
    }
}

impl Placed {
    /// The offset behind its last occurrence.
    pub fn end(&self) -> usize {
        self.offset + self.size * self.occurs.as_ref().map_or(1, |it| it.most)
    }

    /// Whether this item or one below it passes the test.
    pub fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || self.areas.iter().flatten().any(|it| it.any(test))
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name.as_deref() == Some(name)
    }

    pub fn is_field(&self) -> bool {
        self.name.is_some() && self.format.is_some()
    }

    /// Names it in a message.
    pub fn title(&self) -> String {
        self.name.as_deref().map_or_else(|| format!("the FILLER of line {}", self.line), cobol_name)
    }
}

fn place_elementary(item: &Item, at: usize, from: Inherited, dialect: Dialect) -> Result<Placed> {
    let clauses = Clauses {
        picture: item.picture.as_deref(),
        usage: from.usage.unwrap_or(Usage::Display),
        sign: item.sign,
        group_sign: from.sign,
        is_blank_when_zero: item.is_blank_when_zero,
    };
    let (format, size) =
        dialect.format(&clauses).map_err(|cause| CopybookError { line: item.line, cause })?;
    let alignment = match format {
        _ if !from.is_synchronized || !matches!(size, 2 | 4 | 8) => 1,
        // IBM's compiler puts a doubleword on a fullword's boundary.
        Format::Binary { .. } if dialect.is_mainframe => size.min(4),
        Format::Binary { .. } | Format::Float { .. } => size,
        _ => 1,
    };
    let offset = at.next_multiple_of(alignment);
    Ok(Placed { size, format: Some(format), alignment, ..empty(item, offset) })
}

fn empty(item: &Item, offset: usize) -> Placed {
    let (line, name, occurs) = (item.line, item.name.clone(), item.occurs.clone());
    Placed { line, name, offset, size: 0, occurs, format: None, alignment: 1, areas: Vec::new() }
}

fn place_group(item: &Item, at: usize, from: Inherited, dialect: Dialect) -> Result<Placed> {
    if item.picture.is_some() {
        reject!(item.line, "the item has a picture, and also items below it");
    }
    let (mut group, mut end) = (empty(item, at), at);
    for child in &item.children {
        let Some(target) = &child.redefines else {
            let placed = place(child, end, from, dialect)?;
            end = placed.end();
            group.areas.push(vec![placed]);
            continue;
        };
        let is_target = |it: &Placed| it.name.as_deref().unwrap_or("filler") == target;
        let Some(area) = group.areas.last_mut().filter(|area| area.iter().any(is_target)) else {
            let target = cobol_name(target);
            reject!(
                child.line,
                "it redefines {target}, which is not the item before it on its level"
            );
        };
        let placed = place(child, area[0].offset, from, dialect)?;
        if placed.offset != area[0].offset {
            reject!(child.line, "SYNC would move it away from the item that it redefines");
        }
        end = end.max(placed.end());
        area.push(placed);
    }
    // Slack bytes before a group's first item are no part of the group.
    group.offset = group.areas[0][0].offset;
    group.alignment = group.areas.iter().flatten().map(|it| it.alignment).fold(1, usize::max);
    let unit = if item.occurs.is_some() { group.alignment } else { 1 };
    group.size = (end - group.offset).next_multiple_of(unit);
    Ok(group)
}

fn place(item: &Item, at: usize, from: Inherited, dialect: Dialect) -> Result<Placed> {
    let place = if item.children.is_empty() { place_elementary } else { place_group };
    let placed = place(item, at, from.with(item), dialect)?;
    if placed.size > limits::RECORD_BYTES || placed.end() > limits::RECORD_BYTES {
        reject!(item.line, "the record is over the limit of {} MiB", limits::RECORD_BYTES >> 20);
    }
    Ok(placed)
}

/// Places the items of level 01, which all describe the same bytes.
pub(super) fn place_records(records: &[Item], dialect: Dialect) -> Result<Area> {
    records.iter().map(|it| place(it, 0, Inherited::default(), dialect)).collect()
}
