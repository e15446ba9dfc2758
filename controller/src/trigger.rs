//! Checking the rows of triggers.

use rowcall_common::Text;
use rowcall_common::definitions::{Definitions, Fault, RowKey, TriggerRow};
use rowcall_common::text::{did_you_mean, quoted};
use rowcall_common::trigger::FILE_PARAM;

use crate::columns;

/// Everything that is wrong with a trigger, given the ids of all maps.
pub fn faults(row: &TriggerRow, maps: &[Text]) -> Vec<String> {
    let checks = [
        columns::id_prefix(&row.triggerid),
        columns::id("nodemapid", &row.nodemapid),
        columns::id("watch", &row.watch),
        columns::integer("enabled", &row.enabled, 0..=1).map(drop),
        columns::params(&row.params).and_then(|params| match params.get(FILE_PARAM) {
            Some(_) => Err(format!("params may not have {FILE_PARAM}, which each event gets")),
            None => Ok(()),
        }),
    ];
    let mut faults: Vec<_> = checks.into_iter().filter_map(Result::err).collect();
    let map = row.nodemapid.trim();
    if !map.is_empty() && !maps.iter().any(|id| id == map) {
        faults.push(format!("there is no map {}{}", quoted(map), did_you_mean(map, maps)));
    }
    faults
}

pub(crate) fn check(definitions: &Definitions) -> Vec<Fault> {
    let maps: Vec<_> = definitions.maps.iter().map(|map| map.nodemapid.clone()).collect();
    let of_row = |row: &TriggerRow| {
        let key = RowKey::Trigger { triggerid: row.triggerid.clone() };
        faults(row, &maps).into_iter().map(move |cause| Fault { row: key.clone(), cause })
    };
    definitions.triggers.iter().flat_map(of_row).collect()
}
