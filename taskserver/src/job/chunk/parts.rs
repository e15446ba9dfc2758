//! A job's parts as the loop sees them: each calls the listeners, and has its faults judged.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use rowcall_chunk::{Batch, Item, ItemStatus, Position, Processor, Reader, Writer};
use rowcall_record::{Record, Result};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::faults::{PartRules, Phase};
use super::hooks::JobHooks;

/// Keeps a user's part between tries, since one instance serves a whole step.
pub(super) type Cache<T> = OnceLock<Arc<Mutex<Box<T>>>>;

/// A part, locked for the length of a try.
pub(super) type Locked<T> = OwnedMutexGuard<Box<T>>;

/// The cached part. Without a cache, each try makes a new one.
pub(super) fn obtain<T: ?Sized>(
    cache: Option<&Cache<T>>,
    make: impl FnOnce() -> Result<Box<T>>,
) -> Result<Locked<T>> {
    let part = match cache.and_then(OnceLock::get) {
        Some(part) => part.clone(),
        None => Arc::new(Mutex::new(make()?)),
    };
    cache.map(|cache| cache.get_or_init(|| part.clone()));
    Ok(part.try_lock_owned()?)
}

/// Declares methods that only call the same method of `self.part`.
macro_rules! forward {
    ($($name:ident(self: $self:ty $(, $argument:ident: $type:ty)*) $(-> $result:ty)?;)+) => {$(
        fn $name(self: $self $(, $argument: $type)*) $(-> $result)? {
            self.part.$name($($argument),*)
        }
    )+};
}

pub(super) struct WithListeners<T> {
    part: T,
    hooks: Arc<JobHooks>,
    rules: PartRules,
    /// Which of a batch's items were kept before the part had its turn.
    was_kept: Vec<bool>,
}

impl<T> WithListeners<T> {
    pub fn new(part: T, hooks: &Arc<JobHooks>, rules: PartRules) -> Box<Self> {
        Box::new(Self { part, hooks: hooks.clone(), rules, was_kept: Vec::new() })
    }

    fn note_kept(&mut self, items: &[Item]) {
        self.was_kept.clear();
        self.was_kept.extend(items.iter().map(|item| item.status == ItemStatus::Kept));
    }

    /// Judges each record that the part has found bad as a fault of its own.
    fn judge_bad(&self, items: &[Item], is_writer: bool) -> Result<()> {
        for (Item { record, status }, was_kept) in items.iter().zip(&self.was_kept) {
            if let (ItemStatus::Bad(fault), true) = (status, was_kept) {
                let phase =
                    if is_writer { Phase::Write(&[record]) } else { Phase::Process(record) };
                let judged = self.hooks.judge(phase, fault.clone(), &self.rules, None);
                judged.map_err(|it| if is_writer { it } else { it.at(record.label()) })?;
            }
        }
        Ok(())
    }
}

impl Reader for WithListeners<Locked<dyn Reader>> {
    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        self.part.open(at.filter(|it| !it.is_null() || !self.rules.is_user_code))
    }

    fn read(&mut self, record: &mut Record) -> Result<bool> {
        let (hooks, mut is_repeat) = (&*self.hooks, false);
        // Only this thread writes it, and an atomic addition would slow every row.
        hooks.last_item.store(hooks.last_item.load(Relaxed) + 1, Relaxed);
        loop {
            hooks.notify(|it| it.before_read())?;
            let fault = match self.part.read(record) {
                Ok(more) => {
                    return hooks.notify(|it| it.after_read(more.then_some(record))).map(|()| more);
                }
                Err(fault) => fault,
            };
            let skipped = hooks.judge(Phase::Read(record), fault, &self.rules, Some(is_repeat))?;
            skipped.map_or(Ok(()), Err)?;
            is_repeat = true;
            record.clear();
        }
    }

    forward! {
        position(self: &mut Self) -> Result<Position>;
        close(self: &mut Self) -> Result<()>;
        share_done(self: &Self) -> Option<f64>;
        expect(self: &mut Self, names: Vec<String>);
        name(self: &Self) -> String;
        fields(self: &Self) -> Vec<String>;
    }
}

