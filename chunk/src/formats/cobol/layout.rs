//! The fields of one type of record: a copybook's items, with its tables unrolled and one choice made
//! wherever items redefine each other.

use std::collections::HashMap;

use rowcall_record::{Fault, Result, Row, Value};

use super::copybook::cobol_name;
use super::picture::Format;
use super::source::{CopybookError, reject};
use super::storage::Placed;
use super::values::{Characters, hex};

/// The most fields in a record, with every occurrence of its tables.
const MOST_FIELDS: usize = 10_000;

#[derive(Clone, Debug)]
pub(super) struct Field {
    pub name: String,
    /// Its offset if every table before it is full.
    pub offset: usize,
    pub size: usize,
    pub format: Format,
    /// Whether a table of variable length holds it, or lies before it.
    pub is_movable: bool,
}

/// One occurrence of a table with `DEPENDING ON`, which a record may lack.
#[derive(Clone, Debug)]
struct Occurrence {
    /// The index of the field that counts the occurrences.
    count: usize,
    /// From 1.
    number: usize,
    most: usize,
    size: usize,
    /// How many of the following steps belong to it, and how many of those are fields.
    steps: usize,
    fields: usize,
}

#[derive(Clone, Debug)]
enum Step {
    Field(usize),
    Occurrence(Occurrence),
}

/// The default has no fields, and fits every record.
#[derive(Debug, Default)]
pub(super) struct Layout {
    pub fields: Vec<Field>,
    steps: Vec<Step>,
    /// Where a record of variable length may end if its tables are full, in ascending order: behind
    /// its last field, or behind one of the items that hold that field.
    ends: Vec<usize>,
    /// Whether the items behind a table stay in place when it lacks occurrences.
    has_fixed_places: bool,
}

/// Where a field comes from, which gives it its name.
struct Path<'a> {
    line: usize,
    /// The names of its groups, and last its own.
    names: Vec<&'a str>,
    /// Its subscripts, as in `_2_1`.
    suffix: String,
}

struct Builder<'a> {
    /// The items to read wherever several redefine each other.
    chosen: &'a [String],
    /// The items to read as bytes.
    raw: &'a [String],
    layout: Layout,
    paths: Vec<Path<'a>>,
    groups: Vec<&'a str>,
    /// How many occurrences of variable tables there are so far.
    occurrences: usize,
    /// A variable table inside a redefinition, which no field may follow.
    last_table: Option<usize>,
    /// The line of the last variable table that has ended.
    ended_table: Option<usize>,
    odo_slide: Option<bool>,
}

/// Whether reading the first of these items is right for every record, since the others only show its
/// characters in another way.
fn has_plain_default(area: &[Placed]) -> bool {
    let [first, others @ ..] = area else { return false };
    let is_view = |other: &Placed| match (&first.format, &other.format) {
        _ if !other.any(&Placed::is_field) => true,
        (Some(Format::Text), _) | (_, Some(Format::Text)) => first.any(&Placed::is_field),
        // A date or a code, and its parts.
        (Some(format), None) | (None, Some(format)) => {
            format.is_display() && format.is_integer() && first.any(&Placed::is_field)
        }
        _ => false,
    };
    others.iter().all(is_view)
}

