//! Refuses to go on with a half-done load where its committed rows and the rest would not fit
//! together.

use std::ops::Range;

use rowcall_common::Params;
use rowcall_common::load::{LoadKind, Undo, Undos, describe_rows};
use rowcall_common::text::quoted;

use super::loads::Load;
use super::node::Item;
use super::target::Target;
use super::{Result, Run, Selection};

impl Run {
    /// For a restart that has just been applied, and whose new work has no rows on account.
    pub(super) fn check_going_on(&self, amendments: &Params, undos: &Undos) -> Result {
        let mut tasks = self.open_items();
        // A job makes a step new work only when it reaches it.
        if let Some(ahead) = self.sequencer.work_ahead(self) {
            tasks.retain(|(id, ..)| {
                ahead.iter().any(|it| it.left.is_some() && it.path == self.path(*id))
            });
        }
        self.check_rows_stay_alike(&tasks, amendments)?;
        let today = |load: &Load| undos.get(load.whole.origin.definition.as_ref()?);
        let has_other_table = |load: &Load, _: &Item| {
            let tables =
                today(load).and_then(|it| it.table.as_ref().zip(load.whole.origin.table.as_ref()));
            tables.is_some_and(|(now, earlier)| now != earlier)
        };
        if let Some((path, load)) = self.find_half_done(&tasks, has_other_table) {
            return Err(mixed_rows(&path, &load, "`table`"));
        }
        // A task that has made its commit record `done` would not run its statements again.
        let is_partial = |load: &Load, item: &Item| {
            load.whole.origin.kind == LoadKind::Script
                && today(load).is_none_or(|it| it.undo_for(&load.whole.origin) != Undo::Needless)
                && item.commits == 0
                && item.doubt.is_none()
        };
        let Some((path, load)) = self.find_half_done(&tasks, is_partial) else { return Ok(()) };
        let own_way = load.whole.origin.own_way();
        let definition = load.whole.origin.definition.unwrap_or_default();
        Err(format!(
            "{path} has run statements that commit by themselves, and the restart may insert their \
             rows again. To go forward: SKIP it, if its work is done; give [{definition}] \
             {own_way} (a task server reads this when it starts); or, if the rows are gone or \
             wanted twice, restart with --write-again"
        ))
    }

    /// Refuses amendments by which one of these tasks would write the rest of its rows differently.
    pub(super) fn check_rows_stay_alike(&self, tasks: &[Selection], amendments: &Params) -> Result {
        for (name, value) in amendments.iter() {
            let differs = |load: &Load, _: &Item| {
                let origin = &load.whole.origin;
                origin.row_params.contains(name) && origin.params.get(name) != Some(value)
            };
            let Some((path, load)) = self.find_half_done(tasks, differs) else { continue };
            return Err(mixed_rows(&path, &load, &quoted(name)));
        }
        Ok(())
    }

    /// The path of one of these tasks that has rows and passes the test, and its load.
    fn find_half_done(
        &self,
        tasks: &[Selection],
        test: impl Fn(&Load, &Item) -> bool,
    ) -> Option<(String, Load)> {
        tasks.chunk_by(|a, b| a.0 == b.0).find_map(|tasks| {
            let id = tasks[0].0;
            self.node(id)?.state.written.as_ref()?;
            self.loads_of(id, self.execution).into_iter().find_map(|load| {
                let first_with_rows = |range: &Range<u32>| {
                    let next = load.tasks.partition_point(|(it, _)| it.end <= range.start);
                    Some(load.tasks.get(next)?.0.start.max(range.start))
                        .filter(|it| *it < range.end)
                };
                let mut tested = tasks.iter().filter(|(.., item)| test(&load, item));
                let item = Some(tested.find_map(|(_, range, _)| first_with_rows(range))?);
                Some((self.target_path(Target { node: id, item }), load))
            })
        })
    }
}

/// The refusal to go on with the task at `path` after this parameter or key has changed.
fn mixed_rows(path: &str, load: &Load, changed: &str) -> String {
    format!(
        "{} has committed {} with another value of {changed}, and would write the rest with the new \
         one. To go forward: restart the event with the target {}, which loads all of it anew; or, \
         if the rows are meant to differ, restart it with --write-again and no target",
        load.whole.path,
        describe_rows(load.whole.rows),
        quoted(path)
    )
}
