//! A `sql` task that a test can stall in the middle of its transaction.

use rowcall_testkit::{Connection, Database, Kind, Project, wait_until};

/// Short enough to wait out, and long enough that a loaded machine does not miss it.
pub const LEASE: std::time::Duration = std::time::Duration::from_secs(3);

/// The source `bank`, whose table `ledger` has no key, so that a repeated entry would show.
pub struct Bank(pub Database);

impl Bank {
    /// Names the source in the settings, with the short lease.
    pub fn open(p: &Project) -> Self {
        let bank = Database::new(p.kind);
        bank.sql(
            "CREATE TABLE ledger (entry VARCHAR(50));
             CREATE TABLE gate (n INTEGER); INSERT INTO gate VALUES (0)",
        );
        p.settings(&format!("lease = '{LEASE:?}'\nsources.bank = '{}'", bank.url));
        p.rowcall(&["migrate", "--source", "bank"]).ok();
        Self(bank)
    }

    /// Defines `POST`, which inserts its `entry` and then runs `more`.
    pub fn post_and(more: &str) -> String {
        format!(
            "[tasks.POST]\nkind = 'sql'\nsource = 'bank'\n\
             sql = \"insert into ledger values (:entry); {more}\""
        )
    }

    /// A `POST` that stalls after its insert, while the returned session lives. On SQLite, which has
    /// no row to lock, it stalls for ever.
    pub fn stalling_post(&self) -> (String, Connection) {
        let session = self.0.connect();
        if self.0.kind == Kind::Sqlite {
            let endless = "with recursive r(n) as (select 1 union all select n from r) select max(n) as n from r";
            return (Self::post_and(endless), session);
        }
        session.sql("BEGIN; UPDATE gate SET n = 1");
        (Self::post_and("update gate set n = 2"), session)
    }

    /// Whether a `POST` is stalled in the database.
    pub fn is_stalled(&self) -> bool {
        if self.0.kind == Kind::Sqlite {
            let write = "PRAGMA busy_timeout = 200; BEGIN IMMEDIATE; ROLLBACK";
            return self.0.connect().try_rows(write).is_err();
        }
        self.0.statements("update gate%") > 0
    }

    #[track_caller]
    pub fn wait_for_stall(&self) {
        wait_until("the statement to stall", || self.is_stalled());
    }

    pub fn entries(&self) -> Vec<String> {
        self.0.rows("SELECT entry FROM ledger ORDER BY entry")
    }
}
