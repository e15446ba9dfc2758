//! Each line of each task server gets the connection to the database that it would have had itself.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use rowcall_store::backoff::Outage;
use rowcall_store::{Answers, Database, Store, pack, unpack};
use tokio::sync::watch;

use crate::parcel::{Assembly, FORMAT, Parcel, Reply};
use crate::stomp::{Frame, Sender};

/// A task server has two, and now and then a third.
const MOST_LINES: usize = 4096;

const STRANGER: &str = "its database is not the one that this task server has joined; \
    give each database its own broker.prefix, or restart the task server if the database is new";

struct Open {
    assembly: Assembly,
    latest: watch::Sender<Option<Arc<Parcel>>>,
    heard: Instant,
}

pub(super) struct Lines {
    database: Database,
    sender: Sender,
    answers: String,
    site: String,
    open: HashMap<String, Open>,
    misfits: Outage,
}

impl Lines {
    pub fn new(database: Database, sender: Sender, answers: String, site: String) -> Self {
        Self {
            database,
            sender,
            answers,
            site,
            open: HashMap::new(),
            misfits: Outage::of("a call through the broker"),
        }
    }

    pub fn take(&mut self, frame: Frame) {
        let line = frame.header("line");
        if line.is_empty() {
            return self
                .misfits
                .failed(&"a message on the topic of calls is no call; send events to the queue");
        }
        if self.open.len() >= MOST_LINES && !self.open.contains_key(line) {
            return self
                .misfits
                .failed(&format!("over {MOST_LINES} lines of task servers are open"));
        }
        let open = self.open.entry(line.to_owned()).or_insert_with(|| {
            let (latest, calls) = watch::channel(None);
            tokio::spawn(serve(
                self.database.store(),
                calls,
                self.sender.clone(),
                (self.answers.clone(), self.site.clone()),
            ));
            Open { assembly: Assembly::default(), latest, heard: Instant::now() }
        });
        open.heard = Instant::now();
        let call = if frame.header("format") == FORMAT {
            open.assembly.add(frame)
        } else {
            self.misfits
                .failed(&"a task server is of another release; install the same on all hosts");
            Some(Parcel::heading(&frame))
        };
        if let Some(call) = call {
            open.latest.send_replace(Some(Arc::new(call)));
        }
    }

    pub fn close_idle(&mut self) {
        let lease = self.database.lease();
        self.open.retain(|_, open| {
            open.heard.elapsed() < lease
                || open.latest.borrow().as_ref().is_some_and(|call| Arc::strong_count(call) > 1)
        });
    }
}

/// A newer call cancels the one under way, whose caller has given up.
async fn serve(
    mut store: Store,
    mut calls: watch::Receiver<Option<Arc<Parcel>>>,
    sender: Sender,
    (answers, site): (String, String),
) {
    let mut is_open = calls.changed().await.is_ok();
    while is_open {
        let Some(call) = calls.borrow_and_update().clone() else { return };
        let make = async {
            let answer = match unpack("a call", &call.bytes) {
                Ok(_) if !["", &site].contains(&&*call.site) => Err(STRANGER.to_owned()),
                Ok(call) => store.answer(call).await.map_err(|error| error.to_string()),
                Err(_) => Err("the call cannot be read".to_owned()),
            };
            let bytes = pack(&Reply { now: store.database().clock().now(), answer });
            Parcel { line: call.line.clone(), call: call.call.clone(), site: site.clone(), bytes }
                .send(&sender, &answers)
                .await;
            drop(call);
            std::future::pending().await
        };
        is_open = tokio::select! {
            biased;
            newer = calls.changed() => newer.is_ok(),
            never = make => never,
        };
    }
}
