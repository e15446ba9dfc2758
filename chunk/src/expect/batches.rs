//! Checks that each record of a file lies in its own batch, and that the file has no part twice.
//!
//! Without that, a record whose batch header is lost would get the values of the batch above it.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use rowcall_record::fail;
use rowcall_record::names::find;

use crate::files::{HEADER, RecordTypes, TRAILER};
use crate::{Fault, Record, Result};

/// Two types that enclose records, such as `batch` and `batch_trailer`.
struct Pair {
    opener: usize,
    closer: usize,
    is_open: bool,
    /// For each type, whether one of its records has stood inside.
    inside: Vec<bool>,
    /// For each type, the line of its first record that has stood outside.
    outside: Vec<Option<u64>>,
}

/// What is known of one file so far.
pub(super) struct Batches {
    types: Arc<RecordTypes>,
    pairs: Vec<Pair>,
    has_emitted: bool,
    /// A type that begins batches whose end no record marks.
    unpaired: Option<usize>,
    /// The first line and the hash of the emitted and other records since the last `trailer`.
    section: Option<(u64, DefaultHasher)>,
    section_has_emitted: bool,
    /// The first lines of the earlier sections, by their hashes.
    sections: HashMap<u64, u64>,
}

impl Batches {
    pub fn new(types: &Arc<RecordTypes>) -> Self {
        let names: Vec<_> = types.all.iter().map(|it| it.name.to_lowercase()).collect();
        let pair = |(closer, name): (usize, &String)| {
            let stem = name.strip_suffix(TRAILER)?;
            let opener = find(&names, &format!("{stem}{HEADER}"))
                .or_else(|| names.iter().position(|it| it == stem.trim_end_matches('_')))?;
            let (inside, outside) = (vec![false; names.len()], vec![None; names.len()]);
            Some(Pair { opener, closer, is_open: false, inside, outside })
        };
        Self {
            pairs: names.iter().enumerate().filter_map(pair).collect(),
            types: types.clone(),
            has_emitted: false,
            unpaired: None,
            section: None,
            section_has_emitted: false,
            sections: HashMap::new(),
        }
    }

    /// Takes a record that has none of the types.
    pub fn add_unknown(&self, record: &Record, fault: &Fault) -> Result<()> {
        let Some(name) = self.unpaired.map(|it| &self.types.all[it].name) else { return Ok(()) };
        fail!(
            "{}: {fault}; it cannot be skipped, since it may be the {name} record of those below \
             it. Mend it, or give it a type",
            record.label()
        )
    }

    #[inline]
    pub fn add(&mut self, index: usize, record: &Record) -> Result<()> {
        let types = &*self.types;
        let is_emitted = types.is_emitted(index);
        for pair in &mut self.pairs {
            if index == pair.opener || index == pair.closer {
                pair.is_open = index == pair.opener;
            } else if is_emitted {
                pair.add(index, record, types)?;
            }
        }
        if types.all[index].fields.is_empty() && types.trailer != Some(index) {
            return Ok(());
        }
        // A file's only header is no batch's, and a type that follows its records begins none.
        let leads = self.has_emitted == (types.header == Some(index));
        if !is_emitted
            && leads
            && !types.is_trailer(index)
            && self.pairs.iter().all(|it| it.opener != index)
        {
            self.unpaired = Some(index);
        }
        self.has_emitted |= is_emitted;
        self.section_has_emitted |= is_emitted;
        if types.trailer.is_some() { self.add_to_section(index, record) } else { Ok(()) }
    }

    #[inline]
    fn add_to_section(&mut self, index: usize, record: &Record) -> Result<()> {
        let (start, hasher) = self.section.get_or_insert_with(|| (record.line, Default::default()));
        record.row.iter().for_each(|it| it.text.hash(hasher));
        if self.types.trailer != Some(index) {
            return Ok(());
        }
        let (start, hash) = (*start, hasher.finish());
        self.section = None;
        if std::mem::take(&mut self.section_has_emitted)
            && let Some(earlier) = self.sections.insert(hash, start)
        {
            fail!(
                "{}: the records from line {start} down to this trailer repeat those from line \
                 {earlier}; has the file been appended to itself? If both are meant, name the \
                 types batch_header and batch_trailer",
                record.label()
            );
        }
        Ok(())
    }
}

impl Pair {
    #[inline]
    fn add(&mut self, index: usize, record: &Record, types: &RecordTypes) -> Result<()> {
        if self.is_open {
            self.inside[index] = true;
        } else {
            self.outside[index].get_or_insert(record.line);
        }
        let Some(line) = self.outside[index].filter(|_| self.inside[index]) else { return Ok(()) };
        let [name, opener, closer] =
            [index, self.opener, self.closer].map(|it| &types.all[it].name);
        fail!(
            "{}, line {line}: this {name} record lacks the {opener} record above it, although \
             others stand between a {opener} and a {closer}; is a line lost or damaged?",
            record.shape.origin.file
        )
    }
}
