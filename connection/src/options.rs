//! The defaults and URL rules that the kinds of database have in common.

use std::time::Duration;

use rowcall_common::text::{did_you_mean, quoted};
use url::Url;

use crate::error::{Result, bad_url};

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Twice sqlx's default, because each size of a multi-row statement is prepared separately.
pub const STATEMENT_CACHE: usize = 200;

pub async fn with_timeout<T>(
    limit: Duration,
    connect: impl Future<Output = sqlx::Result<T>>,
) -> sqlx::Result<T> {
    let timed_out = |_| Err(sqlx::Error::Io(std::io::ErrorKind::TimedOut.into()));
    tokio::time::timeout(limit, connect).await.unwrap_or_else(timed_out)
}

/// The last value that the URL gives an option.
pub fn option(url: &Url, key: &str) -> Option<String> {
    url.query_pairs().filter(|(name, _)| name == key).last().map(|(_, value)| value.into_owned())
}

pub fn server_url(text: &str, known_keys: &[&str]) -> Result<Url> {
    let escapes = "in a password, write / as %2F, ? as %3F and # as %23";
    let url = Url::parse(text).map_err(|error| bad_url(format!("{error}; {escapes}")))?;
    // Part of an unescaped password would be read as the host or the database, and be logged.
    let query_has_at = url.query().is_some_and(|query| query.contains('@'));
    if url.path().contains('@') || url.fragment().is_some() || query_has_at {
        return Err(bad_url(format!("it has a stray @ or #; {escapes}, and a later @ as %40")));
    }
    // The driver would ignore a misspelt `sslmode`, and connect without the protection asked for.
    match url.query_pairs().find(|(key, _)| !known_keys.contains(&key.as_ref())) {
        Some((key, _)) => Err(bad_url(format!(
            "{} is not among its options ({}){}",
            quoted(&key),
            known_keys.join(", "),
            did_you_mean(&key, known_keys)
        ))),
        None => Ok(url),
    }
}
