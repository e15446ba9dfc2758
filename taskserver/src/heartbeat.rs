//! The sign of life, on a thread, a runtime and a connection that no task can block.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use rowcall_common::exchange::{Heartbeat, Revoked};
use rowcall_common::progress::TaskProgress;
use rowcall_common::task::{NodeRef, Signal};
use rowcall_store::Line;

use crate::attempt::Attempt;
use crate::backoff::Outage;
use crate::lock;
use crate::membership::Membership;

const BEATS_PER_LEASE: u32 = 20;

/// Each log is a statement of its own, and must not hold the next beat up.
const LOGS_PER_BEAT: usize = 16;

/// Beats until the future is dropped or the server's claims are revoked.
pub(crate) async fn beat(mut line: Line, membership: Arc<Membership>) {
    let lease = membership.server.lease;

    let mut outage = Outage::of("the heartbeat");
    for number in 1.. {
        let sent = Instant::now();
        let printers = longest_unstored(&membership);
        let logs = printers.iter().filter_map(|it| lock(&it.log).snapshot(&it.task)).collect();
        let (draining, progress) = (membership.drain.is_cancelled(), progress(&membership));
        let heartbeat = Heartbeat { draining, logs, progress };
        match line.heartbeat(&membership.server.id, &heartbeat).await {
            Ok(Ok(pulse)) => {
                outage.succeeded();
                deliver(&pulse.signals, &membership);
                membership.confirm(sent);
                for (attempt, log) in printers.iter().zip(&heartbeat.logs) {
                    lock(&attempt.log).stored = (log.size, number);
                }
            }
            Ok(Err(Revoked)) => return membership.revoke(),
            Err(error) => outage.failed(&error),
        }
        tokio::time::sleep_until((sent + lease / BEATS_PER_LEASE).into()).await;
    }
}

/// The attempts whose logs have grown, those first that have waited longest.
fn longest_unstored(membership: &Membership) -> Vec<Arc<Attempt>> {
    let claims = lock(&membership.claims);
    let mut grown: Vec<_> =
        claims.attempts().filter(|it| lock(&it.log).has_grown()).cloned().collect();
    drop(claims);
    grown.sort_by_cached_key(|attempt| lock(&attempt.log).stored.1);
    grown.truncate(LOGS_PER_BEAT);
    grown
}

fn progress(membership: &Membership) -> Vec<TaskProgress> {
    let of = |it: &Arc<Attempt>| {
        let progress = **lock(&it.progress).as_ref()?;
        Some(TaskProgress { id: it.task.id(), path: it.task.path(), progress })
    };
    lock(&membership.claims).attempts().filter_map(of).collect()
}

fn deliver(signals: &[Signal], membership: &Membership) {
    if signals.is_empty() {
        return;
    }
    let mut by_node = HashMap::<NodeRef, Vec<&Signal>>::new();
    for signal in signals {
        by_node.entry(signal.span.node).or_default().push(signal);
    }
    for attempt in lock(&membership.claims).attempts() {
        let id = attempt.task.id();
        let signals = by_node.get(&id.node).into_iter().flatten();
        signals.filter(|it| it.span.contains(&id)).for_each(|it| attempt.obey(it.request));
    }
}
