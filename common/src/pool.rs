//! Pools: the tasks of a step that names one go only to the task servers that are in it.
//!
//! Ready tasks are filed under a *queue name*, and a server claims the queue names that it lists.
//! That is the task's name, followed by its pool if it has one.

use crate::text::quoted;
use crate::{Text, limits};

/// No task's name can hold this.
const SEPARATOR: char = '\t';

pub const POOL_CHARS: usize = 50;

pub fn check_name(pool: &str) -> Result<(), String> {
    let is_plain = |it: char| it.is_alphanumeric() || "-_.".contains(it);
    if (1..=POOL_CHARS).contains(&pool.chars().count()) && pool.chars().all(is_plain) {
        return Ok(());
    }
    Err(format!(
        "{} is no name for a pool: use 1 to {POOL_CHARS} letters, digits, -, _ and .",
        quoted(pool)
    ))
}

pub fn queue_name(task: &Text, pool: Option<&Text>) -> Text {
    pool.map_or_else(|| task.clone(), |pool| format!("{task}{SEPARATOR}{pool}").into())
}

/// Whether the queue name fits its column.
pub fn fits(queue_name: &str) -> bool {
    queue_name.chars().count() <= limits::ID_CHARS
}

/// The task's name and the pool in a queue name.
pub fn split(queue_name: &str) -> (&str, Option<&str>) {
    queue_name.split_once(SEPARATOR).map_or((queue_name, None), |(task, pool)| (task, Some(pool)))
}

/// Says that nobody claims the tasks of this queue name.
pub fn unserved(queue_name: &str) -> String {
    let (task, pool) = split(queue_name);
    let pool = pool.map(|it| format!(" in the pool {}", quoted(it))).unwrap_or_default();
    format!("no task server{pool} serves the name {}", quoted(task))
}
