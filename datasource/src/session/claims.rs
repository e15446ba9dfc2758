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

/// The condition for some keys that have the same first part.
fn any_of(keys: &[&CommitKey]) -> String {
    let list: Vec<_> = keys.iter().map(|it| format!("'{}'", it.task)).collect();
    format!("runkey = '{}' AND taskkey IN ({})", keys[0].run, list.join(", "))
}

impl Session {
    /// Gives the key to `owner` unless somebody has it already, and returns who has it.
    pub async fn claim(&mut self, key: &CommitKey, owner: &str) -> Result<String> {
        let claim = Claim { key: key.clone(), owner: owner.to_owned(), replaces: None };
        Ok(self.claim_all(&[claim]).await?.pop().flatten().unwrap_or_default())
    }

    /// Makes each of the claims that nobody has made yet, and returns who has each key.
    pub async fn claim_all(&mut self, claims: &[Claim]) -> Result<Vec<Option<String>>> {
        let table = self.start().await?.commit_table().await?;
        for statement in self.claim_statements(&table, claims) {
            self.connection()?.commit_at_once(&statement).await?;
        }
        let keys: Vec<_> = claims.iter().map(|it| &it.key).collect();
        let owners = self.connection()?.owners(&keys).await?;
        self.finish(owners)
    }

    /// Deletes these claims. The keys must have the same first part.
    pub async fn drop_claims(&mut self, keys: &[&CommitKey]) -> Result<()> {
        let table = self.start().await?.commit_table().await?;
        for some in keys.chunks(CLAIMS_PER_STATEMENT) {
            let delete = format!("DELETE FROM {table} WHERE {}", any_of(some));
            self.connection()?.commit_at_once(&delete).await?;
        }
        self.finish(())
    }

    /// All claims whose keys have the same first part as this one, each with its owner.
    pub async fn claims_beside(&mut self, key: &CommitKey) -> Result<Vec<(CommitKey, String)>> {
        let table = self.start().await?.commit_table().await?;
        let sql = format!("SELECT taskkey, payload FROM {table} WHERE runkey = '{}'", key.run);
        let rows = self.connection()?.select(&sql).await?;
        let claims = rows.iter().map(|row| {
            let task = row.get(0).text.to_owned();
            (CommitKey { run: key.run.clone(), task }, row.get(1).text.to_owned())
        });
        self.finish(claims.collect())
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
        for statement in self.claim_statements(&table, claims) {
            self.connection()?.execute(&statement).await?;
        }
        let keys: Vec<_> = claims.iter().map(|it| &it.key).collect();
        let owners = self.connection()?.owners(&keys).await?;
        Ok(claims
            .iter()
            .zip(owners)
            .position(|(claim, owner)| owner.as_ref() != Some(&claim.owner)))
    }

    fn claim_statements(&self, table: &str, claims: &[Claim]) -> Vec<String> {
        let delete = |Claim { key, replaces, .. }: &Claim| {
            let earlier = self.source.syntax.string(replaces.as_deref()?);
            Some(format!("DELETE FROM {table} WHERE {} AND payload = {earlier}", key.condition()))
        };
        let inserts = claims.chunks(CLAIMS_PER_STATEMENT).map(|it| self.insert_claims(table, it));
        claims.iter().filter_map(delete).chain(inserts).collect()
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
            let sql = format!("SELECT taskkey, payload FROM {table} WHERE {}", any_of(some));
            let rows = self.select(&sql).await?;
            found.extend(
                rows.iter().map(|row| (row.get(0).text.to_owned(), row.get(1).text.to_owned())),
            );
        }
        Ok(keys.iter().map(|key| found.get(&key.task).cloned()).collect())
    }
}
