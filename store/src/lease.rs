//! `bt_lease`: which controller leads.

use rowcall_common::{RunId, Text, Timestamp};
use rowcall_schema::{Mismatch, VERSION};

use crate::sql::{Existing, Table, args};
use crate::{Error, Result, Store};

const TABLE: Table<6> = Table {
    name: "bt_lease",
    columns: ["id", "guest", "epoch", "tick", "renewtime", "site"],
    keys: 1,
};

/// The lease row.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lease {
    /// The leader's server id.
    pub holder: Option<Text>,
    /// The leader is a command that stands in while no controller wants to lead.
    pub guest: bool,
    pub epoch: i64,
    pub tick: i64,
    pub renewed: Timestamp,
}

/// The right to commit the next tick.
#[derive(Debug)]
pub struct Term {
    holder: Text,
    epoch: i64,
    tick: i64,
    pub(crate) task_serial: i64,

    /// The highest run id in use when the term began, but for those in the journal.
    pub last_run: RunId,
}

impl Store {
    pub async fn lease(&mut self) -> Result<Lease> {
        let sql = "SELECT holder, guest, epoch, tick, renewtime FROM bt_lease WHERE id = 1";
        let rows = self.read(sql, &[], |row| {
            Ok(Lease {
                holder: row.optional_text(0)?,
                guest: row.int(1)? == 1,
                epoch: row.int(2)?,
                tick: row.int(3)?,
                renewed: row.time(4)?,
            })
        });
        Ok(rows.await?.pop().unwrap_or_default())
    }

    /// What tells this database from others, once it has had a leader.
    pub async fn site(&mut self) -> Result<i64> {
        Ok(self.number("SELECT site FROM bt_lease WHERE id = 1", &[]).await?.unwrap_or(0))
    }

    /// Raises the epoch and becomes the leader, unless the lease has changed since it was `seen`.
    /// From then on no earlier term can commit, so what is read next stays true.
    pub async fn take_lease(
        &mut self,
        seen: &Lease,
        holder: &Text,
        guest: bool,
    ) -> Result<Option<Term>> {
        // A later release may have migrated the database since this process started.
        let schema = self.number("SELECT MAX(version) FROM bt_migrations", &[]).await?;
        if let Some(newer) = schema.map(|it| it as usize).filter(|it| *it > VERSION) {
            return Err(Mismatch::Newer(newer).into());
        }
        if seen.epoch == 0 {
            let row = args![1_i64, 0_i64, 0_i64, 0_i64, 0_i64, fastrand::i64(1..)];
            self.write_rows(&TABLE, Existing::Keep, &[row]).await?;
        }
        let sql = "UPDATE bt_lease SET holder = ?, guest = ?, epoch = epoch + 1, tick = 0, renewtime = ? \
                   WHERE id = 1 AND epoch = ? AND (tick = ? OR guest > ?)";
        let (guest, now) = (i64::from(guest), self.database.clock().now().0);
        if self.execute(sql, &args![holder, guest, now, seen.epoch, seen.tick, guest]).await? == 0 {
            return Ok(None);
        }
        let in_runs = self.number("SELECT MAX(runid) FROM bt_runs", &[]).await?;
        let in_purges = self.number("SELECT MAX(runid) FROM bt_purges", &[]).await?;

        Ok(Some(Term {
            holder: holder.clone(),
            epoch: seen.epoch + 1,
            tick: 0,
            task_serial: self.last_task_serial().await?,
            last_run: in_runs.max(in_purges).unwrap_or(0),
        }))
    }

    /// Counts a tick. After an error, such as [`Error::Deposed`], the term is void.
    pub async fn renew_lease(&mut self, term: &mut Term) -> Result<()> {
        let sql = "UPDATE bt_lease SET tick = tick + 1, renewtime = ? \
                   WHERE id = 1 AND holder = ? AND epoch = ? AND tick = ?";
        let now = self.database.clock().now().0;
        term.tick += 1;
        self.write_if(sql, &args![now, &term.holder, term.epoch, term.tick - 1], || Error::Deposed)
            .await
    }

    /// Lets a standby take over at once.
    pub async fn release_lease(&mut self, holder: &str) -> Result<()> {
        let sql = "UPDATE bt_lease SET holder = NULL WHERE id = 1 AND holder = ?";
        self.execute(sql, &args![holder]).await.map(drop)
    }
}