impl<'a> Builder<'a> {
    fn choose(&self, area: &'a [Placed]) -> Result<Vec<&'a Placed>, CopybookError> {
        let mut is_chosen = vec![false; area.len()];
        for name in self.chosen.iter().filter(|_| area.len() > 1) {
            let holders = || (0..area.len()).filter(|at| area[*at].any(&|it| it.is_named(name)));
            let only_holder = || holders().next().filter(|_| holders().count() == 1);
            if let Some(at) = area.iter().position(|it| it.is_named(name)).or_else(only_holder) {
                is_chosen[at] = true;
            }
        }
        if !is_chosen.contains(&true) {
            if !has_plain_default(area) {
                let titles: Vec<_> = area.iter().take(8).map(Placed::title).collect();
                reject!(
                    area[1].line,
                    "{} describe the same bytes; give the reader records to tell them apart, or \
                     name the one that fits every record, as in use = \"{}\"",
                    titles.join(" and "),
                    area.iter().find(|it| it.name.is_some()).map_or("NAME".into(), Placed::title)
                );
            }
            is_chosen[0] = true;
        }
        Ok(area.iter().zip(is_chosen).filter_map(|(item, is)| is.then_some(item)).collect())
    }

    /// `shift` is how far this occurrence lies behind the first.
    fn add_area(
        &mut self,
        area: &'a [Placed],
        shift: usize,
        suffix: &str,
    ) -> Result<(), CopybookError> {
        for item in self.choose(area)? {
            let (occurrences, fields) = (self.occurrences, self.layout.fields.len());
            self.add_item(item, shift, suffix)?;
            if area.len() > 1 && self.occurrences > occurrences {
                self.last_table = Some(item.line);
            }
            if self.layout.fields.len() > fields {
                self.layout.ends.push(item.end() + shift);
            }
        }
        Ok(())
    }

    fn add_item(
        &mut self,
        item: &'a Placed,
        shift: usize,
        suffix: &str,
    ) -> Result<(), CopybookError> {
        let is_variable = |it: &Placed| it.occurs.as_ref().is_some_and(|it| !it.count.is_empty());
        if !item.any(&|it| it.is_field() || is_variable(it)) {
            return Ok(());
        }
        let Some(occurs) = &item.occurs else { return self.add_occurrence(item, shift, suffix) };
        let count = is_variable(item).then(|| self.count_field(item, &occurs.count)).transpose()?;
        for number in 1..=occurs.most {
            let (first, fields) = (self.layout.steps.len(), self.layout.fields.len());
            if let Some(count) = count {
                let (most, size) = (occurs.most, item.size);
                let occurrence = Occurrence { count, number, most, size, steps: 0, fields: 0 };
                self.layout.steps.push(Step::Occurrence(occurrence));
                self.occurrences += 1;
            }
            let shift = shift + (number - 1) * item.size;
            self.add_occurrence(item, shift, &format!("{suffix}_{number}"))?;
            let Layout { steps, fields: all, .. } = &mut self.layout;
            let added = (steps.len() - first, all.len() - fields);
            match steps.get_mut(first) {
                Some(Step::Occurrence(it)) if count.is_some() => {
                    (it.steps, it.fields) = (added.0 - 1, added.1);
                }
                // The chosen items are all filler, in the other occurrences too.
                None => break,
                Some(_) => {}
            }
        }
        self.ended_table = count.map(|_| item.line).or(self.ended_table);
        Ok(())
    }

    fn add_occurrence(
        &mut self,
        item: &'a Placed,
        shift: usize,
        suffix: &str,
    ) -> Result<(), CopybookError> {
        let limit = MOST_FIELDS;
        if self.layout.fields.len() >= limit || self.occurrences > limit {
            reject!(
                item.line,
                "with all occurrences, the record is over the limit of {limit} fields"
            );
        }
        let depth = self.groups.len();
        self.groups.extend(item.name.as_deref());
        let is_raw = self.raw.iter().any(|it| item.is_named(it));
        match (is_raw.then_some(&Format::Bytes).or(item.format.as_ref()), &item.name) {
            (Some(format), Some(_)) => self.add_field(item, format, shift, suffix)?,
            _ => item.areas.iter().try_for_each(|area| self.add_area(area, shift, suffix))?,
        }
        self.groups.truncate(depth);
        Ok(())
    }

    fn add_field(
        &mut self,
        item: &Placed,
        format: &Format,
        shift: usize,
        suffix: &str,
    ) -> Result<(), CopybookError> {
        let is_movable = self.occurrences > 0;
        if let Some(line) = self.last_table {
            reject!(line, "DEPENDING ON inside a redefinition is supported only at a record's end");
        } else if let (Some(line), None) = (self.ended_table, self.odo_slide) {
            reject!(
                line,
                "compilers differ in where they put the items behind this table; give the reader \
                 odo_slide = true if they follow its last occurrence, as with IBM, or false if they \
                 keep their places, as with Micro Focus"
            );
        } else if is_movable && item.alignment > 1 {
            reject!(item.line, "SYNC in or behind a table with DEPENDING ON is not supported");
        }
        let Layout { fields, steps, ends, .. } = &mut self.layout;
        let (offset, size, format) = (item.offset + shift, item.size, format.clone());
        steps.push(Step::Field(fields.len()));
        fields.push(Field { name: String::new(), offset, size, format, is_movable });
        ends.push(offset + size);
        self.paths.push(Path {
            line: item.line,
            names: self.groups.clone(),
            suffix: suffix.into(),
        });
        Ok(())
    }

    /// The nearest field before a table that has this name and these qualifiers.
    fn count_field(&self, table: &Placed, names: &[String]) -> Result<usize, CopybookError> {
        let fits = |path: &Path<'_>| {
            let mut groups = path.names.iter().rev();
            groups.next() == names.first().map(String::as_str).as_ref()
                && names.iter().skip(1).all(|name| groups.any(|it| it == name))
        };
        match self.paths.iter().rposition(fits) {
            Some(index) if self.layout.fields[index].format.is_integer() => Ok(index),
            _ => reject!(
                table.line,
                "the table depends on {}, which is no whole number before it in the record",
                cobol_name(&names[0])
            ),
        }
    }

