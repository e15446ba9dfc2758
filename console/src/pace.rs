//! Keeps open pages from slowing the batch that they watch, however many there are.
//!
//! A page marks the requests by which it refreshes itself. Those run one at a time, each followed
//! by a rest, and those that wait for the same address share one answer.

use std::time::Duration;

use hyper::StatusCode;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::reply::Reply;

pub const HEADER: &str = "rowcall-refresh";

/// Refreshing takes at most one part in this many of the time.
const SHARE: u32 = 20;
const LONGEST_REST: Duration = Duration::from_secs(10);
const SHARED_ANSWERS: usize = 16;

#[derive(Default)]
pub struct Pace(Mutex<State>);

#[derive(Default)]
struct State {
    rests_until: Option<Instant>,
    /// The latest answers, each with its address and the time at which work on it began.
    answers: Vec<(String, Instant, Reply)>,
}

impl Pace {
    /// The answer is never older than the request.
    pub async fn answer(&self, address: String, work: impl Future<Output = Reply>) -> Reply {
        let asked = Instant::now();
        let mut state = self.0.lock().await;
        // Turns go by arrival, so an answer that is too old for this request is for all to come.
        state.answers.retain(|(_, begun, _)| *begun >= asked);
        // Finding out about an outage may take long, and it is the same for every address.
        let fits = |known: &str, reply: &Reply| {
            known == address || reply.status() == StatusCode::SERVICE_UNAVAILABLE
        };
        if let Some((.., reply)) = state.answers.iter().find(|(known, _, reply)| fits(known, reply))
        {
            return reply.clone();
        }
        tokio::time::sleep_until(state.rests_until.unwrap_or(asked)).await;
        let begun = Instant::now();
        let reply = work.await;
        let rest =
            if reply.status().is_server_error() { Duration::ZERO } else { begun.elapsed() * SHARE };
        state.rests_until = Some(begun + rest.min(LONGEST_REST));
        if state.answers.len() < SHARED_ANSWERS {
            state.answers.push((address, begun, reply.clone()));
        }
        reply
    }
}
