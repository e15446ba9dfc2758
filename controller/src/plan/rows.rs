//! Judging single rows.

use std::time::Duration;

use rowcall_common::definitions::{Fault, MapRow, MapType, NodeRow, RelationRow, RowKey};
use rowcall_common::{params, path};

use super::job::Job;
use super::{Condition, Map, Node, Relation, Rerun};
use crate::columns;

/// Notes the faults of one row, so that all of them are told at once.
pub(super) struct Judge<'a> {
    pub row: RowKey,
    pub faults: &'a mut Vec<Fault>,
}

impl Judge<'_> {
    pub fn fault(&mut self, cause: String) {
        self.faults.push(Fault { row: self.row.clone(), cause });
    }

    pub fn value<T: Default>(&mut self, value: Result<T, String>) -> T {
        value.unwrap_or_else(|cause| {
            self.fault(cause);
            T::default()
        })
    }
}

/// The map without its relations.
pub(super) fn map(row: &MapRow, faults: &mut Vec<Fault>) -> Map {
    let mut judge = Judge { row: RowKey::Map { nodemapid: row.nodemapid.clone() }, faults };
    judge.value(columns::id("nodemapid", &row.nodemapid));
    judge.value(columns::integer("type", &row.kind, 0..=MapType::Xjcl as i64));
    let kind = MapType::of(&row.kind);
    let job = if kind.is_job() { job(row, kind, &mut judge) } else { None };
    Map {
        id: row.nodemapid.clone(),
        name: row.name.clone(),
        params: judge.value(columns::params(&row.params)),
        layered: kind == MapType::Layers,
        job,
        maxparallel: judge.value(columns::count("maxparallel", &row.maxparallel)),
        timeout: judge.value(columns::time_limit("timeout", &row.timeout)),
        deadline: judge.value(columns::time_limit("deadline", &row.deadline)),
        ..Map::default()
    }
}

fn job(row: &MapRow, kind: MapType, judge: &mut Judge) -> Option<Box<Job>> {
    match Job::read(&row.document) {
        Ok(job) if job.map_type() == kind => return Some(Box::new(job)),
        Ok(job) => judge.fault(format!("its document is of the type {}", job.map_type().column())),
        Err(_) if row.document.trim().is_empty() => {
            judge.fault(format!("type {} is job XML, and its document is empty", kind.column()));
        }
        Err(flaws) => flaws.iter().for_each(|flaw| judge.fault(flaw.to_string())),
    }
    None
}

pub(super) fn node(row: &NodeRow, faults: &mut Vec<Fault>) -> Node {
    let mut judge = Judge { row: RowKey::Node { nodeid: row.nodeid.clone() }, faults };
    let name = Some(row.name.trim()).filter(|name| !name.is_empty()).unwrap_or(&row.nodeid);
    judge.value(columns::id("name", name));
    let rerun = judge.value(columns::integer("rerun", &row.rerun, 0..=3));
    let maxattempts = judge.value(columns::count("maxattempts", &row.maxattempts));
    let retrydelay = judge.value(columns::delay("retrydelay", &row.retrydelay));
    Node {
        id: row.nodeid.clone(),
        name: name.into(),
        alias: row.alias.clone(),
        params: judge.value(columns::params(&row.params)),
        weight: judge.value(columns::count("weight", &row.weight)).unwrap_or(1),
        rerun: match rerun {
            Some(1) => Rerun::Ignore,
            Some(3) => Rerun::Hold,
            _ => Rerun::Exit,
        },
        maxattempts: maxattempts.unwrap_or(if rerun == Some(2) { 3 } else { 1 }),
        retrydelay: retrydelay.unwrap_or(Duration::from_secs(1)),
        timeout: judge.value(columns::time_limit("timeout", &row.timeout)),
        maxparallel: judge.value(columns::count("maxparallel", &row.maxparallel)),
        once: judge.value(columns::integer("once", &row.once, 0..=1)) == Some(1),
        gate: 0,
    }
}

/// The relation without its body and parents, and whether it runs a sub-map.
pub(super) fn relation(row: &RelationRow, judge: &mut Judge) -> (Relation, bool) {
    judge.value(columns::id("relaid", &row.relaid));
    judge.value(columns::integer("type", &row.kind, 0..=1));
    let is_map = row.is_sub_map();
    if is_map && row.relaid.trim() == path::FINALLY {
        judge.fault(
            "paths that begin with finally/ are the finally nodes'; choose another relaid"
                .to_owned(),
        );
    }
    let splitby = Some(row.splitby.trim()).filter(|name| !name.is_empty());
    if let Some(name) = splitby {
        judge.value(params::check_name(name).map_err(|error| format!("splitby: {error}")));
    }
    let runif = Some(row.runif.trim()).filter(|text| !text.is_empty());
    let relation = Relation {
        key: path::escape(row.relaid.trim()).into(),
        splitby: splitby.map(Into::into),
        runif: judge.value(runif.map(Condition::parse).transpose()),
        ..Relation::default()
    };
    (relation, is_map)
}
