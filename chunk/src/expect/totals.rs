//! Puts the records of an input to the rules, file by file.

use std::iter::Peekable;
use std::sync::Arc;
use std::vec;

use rowcall_common::Params;
use rowcall_expression::{Expression, Scope};

use super::batches::Batches;
use super::rule::Rule;
use crate::files::{RecordTypes, null_record};
use crate::{Fault, Reader, Record, Result};

pub(super) struct ControlTotals {
    rules: Vec<Rule>,
    types: Option<Arc<RecordTypes>>,
    batches: Option<Batches>,
    /// The latest record of each type in the current file. Its line is 0 if there was none.
    latest: Vec<(String, Record)>,
    /// The current file, or the name of an input that is no file.
    file: String,
    /// The files behind the current one.
    files: Peekable<vec::IntoIter<String>>,
    /// Describes the current file's first bad record.
    first_bad: Option<String>,
}

fn no_records(types: Option<&RecordTypes>) -> Vec<(String, Record)> {
    let all = types.iter().flat_map(|it| &it.all);
    all.map(|it| (it.name.clone(), null_record(&it.fields))).collect()
}

impl ControlTotals {
    pub fn new(rules: &[Expression], reader: &dyn Reader, params: &Params) -> Result<Self> {
        let (types, mut files) = (reader.record_types(), reader.files().into_iter().peekable());
        let rules = rules.iter().map(|it| Rule::new(it, types.as_deref(), params));
        Ok(Self {
            rules: rules.collect::<Result<_>>().map_err(|fault| fault.at("expect"))?,
            batches: types.as_ref().map(Batches::new),
            latest: no_records(types.as_deref()),
            file: files.next().unwrap_or_else(|| reader.name()),
            types,
            files,
            first_bad: None,
        })
    }

    /// Takes the result of each read, up to the one that finds the input's end.
    #[inline]
    pub fn note(
        &mut self,
        of_type: Option<usize>,
        record: &Record,
        read: &Result<bool>,
    ) -> Result<()> {
        match read {
            Ok(true) => self.add(of_type, record, None),
            Ok(false) => self.go_to(None).and_then(|()| self.end_file()),
            Err(fault) if fault.is_bad() => self.add(of_type, record, Some(fault)),
            Err(_) => Ok(()),
        }
    }

    /// Ends all files before this one, or before the last. Some may have had no record.
    fn go_to(&mut self, file: Option<&str>) -> Result<()> {
        while self.files.peek().is_some() && file != Some(self.file.as_str()) {
            self.end_file()?;
            self.file = self.files.next().unwrap_or_default();
        }
        Ok(())
    }

    fn add(&mut self, of_type: Option<usize>, record: &Record, bad: Option<&Fault>) -> Result<()> {
        if !record.shape.origin.file.is_empty() {
            self.go_to(Some(&record.shape.origin.file))?;
        }
        if let Some(fault) = bad {
            self.first_bad.get_or_insert_with(|| format!("{}: {fault}", record.label()));
        }
        let is_emitted = match (self.types.as_ref().zip(self.batches.as_mut()), of_type) {
            (Some((types, batches)), Some(index)) => {
                batches.add(index, record).map(|()| types.is_emitted(index))?
            }
            (Some((_, batches)), None) => {
                return bad.map_or(Ok(()), |fault| batches.add_unknown(record, fault));
            }
            (None, _) => true,
        };
        if let Some(index) = of_type {
            self.check(|rule, latest| rule.before(index, latest))?;
            let (_, latest) = &mut self.latest[index];
            latest.reshape(&record.shape);
            latest.row.copy_from(&record.row);
            latest.line = record.line;
        }
        for rule in &mut self.rules {
            match rule.add(of_type, is_emitted, Scope { record, named: &self.latest }) {
                // A record that is bad anyway is counted as far as it can be.
                Err(fault) if fault.is_bad() && bad.is_some() => {}
                added => added.map_err(|it| it.unskippable().at("expect").at(record.label()))?,
            }
        }
        of_type.map_or(Ok(()), |index| self.check(|rule, latest| rule.after(index, latest)))
    }

    fn end_file(&mut self) -> Result<()> {
        let is_whole = self.types.as_ref().is_some_and(|it| it.trailer.is_some());
        self.check(|rule, latest| rule.at_end(is_whole, latest))?;
        (self.latest, self.first_bad) = (no_records(self.types.as_deref()), None);
        self.batches = self.types.as_ref().map(Batches::new);
        Ok(())
    }

    /// Fails with the faults of all rules, so that a wrong count does not hide a wrong sum.
    #[inline]
    fn check(
        &mut self,
        check: impl Fn(&mut Rule, &[(String, Record)]) -> Result<()>,
    ) -> Result<()> {
        let mut faults = Vec::new();
        for rule in &mut self.rules {
            faults.extend(check(rule, &self.latest).err().map(|it| it.to_string()));
        }
        if faults.is_empty() {
            return Ok(());
        }
        faults.extend(self.first_bad.iter().map(|it| format!("the first bad record is {it}")));
        Err(Fault::fatal(format!("{} is not as expected: {}", self.file, faults.join("; "))))
    }
}
