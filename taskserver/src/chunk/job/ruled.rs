//! A job's parts as the loop sees them: each calls the listeners, and has its errors judged.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use super::rules::{PlanContext, Rules, Traits, Verdict};
use crate::chunk::parts::{Fate, Item};
use crate::chunk::{Batch, Fault, Position, Processor, Reader, Record, Result, Writer};

/// Where users' parts wait between tries, since one instance serves a whole step.
pub(super) type Home<T> = Arc<Mutex<Option<T>>>;

/// A part, which goes home when its try is over.
pub(super) struct Lent<T> {
    part: Option<T>,
    home: Option<Home<T>>,
}

impl<T> Lent<T> {
    /// Without a home, each try has a new one.
    pub fn from(home: Option<&Home<T>>, make: impl FnOnce() -> Result<T>) -> Result<Self> {
        let kept = home.and_then(|home| crate::lock(home).take());
        Ok(Self { part: Some(kept.map_or_else(make, Ok)?), home: home.cloned() })
    }

    fn get(&self) -> &T {
        self.part.as_ref().expect("it is taken only by the drop")
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.part.as_mut().expect("it is taken only by the drop")
    }
}

impl<T> Drop for Lent<T> {
    fn drop(&mut self) {
        if let Some(home) = &self.home {
            *crate::lock(home) = self.part.take();
        }
    }
}

pub(super) struct Ruled<T> {
    inner: Lent<T>,
    rules: Arc<Rules>,
    traits: Traits,
    /// Which of a batch's items were kept before a part had its turn.
    was_kept: Vec<bool>,
}

impl<T> Ruled<T> {
    pub fn new(inner: Lent<T>, rules: &Arc<Rules>, traits: Traits) -> Self {
        Self { inner, rules: rules.clone(), traits, was_kept: Vec::new() }
    }

    fn note_kept(&mut self, items: &[Item]) {
        self.was_kept.clear();
        self.was_kept.extend(items.iter().map(|item| item.fate == Fate::Kept));
    }

    /// Each record that the part has found bad is an error of its own.
    fn judge_bad(&self, items: &[Item], is_writer: bool) -> Result<()> {
        for (item, was_kept) in items.iter().zip(&self.was_kept) {
            if let (Fate::Bad(fault), true) = (&item.fate, was_kept) {
                let (record, fault) = (&item.record, fault.clone());
                if is_writer {
                    self.rules.judge(PlanContext::Write(&[record]), fault, &self.traits, None)?;
                } else {
                    let judged =
                        self.rules.judge(PlanContext::Process(record), fault, &self.traits, None);
                    judged.map_err(|fault| fault.at(record.label()))?;
                }
            }
        }
        Ok(())
    }
}

impl Reader for Ruled<Box<dyn Reader>> {
    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        self.inner.get_mut().open(at.filter(|it| !it.is_null() || !self.traits.is_own))
    }

    fn read(&mut self, record: &mut Record) -> Result<bool> {
        let rules = &*self.rules;
        // Only this thread writes it, and a locked addition would cost every row.
        rules.asked.store(rules.asked.load(Relaxed) + 1, Relaxed);
        let mut is_repeat = false;
        loop {
            rules.tell(|it| it.before_read())?;
            match self.inner.get_mut().read(record) {
                Ok(more) => {
                    return rules.tell(|it| it.after_read(more.then_some(record))).map(|()| more);
                }
                Err(fault) => {
                    match rules.judge(
                        PlanContext::Read(record),
                        fault,
                        &self.traits,
                        Some(is_repeat),
                    )? {
                        Verdict::Skip(cause) => return Err(Fault::Bad(cause)),
                        Verdict::Repeat => is_repeat = true,
                    }
                }
            }
            record.clear();
        }
    }

    fn position(&mut self) -> Result<Position> {
        self.inner.get_mut().position()
    }

    fn close(&mut self) -> Result<()> {
        self.inner.get_mut().close()
    }

    fn share_done(&self) -> Option<f64> {
        self.inner.get().share_done()
    }

    fn expect(&mut self, names: Vec<String>) {
        self.inner.get_mut().expect(names);
    }

    fn name(&self) -> String {
        self.inner.get().name()
    }

    fn fields(&self) -> Vec<String> {
        self.inner.get().fields()
    }
}

/// The processors behind one name.
pub(super) struct Chain {
    pub links: Vec<Lent<Box<dyn Processor>>>,
    /// Whether it is the step's processor, and not what fits records to a writer.
    pub is_heard: bool,
}

