//! What a workbook's sheets share: their list, the texts, the styles and the date system.

use std::collections::HashMap;

use rowcall_record::{Result, fail};

use super::archive::{Archive, Part, SAVE_AS_XLSX, damaged};
use super::cells::cell_place;
use super::style::Style;
use crate::formats::limits;
use crate::formats::markup::{Markup, Tag, Token};

pub(super) struct SheetEntry {
    pub name: String,
    pub is_hidden: bool,
    pub path: String,
}

#[derive(Default)]
pub(super) struct Workbook {
    /// The sheets of cells, without those that are charts.
    pub sheets: Vec<SheetEntry>,
    /// Whether day 0 is 1904-01-01.
    pub counts_from_1904: bool,
    /// Whether its program has left the formulas for a spreadsheet to calculate.
    pub awaits_calculation: bool,
    styles: Vec<Style>,
    /// For each style of cells, its index in `styles`.
    cell_styles: Vec<u32>,
    /// All shared texts, and where each ends.
    texts: String,
    text_ends: Vec<u32>,
}

struct Relationship {
    kind: String,
    path: String,
}

/// Calls `each` with every start tag of a part, and the name of the root's child that it is or is in.
pub(super) fn each_tag(
    part: &Part,
    mut each: impl FnMut(&str, &Tag<'_>) -> Result<()>,
) -> Result<()> {
    let (mut markup, mut buffer, mut section) = (part.markup()?, Vec::new(), String::new());
    loop {
        match markup.next(&mut buffer)? {
            Token::Start(tag) => {
                if markup.depth() == 2 {
                    tag.name().clone_into(&mut section);
                }
                each(&section, &tag).map_err(|fault| markup.locate(fault))?;
            }
            Token::Done => return Ok(()),
            _ => {}
        }
    }
}

fn folder_and_name(path: &str) -> (&str, &str) {
    path.split_at(path.rfind('/').map_or(0, |it| it + 1))
}

fn relationships_path(path: &str) -> String {
    let (folder, name) = folder_and_name(path);
    format!("{folder}_rels/{name}.rels")
}

/// The parts that a part refers to, by their ids. The archive's own part has no name.
fn relationships(archive: &mut Archive, path: &str) -> Result<HashMap<String, Relationship>> {
    let (folder, _) = folder_and_name(path);
    let list = archive.part(&relationships_path(path), limits::WORKBOOK_PART_BYTES)?;
    let mut found = HashMap::new();
    each_tag(&list, |_, tag| {
        let (Some(id), Some(kind), Some(target)) =
            (tag.attribute("Id")?, tag.attribute("Type")?, tag.attribute("Target")?)
        else {
            return Ok(());
        };
        let mut names = Vec::new();
        let start = if target.starts_with('/') { "" } else { folder };
        for name in start.split('/').chain(target.split(['/', '\\'])) {
            match name {
                "" | "." => {}
                ".." => drop(names.pop()),
                name => names.push(name),
            }
        }
        let kind = kind.rsplit('/').next().unwrap_or_default().to_owned();
        found.insert(id, Relationship { kind, path: names.join("/") });
        Ok(())
    })?;
    Ok(found)
}

/// The total rows of a sheet's tables. What they show may be any function of the visible rows.
pub(super) fn total_rows(archive: &mut Archive, sheet: &str) -> Result<Vec<u32>> {
    let mut rows = Vec::new();
    if !archive.has(&relationships_path(sheet)) {
        return Ok(rows);
    }
    for table in relationships(archive, sheet)?.values().filter(|it| it.kind == "table") {
        each_tag(&archive.part(&table.path, limits::WORKBOOK_PART_BYTES)?, |_, tag| {
            if tag.name() == "table" && is_set(tag, "totalsRowCount")? {
                let range = tag.attribute("ref")?.unwrap_or_default();
                rows.extend(range.rsplit(':').next().and_then(cell_place).map(|(_, row)| row));
            }
            Ok(())
        })?;
    }
    Ok(rows)
}

fn path_of<'a>(parts: &'a HashMap<String, Relationship>, kind: &str) -> Option<&'a str> {
    parts.values().filter(|it| it.kind == kind).map(|it| it.path.as_str()).min()
}

fn is_set(tag: &Tag<'_>, attribute: &str) -> Result<bool> {
    Ok(matches!(tag.attribute(attribute)?.as_deref(), Some("1" | "true")))
}

impl Workbook {
    pub fn read(archive: &mut Archive) -> Result<Self> {
        let file = archive.name().to_owned();
        if archive.has("content.xml") {
            fail!("{file} is an OpenDocument file; {SAVE_AS_XLSX}");
        } else if !archive.has("_rels/.rels") {
            fail!("{file} is a ZIP archive, not a workbook; unpack it first");
        }
        let documents = relationships(archive, "")?;
        let path = path_of(&documents, "officeDocument").unwrap_or("xl/workbook.xml");
        if path.ends_with(".bin") {
            fail!("{file} is a binary .xlsb workbook; {SAVE_AS_XLSX}");
        }
        let (parts, mut workbook) = (relationships(archive, path)?, Self::default());
        each_tag(&archive.part(path, limits::WORKBOOK_PART_BYTES)?, |section, tag| {
            match (section, tag.name()) {
                ("workbookPr", _) => workbook.counts_from_1904 |= is_set(tag, "date1904")?,
                ("calcPr", _) => workbook.awaits_calculation |= is_set(tag, "fullCalcOnLoad")?,
                ("sheets", "sheet") => workbook.add_sheet(tag, &parts)?,
                _ => {}
            }
            Ok(())
        })?;
        if workbook.sheets.is_empty() {
            fail!("{file} has no sheet of cells; is it a workbook?");
        }
        if let Some(path) = path_of(&parts, "styles") {
            workbook.read_styles(&archive.part(path, limits::WORKBOOK_PART_BYTES)?)?;
        }
        // Some programs name this part even if they have no such text, and leave it out.
        if let Some(path) = path_of(&parts, "sharedStrings").filter(|it| archive.has(it)) {
            workbook.read_texts(&archive.part(path, limits::WORKBOOK_TEXT_BYTES)?, &file)?;
        }
        Ok(workbook)
    }

