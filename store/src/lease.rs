//! `bt_lease`: which controller leads.

use std::ops::Range;

use rowcall_common::{RunId, Text, Timestamp};
use rowcall_schema::{Mismatch, VERSION};
use serde::{Deserialize, Serialize};

use crate::sql::{Existing, Row, Table, args, table};
use crate::{Error, Result, Store};

const TABLE: Table<6> = table! { bt_lease (id) guest, epoch, tick, renewtime, site };

/// The lease row.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lease {
    /// The leader's server id.
    pub holder: Option<Text>,
    /// The leader is temporary: a command that leads while no controller does.
    pub is_temporary: bool,
    pub epoch: i64,
    pub tick: i64,
    pub renewed: Timestamp,
}

/// What the tables held after the last tick. It commits with each tick, so that the next leader can
/// tell whether rows have been deleted or restored since.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    pub last_run: RunId,
    /// How many events have been taken and have not ended.
    pub unfinished: usize,
    /// No unfinished event was taken before this time.
    pub oldest_start: Option<Timestamp>,
    /// The ids in `bt_journal`.
    #[serde(rename = "journal")]
    pub wal: Range<i64>,
}

/// The right to commit the next tick.
#[derive(Debug)]
pub struct Term {
    holder: Text,
    epoch: i64,
    tick: i64,
    pub(crate) task_serial: i64,
    /// No run had a higher id when the term began, even among runs whose rows are gone.
    pub last_run: RunId,
    /// `None` before the first tick on these tables.
    pub inventory: Option<Inventory>,
}

impl Store {
    pub async fn lease(&mut self) -> Result<Lease> {
        let sql = "SELECT holder, guest, epoch, tick, renewtime FROM bt_lease WHERE id = 1";
        let rows = self.read(sql, &[], |row| {
            Ok(Lease {
                holder: row.optional_text(0)?,
                is_temporary: row.int(1)? == 1,
                epoch: row.int(2)?,
                tick: row.int(3)?,
                renewed: row.time(4)?,
            })
        });
        Ok(rows.await?.pop().unwrap_or_default())
    }

    /// A random number that identifies this database, once it has had a leader.
    pub async fn database_id(&mut self) -> Result<i64> {
        Ok(self.number("SELECT site FROM bt_lease WHERE id = 1", &[]).await?.unwrap_or(0))
    }

    /// A later release may have migrated the database since this process started.
    pub(crate) async fn refuse_newer_schema(&mut self) -> Result<()> {
        let schema = self.number("SELECT MAX(version) FROM bt_migrations", &[]).await?;
        match schema.map(|it| it as usize).filter(|it| *it > VERSION) {
            Some(newer) => Err(Mismatch::Newer(newer).into()),
            None => Ok(()),
        }
    }

    /// Raises the epoch and becomes the leader, unless the lease has changed since it was `seen`.
    /// From then on no earlier term can commit, so what is read next stays true.
    pub async fn take_lease(
        &mut self,
        seen: &Lease,
        holder: &Text,
        is_temporary: bool,
    ) -> Result<Option<Term>> {
        self.refuse_newer_schema().await?;
        if seen.epoch == 0 {
            let row = args![1_i64, 0_i64, 0_i64, 0_i64, 0_i64, fastrand::i64(1..)];
            self.write_rows(&TABLE, Existing::Keep, &[row]).await?;
        }
        let sql = "UPDATE bt_lease SET holder = ?, guest = ?, epoch = epoch + 1, tick = 0, renewtime = ? \
                   WHERE id = 1 AND epoch = ? AND (tick = ? OR guest > ?)";
        let (guest, now) = (i64::from(is_temporary), self.database.clock().now().0);
        if self.execute(sql, &args![holder, guest, now, seen.epoch, seen.tick, guest]).await? == 0 {
            return Ok(None);
        }
        let in_runs = self.number("SELECT MAX(runid) FROM bt_runs", &[]).await?;
        let in_purges = self.number("SELECT MAX(runid) FROM bt_purges", &[]).await?;
        let read = |row: &Row| Ok(serde_json::from_slice::<Inventory>(row.bytes(0)?).ok());
        let inventory = self.read("SELECT inventory FROM bt_lease WHERE id = 1", &[], read).await?;
        let inventory = inventory.into_iter().next().flatten();
        // Any of these may have been deleted or restored while a task of a later run still runs. No
        // leader takes an event every microsecond, so the time is above every id.
        let known = [in_runs, in_purges, inventory.as_ref().map(|it| it.last_run)];
        let last_run = known.into_iter().flatten().fold(now, RunId::max);
        Ok(Some(Term {
            holder: holder.clone(),
            epoch: seen.epoch + 1,
            tick: 0,
            task_serial: self.last_task_serial().await?,
            last_run,
            inventory,
        }))
    }

    /// Advances the tick number. After an error, such as [`Error::Deposed`], the term is void.
    pub async fn renew_lease(&mut self, term: &mut Term) -> Result<()> {
        let sql = "UPDATE bt_lease SET tick = tick + 1, renewtime = ?, inventory = ? \
                   WHERE id = 1 AND holder = ? AND epoch = ? AND tick = ?";
        let now = self.database.clock().now().0;
        term.tick += 1;
        let inventory = term.inventory.as_ref().and_then(|it| serde_json::to_string(it).ok());
        let values = args![now, inventory.as_deref(), &term.holder, term.epoch, term.tick - 1];
        self.write_if(sql, &values, || Error::Deposed).await
    }

    /// Lets a standby take over at once.
    pub async fn release_lease(&mut self, holder: &str) -> Result<()> {
        let sql = "UPDATE bt_lease SET holder = NULL WHERE id = 1 AND holder = ?";
        self.execute(sql, &args![holder]).await.map(drop)
    }
}