impl Chain {
    fn links(&mut self) -> impl Iterator<Item = &mut Box<dyn Processor>> {
        self.links.iter_mut().map(Lent::get_mut)
    }
}

impl Processor for Ruled<Chain> {
    fn process(&mut self, record: &mut Record) -> Result<bool> {
        let (rules, chain) = (&*self.rules, self.inner.get_mut());
        let is_needed = rules.has_listeners() || !rules.spec.no_rollback.include.is_empty();
        let (original, mut is_repeat) = (is_needed.then(|| record.clone()), false);
        loop {
            rules.tell(|it| it.before_process(record))?;
            let fault =
                match chain.links().try_fold(true, |keep, it| Ok(keep && it.process(record)?)) {
                    Ok(keep) => {
                        let item = original.as_ref().unwrap_or(record);
                        return rules
                            .tell(|it| it.after_process(item, keep.then_some(record)))
                            .map(|()| keep);
                    }
                    Err(fault) => fault,
                };
            original.iter().for_each(|original| record.clone_from(original));
            match rules.judge(PlanContext::Process(record), fault, &self.traits, Some(is_repeat))? {
                Verdict::Skip(cause) => return Err(Fault::Bad(cause)),
                Verdict::Repeat => is_repeat = true,
            }
        }
    }

    fn process_all(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        if self.inner.get().is_heard && (self.traits.is_own || self.rules.has_listeners()) {
            return batch.retain(|record| self.process(record));
        }
        self.note_kept(batch.items);
        self.inner.get_mut().links().try_for_each(|it| it.process_all(batch))?;
        self.judge_bad(batch.items, false)
    }

    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        let own = |index| at.and_then(|at| at.get(index)).filter(|it: &&Position| !it.is_null());
        self.inner.get_mut().links().enumerate().try_for_each(|(index, it)| it.open(own(index)))
    }

    fn position(&mut self) -> Result<Position> {
        self.inner.get_mut().links().map(|it| it.position()).collect()
    }

    fn close(&mut self) -> Result<()> {
        self.inner.get_mut().links().try_for_each(|it| it.close())
    }

    fn finish(&mut self) -> Result<()> {
        self.inner.get_mut().links().try_for_each(|it| it.finish())
    }

    fn fields(&mut self, given: Vec<String>) -> Result<Vec<String>> {
        let mut links = self.inner.get_mut().links();
        links.try_fold(
            given,
            |fields, it| if fields.is_empty() { Ok(fields) } else { it.fields(fields) },
        )
    }
}

impl Ruled<Box<dyn Writer>> {
    fn tell_of(&self, batch: &Batch<'_>, is_before: bool) -> Result<()> {
        if !self.rules.has_listeners() {
            return Ok(());
        }
        let items: Vec<_> = batch.records().collect();
        self.rules
            .tell(|it| if is_before { it.before_write(&items) } else { it.after_write(&items) })
    }
}

impl Writer for Ruled<Box<dyn Writer>> {
    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        self.inner.get_mut().open(at.filter(|it| !it.is_null()))
    }

    fn names(&self) -> Vec<String> {
        self.inner.get().names()
    }

    fn write(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        let mut is_repeat = false;
        self.note_kept(batch.items);
        loop {
            self.tell_of(batch, true)?;
            batch.allowance = self.rules.bad_records_left(&self.traits);
            let Err(fault) = self.inner.get_mut().write(batch) else {
                self.judge_bad(batch.items, true)?;
                return self.tell_of(batch, false);
            };
            let items: Vec<_> = batch.records().collect();
            match self.rules.judge(
                PlanContext::Write(&items),
                fault,
                &self.traits,
                Some(is_repeat),
            )? {
                Verdict::Skip(cause) => {
                    batch.kept().for_each(|item| item.fate = Fate::Bad(Fault::bad(&cause)));
                    return Ok(());
                }
                Verdict::Repeat => is_repeat = true,
            }
        }
    }

    fn position(&mut self) -> Result<Position> {
        self.inner.get_mut().position()
    }

    fn finish(&mut self) -> Result<()> {
        self.inner.get_mut().finish()
    }

    fn close(&mut self) -> Result<()> {
        self.inner.get_mut().close()
    }

    fn expect(&mut self, fields: Vec<String>) {
        self.inner.get_mut().expect(fields);
    }
}
