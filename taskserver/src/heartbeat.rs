//! The heartbeat. It has its own thread, runtime and connection, so that no task can block it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use rowcall_common::exchange::{Heartbeat, Revoked};
use rowcall_common::progress::TaskProgress;
use rowcall_common::task::{NodeRef, Signal};
use rowcall_store::Channel;

use crate::attempt::Attempt;
use crate::claims::Claims;
use crate::lock;
use crate::membership::Membership;
use rowcall_common::retry::Outage;

const BEATS_PER_LEASE: u32 = 20;

/// Storing a log takes one statement, and too many would delay the next heartbeat.
const LOGS_PER_BEAT: usize = 16;

/// Beats until the future is dropped or the server's claims are revoked.
pub(crate) async fn beat(
    mut line: Channel,
    membership: Arc<Membership>,
    claims: Arc<Mutex<Claims>>,
) {
    let lease = membership.server.lease;
    let mut outage = Outage::of("the heartbeat");
    for number in 1.. {
        let sent = Instant::now();
        let attempts = logs_to_store(&claims);
        let logs = attempts.iter().filter_map(|it| lock(&it.log).snapshot(&it.task)).collect();
        let (draining, progress) = (membership.drain.is_cancelled(), progress(&claims));
        let heartbeat = Heartbeat { draining, logs, progress };
        match line.heartbeat(&membership.server.id, &heartbeat).await {
            Ok(Ok(reply)) => {
                outage.succeeded();
                deliver(&reply.signals, &claims);
                membership.confirm(sent);
                for (attempt, log) in attempts.iter().zip(&heartbeat.logs) {
                    let mut own = lock(&attempt.log);
                    (own.stored_size, own.stored_by) = (log.size, number);
                }
            }
            Ok(Err(Revoked)) => return membership.revoke(),
            Err(error) => outage.failed(&error),
        }
        tokio::time::sleep_until((sent + lease / BEATS_PER_LEASE).into()).await;
    }
}

/// The attempts whose logs have grown. Those that were stored longest ago come first.
fn logs_to_store(claims: &Mutex<Claims>) -> Vec<Arc<Attempt>> {
    let claims = lock(claims);
    let mut grown: Vec<_> =
        claims.attempts().filter(|it| lock(&it.log).has_grown()).cloned().collect();
    drop(claims);
    grown.sort_by_cached_key(|attempt| lock(&attempt.log).stored_by);
    grown.truncate(LOGS_PER_BEAT);
    grown
}

fn progress(claims: &Mutex<Claims>) -> Vec<TaskProgress> {
    let of = |it: &Arc<Attempt>| {
        let progress = **lock(&it.progress).as_ref()?;
        Some(TaskProgress { id: it.task.id(), path: it.task.path(), progress })
    };
    lock(claims).attempts().filter_map(of).collect()
}

fn deliver(signals: &[Signal], claims: &Mutex<Claims>) {
    if signals.is_empty() {
        return;
    }
    let mut by_node = HashMap::<NodeRef, Vec<&Signal>>::new();
    for signal in signals {
        by_node.entry(signal.span.node).or_default().push(signal);
    }
    for attempt in lock(claims).attempts() {
        let id = attempt.task.id();
        let signals = by_node.get(&id.node).into_iter().flatten();
        signals
            .filter(|it| it.span.contains(&id))
            .for_each(|it| attempt.handle_request(it.request));
    }
}