    /// Puts the names of groups before those fields' names that would be the same without them.
    fn name_fields(&mut self) -> Result<(), CopybookError> {
        let mut depths = vec![1; self.paths.len()];
        loop {
            let mut counts = HashMap::<String, usize>::new();
            for ((field, path), depth) in
                self.layout.fields.iter_mut().zip(&self.paths).zip(&depths)
            {
                field.name = path.names[path.names.len() - depth..].join("_") + &path.suffix;
                *counts.entry(field.name.clone()).or_default() += 1;
            }
            let is_repeated = |at: &usize| counts[&self.layout.fields[*at].name] > 1;
            let repeated: Vec<_> = (0..depths.len()).filter(is_repeated).collect();
            let Some(&last) = repeated.last() else { return Ok(()) };
            let can_grow = |at: &usize| depths[*at] < self.paths[*at].names.len();
            let growing: Vec<_> = repeated.into_iter().filter(can_grow).collect();
            if growing.is_empty() {
                let Path { line, names, .. } = &self.paths[last];
                let name = cobol_name(names[names.len() - 1]);
                reject!(*line, "another item of its group is named {name} too; rename one");
            }
            growing.into_iter().for_each(|at| depths[at] += 1);
        }
    }
}

impl Layout {
    pub fn new(
        records: &[Placed],
        chosen: &[String],
        raw: &[String],
        odo_slide: Option<bool>,
    ) -> Result<Self, CopybookError> {
        let mut builder = Builder {
            chosen,
            raw,
            layout: Self { has_fixed_places: odo_slide == Some(false), ..Self::default() },
            paths: Vec::new(),
            groups: Vec::new(),
            occurrences: 0,
            last_table: None,
            ended_table: None,
            odo_slide,
        };
        builder.add_area(records, 0, "")?;
        builder.name_fields()?;
        let whole = builder.choose(records)?.into_iter().map(Placed::end);
        let mut layout = builder.layout;
        let least = layout.fields.iter().map(|it| it.offset + it.size).max().unwrap_or(0);
        layout.ends.extend(whole);
        layout.ends.retain(|end| *end >= least);
        layout.ends.sort_unstable();
        layout.ends.dedup();
        Ok(layout)
    }

    pub fn names(&self) -> Vec<String> {
        self.fields.iter().map(|it| it.name.clone()).collect()
    }

    /// Pushes a value for every field, and returns the first fault. A field that is invalid gets its
    /// bytes as text. `padded` is the length of a record that has been filled up, whatever it holds.
    pub fn decode(
        &self,
        bytes: &[u8],
        padded: usize,
        characters: &Characters,
        row: &mut Row,
    ) -> Result<()> {
        // `absent` counts the bytes of the occurrences that this record lacks.
        let (mut steps, mut absent, mut verdict) = (self.steps.iter(), 0, Ok(()));
        while let Some(step) = steps.next() {
            match step {
                Step::Field(index) => {
                    let field = &self.fields[*index];
                    if self.has_fixed_places {
                        absent = 0;
                    }
                    let start = field.offset - absent;
                    let Some(stored) = bytes.get(start..start + field.size) else {
                        row.push(Value::NULL);
                        continue;
                    };
                    if let Err(cause) =
                        row.push_with(|out| characters.decode(&field.format, stored, out))
                    {
                        row.push(Value::from(&hex(stored)));
                        verdict = verdict
                            .and_then(|()| Err(characters.fault(field, start, stored, cause)));
                    }
                }
                Step::Occurrence(it) => {
                    let count =
                        row.get(it.count).text.parse().ok().filter(|count| *count <= it.most);
                    if count.is_none() && verdict.is_ok() {
                        let (name, count) = (&self.fields[it.count].name, row.get(it.count).text);
                        let (name, count) =
                            (cobol_name(name), if count.is_empty() { "blank" } else { count });
                        let most = it.most;
                        verdict = Err(Fault::bad(format!(
                            "{name} is {count}, and its table holds 0 to {most}"
                        )));
                    }
                    if count.unwrap_or(0) < it.number {
                        (0..it.fields).for_each(|_| row.push(Value::NULL));
                        steps = steps.as_slice()[it.steps..].iter();
                        absent += it.size;
                    }
                }
            }
        }
        let length = bytes.len();
        if length == padded || self.ends.is_empty() || self.ends.contains(&(length + absent)) {
            return verdict;
        }
        let wanted = self.ends.last().map_or(0, |end| end.saturating_sub(absent));
        verdict.and(Err(Fault::bad(format!(
            "it has {length} bytes, and the copybook gives it {wanted}"
        ))))
    }
}
