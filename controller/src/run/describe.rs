//! A run's lasting state as text, by which tests compare memory with storage.

use std::fmt::Write;

use super::Run;

impl Run {
    pub fn describe(&self) -> String {
        let Self { identity, request, status, execution, admitted, .. } = self;
        let Self { halt, end, message, amendments, sources, .. } = self;
        let mut text = format!(
            "{identity:?} {} {request:?} {status} {execution} {admitted} {halt:?} {end:?} {message:?} {amendments:?} {sources:?} {} {} {:?}\n",
            self.plan.id,
            self.last_part,
            self.attempt_log.pages,
            self.attempt_log.latest()
        );
        let _ = writeln!(text, "{:?} {:?}", self.uniqueness, self.own_locks);
        let mut scopes: Vec<_> = self.scopes.values().collect();
        scopes.sort_by_key(|scope| scope.id);
        for scope in scopes {
            let super::Scope { id, path, map, parent, progress, .. } = scope;
            let _ = writeln!(text, "{id} {path} {map} {parent:?} {progress:?}");
            for (id, node) in scope.node_ids().zip(scope.all_nodes()) {
                let times = node.status.map(|_| (node.start, node.end));
                let counts = (node.total, node.done, node.failed);
                let inner = serde_json::to_string(&node.state).unwrap();
                let outputs = node.state.outputs.as_ref().map(|it| it.lists());
                let split = node.state.split.as_ref().map(|it| &it.value);
                let rest = (node.status, counts, times, &node.message, outputs, split);
                let _ = writeln!(text, "  {} {inner} {rest:?}", self.path(id));
            }
        }
        text
    }
}