/// The processors behind one name.
pub(super) struct Chain {
    pub processors: Vec<Locked<dyn Processor>>,
    /// Whether listeners and retries need it to take one item at a time.
    pub is_item_by_item: bool,
}

impl Processor for WithListeners<Chain> {
    fn process(&mut self, record: &mut Record) -> Result<bool> {
        let hooks = &*self.hooks;
        let needs_copy = !hooks.listeners.is_empty() || !hooks.spec.no_rollback.include.is_empty();
        let (original, mut is_repeat) = (needs_copy.then(|| record.clone()), false);
        loop {
            hooks.notify(|it| it.before_process(record))?;
            let mut chain = self.part.processors.iter_mut();
            let fault = match chain.try_fold(true, |keep, it| Ok(keep && it.process(record)?)) {
                Ok(keep) => {
                    let (item, result) =
                        (original.as_ref().unwrap_or(record), keep.then_some(&*record));
                    return hooks.notify(|it| it.after_process(item, result)).map(|()| keep);
                }
                Err(fault) => fault,
            };
            original.iter().for_each(|original| record.clone_from(original));
            let skipped =
                hooks.judge(Phase::Process(record), fault, &self.rules, Some(is_repeat))?;
            skipped.map_or(Ok(()), Err)?;
            is_repeat = true;
        }
    }

    fn process_all(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        if self.part.is_item_by_item {
            return batch.retain(|record| self.process(record));
        }
        self.note_kept(batch.items);
        self.part.processors.iter_mut().try_for_each(|it| it.process_all(batch))?;
        self.judge_bad(batch.items, false)
    }

    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        let own = |index| at.and_then(|at| at.get(index)).filter(|it: &&Position| !it.is_null());
        self.part.processors.iter_mut().enumerate().try_for_each(|(index, it)| it.open(own(index)))
    }

    fn position(&mut self) -> Result<Position> {
        self.part.processors.iter_mut().map(|it| it.position()).collect()
    }

    fn close(&mut self) -> Result<()> {
        self.part.processors.iter_mut().try_for_each(|it| it.close())
    }

    fn is_projection(&self) -> bool {
        self.part.processors.iter().all(|it| it.is_projection())
    }

    fn is_confirmed(&self) -> bool {
        self.part.processors.iter().all(|it| it.is_confirmed())
    }

    fn finish(&mut self) -> Result<()> {
        self.part.processors.iter_mut().try_for_each(|it| it.finish())
    }

    fn fields(&mut self, given: Vec<String>) -> Result<Vec<String>> {
        let mut chain = self.part.processors.iter_mut();
        chain.try_fold(
            given,
            |given, it| if given.is_empty() { Ok(given) } else { it.fields(given) },
        )
    }
}

impl Writer for WithListeners<Locked<dyn Writer>> {
    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        self.part.open(at.filter(|it| !it.is_null()))
    }

    fn write(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        fn items<'a>(batch: &'a Batch<'_>) -> Vec<&'a Record> {
            batch.records().collect()
        }
        self.note_kept(batch.items);
        let (hooks, mut is_repeat) = (&*self.hooks, false);
        loop {
            hooks.notify(|it| it.before_write(&items(batch)))?;
            batch.skips_left = hooks.skips_left(&self.rules);
            let Err(fault) = self.part.write(batch) else {
                self.judge_bad(batch.items, true)?;
                return hooks.notify(|it| it.after_write(&items(batch)));
            };
            let skipped =
                hooks.judge(Phase::Write(&items(batch)), fault, &self.rules, Some(is_repeat))?;
            if let Some(fault) = skipped {
                batch.kept().for_each(|item| item.status = ItemStatus::Bad(fault.clone()));
                return Ok(());
            }
            is_repeat = true;
        }
    }

    forward! {
        names(self: &Self) -> Vec<String>;
        position(self: &mut Self) -> Result<Position>;
        finish(self: &mut Self) -> Result<()>;
        close(self: &mut Self) -> Result<()>;
        expect(self: &mut Self, fields: Vec<String>);
        take_discarded(self: &mut Self) -> u64;
        doubt(self: &Self) -> Option<&str>;
    }
}