    fn add_sheet(&mut self, tag: &Tag<'_>, parts: &HashMap<String, Relationship>) -> Result<()> {
        let (name, state) = (tag.attribute("name")?.unwrap_or_default(), tag.attribute("state")?);
        let is_hidden = state.is_some_and(|it| it != "visible");
        match tag.attribute("id")?.and_then(|id| parts.get(&id)) {
            Some(_) if self.sheets.len() == limits::WORKBOOK_SHEETS => {
                fail!("it has more sheets than the limit of {}", limits::WORKBOOK_SHEETS)
            }
            Some(Relationship { kind, path }) if kind == "worksheet" => {
                self.sheets.push(SheetEntry { name, is_hidden, path: path.clone() });
            }
            // Old macros leave hidden entries without a part.
            None if !is_hidden => fail!("a sheet has no part"),
            _ => {}
        }
        Ok(())
    }

    fn read_styles(&mut self, part: &Part) -> Result<()> {
        let (mut codes, mut formats) = (HashMap::new(), Vec::new());
        each_tag(part, |section, tag| {
            let id =
                || Ok::<_, crate::Fault>(tag.attribute("numFmtId")?.and_then(|it| it.parse().ok()));
            match (section, tag.name()) {
                ("numFmts", "numFmt") => codes.extend(id()?.zip(tag.attribute("formatCode")?)),
                ("cellXfs", "xf") => formats.push(id()?.unwrap_or(0_u32)),
                _ => {}
            }
            Ok(())
        })?;
        let mut indexes = HashMap::new();
        for id in formats {
            self.cell_styles.push(*indexes.entry(id).or_insert_with(|| {
                let own = codes.get(&id).map(|code| Style::of_code(code));
                self.styles.push(own.unwrap_or_else(|| Style::built_in(id)));
                self.styles.len() as u32 - 1
            }));
        }
        Ok(())
    }

    fn read_texts(&mut self, part: &Part, file: &str) -> Result<()> {
        let (mut markup, mut buffer, mut text) = (part.markup()?, Vec::new(), String::new());
        loop {
            match markup.next(&mut buffer)? {
                Token::Start(tag) if tag.name() == "si" => {
                    text.clear();
                    rich_text(&mut markup, &mut buffer, &mut text)?;
                    self.texts.push_str(&text);
                    let end = self.texts.len().try_into().map_err(|error| damaged(file, error))?;
                    self.text_ends.push(end);
                }
                Token::Done => return Ok(()),
                _ => {}
            }
        }
    }

    #[inline]
    pub fn text(&self, index: usize) -> Option<&str> {
        let end = *self.text_ends.get(index)?;
        let start = index.checked_sub(1).map_or(0, |before| self.text_ends[before]);
        self.texts.get(start as usize..end as usize)
    }

    #[inline]
    pub fn style(&self, index: usize) -> &Style {
        self.cell_styles.get(index).map_or(&Style::GENERAL, |it| &self.styles[*it as usize])
    }
}

/// Puts the text of the element that has just started into the empty `out`. It may have runs in
/// several fonts, and hints at its pronunciation, which are left out.
pub(super) fn rich_text(markup: &mut Markup, buffer: &mut Vec<u8>, out: &mut String) -> Result<()> {
    let depth = markup.depth();
    while markup.depth() >= depth {
        match markup.next(buffer)? {
            Token::Start(tag) if tag.name() == "t" => markup.text(buffer, out)?,
            Token::Start(tag) if tag.name() != "r" => markup.skip_element(buffer)?,
            _ => {}
        }
    }
    unescape(out);
    Ok(())
}

/// Replaces each `_x000D_`, which is how a workbook spells a unit of UTF-16 that XML cannot hold.
#[inline]
pub(super) fn unescape(text: &mut String) {
    if !text.contains("_x") {
        return;
    }
    let (mut units, mut rest) = (Vec::new(), text.as_str());
    while let Some((before, behind)) = rest.split_once("_x") {
        units.extend(before.encode_utf16());
        let digits = behind.get(..5).and_then(|it| it.strip_suffix('_'));
        let digits = digits.filter(|it| it.bytes().all(|it| it.is_ascii_hexdigit()));
        rest = match digits.and_then(|it| u16::from_str_radix(it, 16).ok()) {
            Some(unit) => {
                units.push(unit);
                &behind[5..]
            }
            None => {
                units.extend("_x".encode_utf16());
                behind
            }
        };
    }
    units.extend(rest.encode_utf16());
    *text = String::from_utf16_lossy(&units);
}
