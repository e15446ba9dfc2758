//! Claims: rows of `bt_marks` that give something, such as a file, to whoever inserts them first.

use std::collections::HashMap;

use super::{Connection, Session};
use crate::error::Result;
use crate::fence::{CommitKey, FORMAT};

const CLAIMS_PER_STATEMENT: usize = 500;

/// A claim to make, in place of the one that `replaces` has.
pub struct Claim {
    pub key: CommitKey,
    pub owner: String,
    pub replaces: Option<String>,
}

impl Session {
    /// Gives the key to `owner` unless somebody has it already, and returns who has it.
    pub async fn claim(&mut self, key: &CommitKey, owner: &str) -> Result<String> {
        let claim = Claim { key: key.clone(), owner: owner.to_owned(), replaces: None };
        let table = self.start().await?.commit_table().await?;
        let insert = self.insert_claims(&table, &[claim]);
        let connection = self.connection()?;
        connection.commit_at_once(&insert).await?;
        let owner = connection.owners(&[key]).await?.pop().flatten();
        self.finish(owner.unwrap_or_default())
    }

    /// Who has each of these keys.
    pub async fn owners(&mut self, keys: &[&CommitKey]) -> Result<Vec<Option<String>>> {
        let owners = self.start().await?.owners(keys).await?;
        self.finish(owners)
    }

    /// Makes the claims in the chunk's transaction, and returns the index of one that somebody else
    /// has. It waits for any other transaction that is making one of them.
    pub async fn claim_in_chunk(&mut self, claims: &[Claim]) -> Result<Option<usize>> {
        let table = self.connection()?.commit_table().await?;
        for Claim { key, replaces, .. } in claims {
            let Some(earlier) = replaces.as_deref().map(|it| self.source.syntax.string(it)) else {
                continue;
            };
            let delete =
                format!("DELETE FROM {table} WHERE {} AND payload = {earlier}", key.condition());
            self.connection()?.execute(&delete).await?;
        }
        for some in claims.chunks(CLAIMS_PER_STATEMENT) {
            let insert = self.insert_claims(&table, some);
            self.connection()?.execute(&insert).await?;
        }
        let keys: Vec<_> = claims.iter().map(|it| &it.key).collect();
        let owners = self.connection()?.owners(&keys).await?;
        Ok(claims
            .iter()
            .zip(owners)
            .position(|(claim, owner)| owner.as_ref() != Some(&claim.owner)))
    }

    fn insert_claims(&self, table: &str, claims: &[Claim]) -> String {
        let syntax = self.source.syntax;
        let row = |Claim { key: CommitKey { run, task }, owner, .. }: &Claim| {
            format!("('{run}', '{task}', {FORMAT}, 0, 'done', {})", syntax.string(owner))
        };
        format!(
            "INSERT INTO {table} (runkey, taskkey, format, fence, state, payload) VALUES {} {}",
            claims.iter().map(row).collect::<Vec<_>>().join(", "),
            syntax.keep_existing_record
        )
    }
}

impl Connection {
    /// The keys must have the same first part.
    async fn owners(&mut self, keys: &[&CommitKey]) -> Result<Vec<Option<String>>> {
        let (table, mut found) = (self.commit_table().await?, HashMap::new());
        for some in keys.chunks(CLAIMS_PER_STATEMENT) {
            let list: Vec<_> = some.iter().map(|it| format!("'{}'", it.task)).collect();
            let (run, list) = (&some[0].run, list.join(", "));
            let sql = format!(
                "SELECT taskkey, payload FROM {table} WHERE runkey = '{run}' AND taskkey IN ({list})"
            );
            let rows = self.select(&sql).await?;
            found.extend(
                rows.iter().map(|row| (row.get(0).text.to_owned(), row.get(1).text.to_owned())),
            );
        }
        Ok(keys.iter().map(|key| found.get(&key.task).cloned()).collect())
    }
}
