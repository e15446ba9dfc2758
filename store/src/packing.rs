//! Serializes many tasks, reports or signals into one row.

use std::borrow::Cow;

use rowcall_common::task::{Task, grouped};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A payload's first byte says whether the rest is plain postcard, or compressed with LZ4.
const PLAIN: u8 = 1;
const COMPRESSED: u8 = 2;

/// A row's entries compress well, and a database slows down once a row outgrows a page.
const MIN_COMPRESSED_BYTES: usize = 512;

/// The best ratio that LZ4 can reach. It bounds the size that a damaged payload may claim.
const BEST_RATIO: usize = 256;

/// A row takes no further entry once it is this large. One entry alone may be larger.
const ROW_BYTES: usize = 256 * 1024;

pub fn pack<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let plain = postcard::to_extend(value, vec![PLAIN]).expect("writing to memory cannot fail");
    if plain.len() < MIN_COMPRESSED_BYTES { plain } else { pack_bytes(&plain[1..]) }
}

/// Packs a value of about `bytes` bytes without compressing it, which would need too much memory.
pub(crate) fn pack_large<T: Serialize>(value: &T, bytes: usize) -> Vec<u8> {
    let mut payload = Vec::with_capacity(bytes + MIN_COMPRESSED_BYTES);
    payload.push(PLAIN);
    postcard::to_extend(value, payload).expect("writing to memory cannot fail")
}

pub(crate) fn pack_bytes(bytes: &[u8]) -> Vec<u8> {
    [&[COMPRESSED], &lz4_flex::block::compress_prepend_size(bytes)[..]].concat()
}

pub fn unpack<T: DeserializeOwned>(table: &'static str, payload: &[u8]) -> Result<T> {
    postcard::from_bytes(&unpack_bytes(table, payload)?)
        .map_err(|error| Error::damaged(table, error))
}

pub(crate) fn unpack_bytes<'a>(table: &'static str, payload: &'a [u8]) -> Result<Cow<'a, [u8]>> {
    match payload.split_first() {
        Some((&PLAIN, rest)) => Ok(rest.into()),
        Some((&COMPRESSED, rest)) => {
            let damaged = |error| Error::damaged(table, error);
            let (size, rest) = lz4_flex::block::uncompressed_size(rest).map_err(damaged)?;
            let bytes = lz4_flex::block::decompress(rest, size.min(rest.len() * BEST_RATIO));
            match bytes.map_err(damaged)? {
                bytes if bytes.len() == size => Ok(bytes.into()),
                _ => Err(Error::damaged(table, "it is cut short")),
            }
        }
        _ => {
            Err(Error::damaged(table, "its format is unknown; a later Rowcall may have written it"))
        }
    }
}

pub(crate) fn pack_tasks(tasks: &[Task]) -> Vec<u8> {
    #[derive(Serialize)]
    struct Tasks<'a>(#[serde(with = "grouped")] &'a [Task]);
    pack(&Tasks(tasks))
}

pub(crate) fn unpack_tasks(table: &'static str, payload: &[u8]) -> Result<Vec<Task>> {
    #[derive(Deserialize)]
    struct Tasks(#[serde(with = "grouped")] Vec<Task>);
    Ok(unpack::<Tasks>(table, payload)?.0)
}

/// Estimates the bytes that a task adds to a row after `previous`.
pub(crate) fn task_bytes(previous: Option<&Task>, task: &Task) -> usize {
    let shared = previous.is_some_and(|previous| previous.shares_work(task));
    let own = task.work.path.len() + task.spec.splitkey.as_ref().map_or(0, |key| key.len());
    let work = || task.work.params.bytes() + task.work.job.as_ref().map_or(0, |call| call.len());
    task.work.eventid.len() + own + if shared { 0 } else { work() }
}

/// Splits entries into rows. `bytes` gives the size that an entry adds after the one before it.
pub(crate) fn rows<T>(
    mut entries: &[T],
    max_entries: usize,
    bytes: impl Fn(Option<&T>, &T) -> usize,
) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let mut total = bytes(None, entries.first()?);
        let fits = |pair: &&[T]| {
            let added = bytes(Some(&pair[0]), &pair[1]);
            total += added;
            total <= ROW_BYTES
        };
        let count = 1 + entries.windows(2).take(max_entries - 1).take_while(fits).count();
        entries.split_off(..count)
    })
}
