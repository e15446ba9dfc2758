//! `bt_values`: large parameters, stored once for all tasks of an event that have them.
//!
//! In `bt_tasks` and `bt_claims` they are replaced by a *reference*: a parameter whose name is a
//! NUL and the value's hash. No user's parameter has a NUL in its name. The task server fetches
//! each value once, and puts it back before the task runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowcall_common::limits::LARGE_PARAM_BYTES;
use rowcall_common::task::{POOL, Task, Work};
use rowcall_common::{Params, RunId, Text};

use crate::packing::{pack_large, unpack};
use crate::sql::{Existing, Table, args, table};
use crate::{Error, Result, Store};

const TABLE: Table<3> = table! { bt_values (runid, hash) payload };

const REFERENCE: char = '\0';

/// The rows that a tick's tasks refer to, by run and hash.
#[derive(Default)]
pub(crate) struct Values {
    rows: BTreeMap<(RunId, Text), Vec<u8>>,
    /// What has been hashed already. Tasks mostly share their texts, so comparing is quick.
    known: Vec<(RunId, Params, Text)>,
}

fn hash_of(payload: &[u8]) -> Text {
    blake3::hash(payload).to_hex()[..32].into()
}

impl Values {
    /// Replaces the tasks' large parameters by references.
    pub fn extract(tasks: &mut [Task]) -> Self {
        let mut values = Self::default();
        for alike in tasks.chunk_by_mut(Task::shares_work) {
            if alike[0].work.params.bytes() > LARGE_PARAM_BYTES {
                let work = Arc::new(values.shorten(&alike[0].work));
                alike.iter_mut().for_each(|task| task.work = work.clone());
            }
        }
        values
    }

    /// Each large parameter gets a row. The small ones share one if they are large together.
    fn shorten(&mut self, work: &Work) -> Work {
        let (mut stored, mut small) = (Vec::new(), Params::new());
        for (name, value) in work.params.iter() {
            if value.len() > LARGE_PARAM_BYTES {
                stored.push(Params::from_iter([(name.clone(), value.clone())]));
            } else {
                small.set(name.clone(), value.clone());
            }
        }
        if small.bytes() > LARGE_PARAM_BYTES {
            stored.push(std::mem::take(&mut small));
        }
        for params in stored {
            small.set(format!("{REFERENCE}{}", self.add(work.node.run, params)), "");
        }
        // The pool decides where the task is filed, so it stays with it.
        if let Some(pool) = work.params.get(POOL) {
            small.set(POOL, pool.clone());
        }
        Work { params: small, ..work.clone() }
    }

    fn add(&mut self, run: RunId, params: Params) -> Text {
        let of_run = self.known.iter().rev().take_while(|(other, ..)| *other == run);
        if let Some((.., hash)) = of_run.take(16).find(|(_, other, _)| *other == params) {
            return hash.clone();
        }
        let payload = pack_large(&params, params.bytes());
        let hash = hash_of(&payload);
        self.rows.insert((run, hash.clone()), payload);
        self.known.push((run, params, hash.clone()));
        hash
    }
}

/// The hashes of the values that a claimed task refers to. A NUL sorts first.
pub fn references(work: &Work) -> impl Iterator<Item = &str> {
    work.params.iter().map_while(|(name, _)| name.strip_prefix(REFERENCE))
}

/// The work with the values that it refers to in place of its references.
pub fn with_values<'a>(work: &Work, values: impl IntoIterator<Item = &'a Params>) -> Work {
    let own = work.params.iter().skip(references(work).count());
    let mut params: Params = own.map(|(name, value)| (name.clone(), value.clone())).collect();
    values.into_iter().for_each(|values| params.overlay(values));
    Work { params, ..work.clone() }
}

/// Decodes the payload that was fetched for a hash, which is empty if there is no such row.
pub fn read_value(hash: &str, payload: &[u8]) -> Result<Params> {
    if hash_of(payload) != hash {
        let cause = format!("the one with hash = '{hash}' is missing or has been changed");
        return Err(Error::damaged(TABLE.name, cause));
    }
    unpack(TABLE.name, payload)
}

impl Store {
    /// Stores the values that are missing or have been cut short.
    pub(crate) async fn add_values(&mut self, values: &Values) -> Result<()> {
        for ((run, hash), payload) in &values.rows {
            let sql = "SELECT runid FROM bt_values \
                       WHERE runid = ? AND hash = ? AND OCTET_LENGTH(payload) = ?";
            if self.number(sql, &args![*run, hash, payload.len() as i64]).await?.is_none() {
                self.write_rows(&TABLE, Existing::Replace, &[args![*run, hash, payload]]).await?;
            }
        }
        Ok(())
    }

    pub(crate) async fn value(&mut self, run: RunId, hash: &str) -> Result<Vec<u8>> {
        let sql = "SELECT payload FROM bt_values WHERE runid = ? AND hash = ?";
        let payload = self.read(sql, &args![run, hash], |row| Ok(row.bytes(0)?.to_vec())).await?;
        Ok(payload.into_iter().next().unwrap_or_default())
    }

    pub(crate) async fn delete_values(&mut self, runs: &[RunId]) -> Result<()> {
        self.delete_rows(TABLE.name, "runid", runs).await
    }
}
