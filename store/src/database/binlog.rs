//! MySQL cannot log a write as a statement under READ COMMITTED, and refuses the write instead.

use rowcall_schema::Mismatch;

use crate::{Database, Dialect, Result};

pub(crate) const STATEMENT_FORMAT: &str = "the server's binlog_format is STATEMENT, under which \
    it refuses Rowcall's writes; set binlog_format to ROW or MIXED";

const LOGS_STATEMENTS: &str = "SELECT CAST(DATABASE() AS CHAR) FROM DUAL \
    WHERE @@log_bin AND @@sql_log_bin AND @@binlog_format = 'STATEMENT'";

/// MariaDB and MySQL each read only one of the two names.
const READS_COMMITTED: &str = "/*M! @@tx_isolation */ /*!80000 @@transaction_isolation */ \
    IN ('READ-COMMITTED', 'READ-UNCOMMITTED')";

impl Database {
    /// Fails if the server would refuse writes because of its binary log. Rowcall's own sessions
    /// choose READ COMMITTED, while a source's keep the server's isolation level.
    pub(crate) async fn check_binlog(&self, is_source: bool) -> Result<()> {
        if self.dialect() != Dialect::MySql {
            return Ok(());
        }
        let mut driver = self.connect().await?;
        let condition = if is_source { READS_COMMITTED } else { "TRUE" };
        let sql = format!("{LOGS_STATEMENTS} AND {condition}");
        let Some(row) = driver.fetch_unprepared(&sql).await?.pop() else { return Ok(()) };
        let name = row.string(0)?;
        // The log may leave this database out. A login that may not ask is told the worst.
        for sql in ["SHOW MASTER STATUS", "SHOW BINARY LOG STATUS"] {
            let Some(status) = driver.fetch_unprepared(sql).await.unwrap_or_default().pop() else {
                continue;
            };
            let (logged, ignored) = (status.string(2)?, status.string(3)?);
            let is_in = |list: &str| list.split(',').any(|it| it == name);
            if if logged.is_empty() { is_in(&ignored) } else { !is_in(&logged) } {
                return Ok(());
            }
        }
        Err(Mismatch::Unfit(STATEMENT_FORMAT.to_owned()).into())
    }
}
