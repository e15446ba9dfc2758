//! Checks and converts single rows.

use std::time::Duration;

use rowcall_common::definitions::{Fault, LockRow, MapRow, MapType, NodeRow, RelationRow, RowKey};
use rowcall_common::template::Template;
use rowcall_common::text::{did_you_mean, quoted};
use rowcall_common::{Text, params, path, pool};

use super::job::Job;
use super::{Condition, Due, Map, Node, Relation, Rerun, When};
use crate::columns;

/// Collects the faults of one row, so that all of them are reported at once.
pub(super) struct RowChecker<'a> {
    pub row: RowKey,
    pub faults: &'a mut Vec<Fault>,
}

impl<'a> RowChecker<'a> {
    pub fn map(id: &Text, faults: &'a mut Vec<Fault>) -> Self {
        Self { row: RowKey::Map { nodemapid: id.clone() }, faults }
    }

    pub fn relation(map: &Map, row: &RelationRow, faults: &'a mut Vec<Fault>) -> Self {
        let (nodemapid, relaid) = (map.id.clone(), row.relaid.clone());
        Self { row: RowKey::Relation { nodemapid, relaid, layered: map.layered }, faults }
    }

    pub fn fault(&mut self, cause: impl Into<String>) {
        self.faults.push(Fault { row: self.row.clone(), cause: cause.into() });
    }

    pub fn value<T: Default>(&mut self, value: Result<T, String>) -> T {
        value.map_err(|cause| self.fault(cause)).unwrap_or_default()
    }
}

/// Each suggestion reads all known ids, so only the first of thousands of faults get one.
pub(super) fn hint<'a>(id: &str, ids: impl Iterator<Item = &'a str>, all: &[Fault]) -> String {
    if all.len() < 20 { did_you_mean(id, ids) } else { String::new() }
}

/// The map without its relations.
pub(super) fn map(row: &MapRow, faults: &mut Vec<Fault>) -> Map {
    let mut checker = RowChecker::map(&row.nodemapid, faults);
    checker.value(columns::id("nodemapid", &row.nodemapid));
    checker.value(columns::integer("type", &row.kind, 0..=MapType::Xjcl as i64));
    let kind = MapType::of(&row.kind);
    let job = if kind.is_job() { job(row, kind, &mut checker) } else { None };
    Map {
        id: row.nodemapid.clone(),
        name: row.name.clone(),
        params: checker.value(columns::params(&row.params)),
        layered: kind == MapType::Layers,
        job,
        maxparallel: checker.value(columns::count("maxparallel", &row.maxparallel)),
        timeout: checker.value(columns::time_limit("timeout", &row.timeout)),
        deadline: checker.value(columns::time_limit("deadline", &row.deadline)),
        due: checker.value(Due::parse(&row.due)),
        unique_by: checker.value(columns::list("unique_by", &row.unique_by, |name| {
            params::check_name(name).map_err(|error| error.to_string())
        })),
        locks: checker.value(lock_names(&row.locks)),
        ..Map::default()
    }
}

fn lock_names(column: &str) -> Result<Vec<Text>, String> {
    columns::list("locks", column, |name| {
        columns::id("a lock's name", name)?;
        // `a;b` would be one lock, which excludes neither `a` nor `b`.
        if name.contains(params::LIST_SEPARATOR) {
            return Err(format!("{} holds a semicolon; separate locks with commas", quoted(name)));
        }
        Ok(())
    })
}

pub(super) fn lock(row: &LockRow, faults: &mut Vec<Fault>) {
    let mut checker = RowChecker { row: RowKey::Lock { lockid: row.lockid.clone() }, faults };
    checker.value(columns::count("holders", &row.holders));
    if Template::new(&row.lockid).first_name().is_some() {
        checker.fault("its name has a placeholder; name each lock as it is once that is filled in");
    }
}

fn pool_of(column: &str, task: &str) -> Result<Option<Text>, String> {
    let Some(name) = Some(Text::from(column.trim())).filter(|it| !it.is_empty()) else {
        return Ok(None);
    };
    pool::check_name(&name)?;
    if !pool::fits(&pool::queue_name(&task.into(), Some(&name))) {
        return Err(
            "the names of its task and its pool are too long together; shorten one".to_owned()
        );
    }
    Ok(Some(name))
}

fn job(row: &MapRow, kind: MapType, checker: &mut RowChecker) -> Option<Box<Job>> {
    match Job::read(&row.document) {
        Ok(job) if job.map_type() == kind => return Some(Box::new(job)),
        Ok(job) => {
            checker.fault(format!("its document is of the type {}", job.map_type().column()))
        }
        Err(_) if row.document.trim().is_empty() => {
            checker.fault(format!("type {} is job XML, and its document is empty", kind.column()));
        }
        Err(errors) => errors.iter().for_each(|error| checker.fault(error.to_string())),
    }
    None
}

pub(super) fn node(row: &NodeRow, faults: &mut Vec<Fault>) -> Node {
    let mut checker = RowChecker { row: RowKey::Node { nodeid: row.nodeid.clone() }, faults };
    let name = Some(row.name.trim()).filter(|name| !name.is_empty()).unwrap_or(&row.nodeid);
    checker.value(columns::id("name", name));
    let rerun = checker.value(columns::integer("rerun", &row.rerun, 0..=3));
    let maxattempts = checker.value(columns::count("maxattempts", &row.maxattempts));
    let retrydelay = checker.value(columns::delay("retrydelay", &row.retrydelay));
    Node {
        id: row.nodeid.clone(),
        name: name.into(),
        alias: row.alias.clone(),
        params: checker.value(columns::params(&row.params)),
        weight: checker.value(columns::count("weight", &row.weight)).unwrap_or(1),
        rerun: match rerun {
            Some(1) => Rerun::Ignore,
            Some(3) => Rerun::Hold,
            _ => Rerun::Exit,
        },
        maxattempts: maxattempts.unwrap_or(if rerun == Some(2) { 3 } else { 1 }),
        retrydelay: retrydelay.unwrap_or(Duration::from_secs(1)),
        timeout: checker.value(columns::time_limit("timeout", &row.timeout)),
        maxparallel: checker.value(columns::count("maxparallel", &row.maxparallel)),
        once: checker.value(columns::integer("once", &row.once, 0..=1)) == Some(1),
        pool: checker.value(pool_of(&row.pool, name)),
        ..Node::default()
    }
}

/// The relation without its body and parents.
pub(super) fn relation(row: &RelationRow, checker: &mut RowChecker) -> Relation {
    checker.value(columns::id("relaid", &row.relaid));
    checker.value(columns::integer("type", &row.kind, 0..=1));
    if row.is_sub_map() && row.relaid.trim() == path::FINALLY {
        checker
            .fault("paths that begin with finally/ are the finally nodes'; choose another relaid");
    }
    let splitby = Some(row.splitby.trim()).filter(|name| !name.is_empty());
    if let Some(name) = splitby {
        checker.value(params::check_name(name).map_err(|error| format!("splitby: {error}")));
    }
    let runif = Some(row.runif.trim()).filter(|text| !text.is_empty());
    Relation {
        key: path::escape(row.relaid.trim()).into(),
        splitby: splitby.map(Into::into),
        runif: checker.value(runif.map(Condition::parse).transpose()),
        when: checker.value(columns::keyword("when", &row.run_when, When::ALL)),
        with: checker.value(row.with_params.parse().map_err(|error| format!("with: {error}"))),
        locks: checker.value(lock_names(&row.locks)),
        ..Relation::default()
    }
}
