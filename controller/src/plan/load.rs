//! Loads plans from the database, and caches them.

use std::sync::Arc;

use rowcall_common::definitions::{Definitions, Fault};
use rowcall_common::{Params, Text};
use rowcall_store::{Damage, Error, KeyValue, Result, Store};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Plan, compile, summarize};

/// A cache is emptied when it has this many entries.
const CACHED: usize = 2000;

/// Compiles today's definitions of a stored map.
pub async fn load(store: &mut Store, nodemapid: &str) -> Result<Result<Plan, Vec<Fault>>> {
    let Some(rows) = read(store, &mut vec![nodemapid.into()]).await? else {
        return Ok(Err(vec![Fault::too_many_steps(nodemapid)]));
    };
    match compile(&rows, nodemapid) {
        // Suggesting a correction for a misspelt id needs the rows of all maps.
        Err(_) => Ok(compile(&store.all_definitions().await?, nodemapid)),
        plan => Ok(plan),
    }
}

/// Reads `maps`, adds their sub-maps and repeats until none is new, so that all rows come from one
/// snapshot. Returns `None` if the maps have too many steps to be worth reading.
async fn read(store: &mut Store, maps: &mut Vec<Text>) -> Result<Option<Definitions>> {
    loop {
        let ids: Vec<_> = maps.iter().map(Text::as_str).collect();
        let Some(rows) = store.definitions_of(&ids).await? else { return Ok(None) };
        let mut known: FxHashSet<Text> = maps.iter().cloned().collect();
        let count = maps.len();
        let sub_maps = rows.tree.iter().chain(&rows.layers).filter(|row| row.is_sub_map());
        let ids = sub_maps.map(|row| Text::from(row.sourceid.trim()));
        maps.extend(ids.filter(|id| known.insert(id.clone())));
        if maps.len() == count {
            return Ok(Some(rows));
        }
    }
}

struct Compiled {
    maps: Vec<Text>,
    rows: Definitions,
    plan: Result<Arc<Plan>, String>,
}

/// A cache of plans, so that each is compiled or parsed only once.
#[derive(Default)]
pub(crate) struct Plans {
    compiled: FxHashMap<Text, Compiled>,
    stored: FxHashMap<Text, Arc<Plan>>,
    system_properties: Params,
    /// For a preview: a plan that stands in for today's definitions of its map.
    unstored: Option<Arc<Plan>>,
    damage: Vec<Damage>,
}

impl Plans {
    pub fn new(system_properties: Params) -> Self {
        Self { system_properties, ..Self::default() }
    }

    /// Takes this plan for today's definitions of its map, whatever the tables hold.
    pub fn assuming(self, plan: Plan) -> Self {
        let plan = plan.with_system_properties(&self.system_properties);
        Self { unstored: Some(Arc::new(plan)), ..self }
    }

    /// The plan of today's definitions, or what is wrong with them.
    pub async fn current(
        &mut self,
        store: &mut Store,
        nodemapid: &str,
    ) -> Result<Result<Arc<Plan>, String>> {
        if let Some(plan) = self.unstored.as_ref().filter(|plan| plan.root().id == nodemapid) {
            return Ok(Ok(plan.clone()));
        }
        let cached = self.compiled.remove(nodemapid);
        let mut maps = cached.as_ref().map_or_else(|| vec![nodemapid.into()], |it| it.maps.clone());
        let mut rows = read(store, &mut maps).await?;
        if rows.is_none() && cached.is_some() {
            // The cached list may still name former sub-maps, whose steps do not count.
            maps.truncate(1);
            rows = read(store, &mut maps).await?;
        }
        let Some(rows) = rows else {
            return Ok(Err(summarize(&[Fault::too_many_steps(nodemapid)])));
        };
        let plan = match cached {
            Some(cached) if cached.rows == rows => cached.plan,
            _ => compile(&rows, nodemapid)
                .map(|plan| Arc::new(plan.with_system_properties(&self.system_properties)))
                .map_err(|faults| summarize(&faults)),
        };
        if self.compiled.len() >= CACHED {
            self.compiled.clear();
        }
        self.compiled.insert(nodemapid.into(), Compiled { maps, rows, plan: plan.clone() });
        Ok(plan)
    }

    /// The rows of `bt_plans` that have been found damaged since the last call.
    pub fn take_damage(&mut self) -> Vec<Damage> {
        std::mem::take(&mut self.damage)
    }

    /// The plan that an event started with. Its id is the hash of its content, so if its row is
    /// missing or damaged and the map has not changed, today's plan is the very same.
    pub async fn stored(
        &mut self,
        store: &mut Store,
        planid: &Text,
        eventid: &str,
    ) -> Result<Arc<Plan>> {
        if let Some(plan) = self.stored.get(planid) {
            return Ok(plan.clone());
        }
        let plan = match self.read_stored(store, planid).await {
            Err(error @ Error::Damaged { .. }) => {
                let Some(row) = store.event(eventid).await? else { return Err(error) };
                let today = self.current(store, row.nodemapid.trim()).await?;
                today.ok().filter(|plan| plan.id == *planid).ok_or(error)?
            }
            plan => plan?,
        };
        if self.stored.len() >= CACHED {
            self.stored.clear();
        }
        self.stored.insert(planid.clone(), plan.clone());
        Ok(plan)
    }

    async fn read_stored(&mut self, store: &mut Store, planid: &Text) -> Result<Arc<Plan>> {
        let document = store.plan_document(planid).await?;
        rowcall_store::StoredFormat::PLAN.check_json(&document)?;
        Plan::from_document(&document).map(Arc::new).map_err(|cause| {
            let key = [("planid", KeyValue::Text(planid.clone()))];
            let damage = Damage::new("bt_plans", key, &cause, document.as_bytes());
            if !self.damage.contains(&damage) {
                self.damage.push(damage);
            }
            Error::Damaged { table: "bt_plans", cause: format!("plan {planid}: {cause}") }
        })
    }
}
