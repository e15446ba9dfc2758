//! Many tasks, reports or signals in one row.

use std::sync::Arc;

use rowcall_common::task::{Task, Turn, Work};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// The first byte of every payload says how the rest is written: as postcard, or that behind LZ4.
const PLAIN: u8 = 1;
const COMPRESSED: u8 = 2;

/// Entries of a row are much alike, and a database pays by the byte once they leave its pages.
const WORTH_COMPRESSING: usize = 512;

/// A row takes no further entry once it is this large. One entry alone may be larger.
const ROW_BYTES: usize = 256 * 1024;

pub(crate) fn pack<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let plain = postcard::to_extend(value, vec![PLAIN]).expect("writing to memory cannot fail");
    if plain.len() < WORTH_COMPRESSING {
        return plain;
    }
    [&[COMPRESSED], &lz4_flex::block::compress_prepend_size(&plain[1..])[..]].concat()
}

pub(crate) fn unpack<T: DeserializeOwned>(table: &'static str, payload: &[u8]) -> Result<T> {
    let read =
        |plain: &[u8]| postcard::from_bytes(plain).map_err(|error| Error::damaged(table, error));
    match payload.split_first() {
        Some((&PLAIN, rest)) => read(rest),
        Some((&COMPRESSED, rest)) => read(
            &lz4_flex::block::decompress_size_prepended(rest)
                .map_err(|error| Error::damaged(table, error))?,
        ),
        _ => Err(Error::damaged(table, "its format is unknown")),
    }
}

pub(crate) fn same_node(a: &Task, b: &Task) -> bool {
    Arc::ptr_eq(&a.work, &b.work)
}

/// Writes what neighbouring tasks of one node share only once.
pub(crate) fn pack_tasks(tasks: &[Task]) -> Vec<u8> {
    let groups: Vec<(&Work, Vec<&Turn>)> = tasks
        .chunk_by(same_node)
        .map(|group| (&*group[0].work, group.iter().map(|task| &task.turn).collect()))
        .collect();
    pack(&groups)
}

pub(crate) fn unpack_tasks(table: &'static str, payload: &[u8]) -> Result<Vec<Task>> {
    let groups: Vec<(Arc<Work>, Vec<Turn>)> = unpack(table, payload)?;
    let tasks_of = |(work, turns): (Arc<Work>, Vec<Turn>)| {
        turns.into_iter().map(move |turn| Task { work: work.clone(), turn })
    };
    Ok(groups.into_iter().flat_map(tasks_of).collect())
}

/// About what a task adds to a row, behind `previous`.
pub(crate) fn task_bytes(previous: Option<&Task>, task: &Task) -> usize {
    let shared = previous.is_some_and(|previous| same_node(previous, task));
    let own = task.work.path.len() + task.turn.splitkey.as_ref().map_or(0, |key| key.len());
    let work = || task.work.params.bytes() + task.work.job.as_ref().map_or(0, |call| call.len());
    task.work.eventid.len() + own + if shared { 0 } else { work() }
}

/// Cuts entries into rows of at most `most`, given the bytes that each adds behind the one before.
pub(crate) fn rows<T>(
    mut entries: &[T],
    most: usize,
    bytes: impl Fn(Option<&T>, &T) -> usize,
) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let mut total = bytes(None, entries.first()?);
        let fits = |pair: &&[T]| {
            let added = bytes(Some(&pair[0]), &pair[1]);
            total += added;
            total <= ROW_BYTES
        };
        let count = 1 + entries.windows(2).take(most - 1).take_while(fits).count();
        entries.split_off(..count)
    })
}
