//! Gives each channel of each task server its own connection to the database.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use rowcall_common::retry::Outage;
use rowcall_store::{CallHandler, Database, Store, pack, unpack};
use tokio::sync::watch;

use crate::multipart::{FORMAT, Multipart, Reassembler, Reply};
use crate::stomp::{Frame, Sender};

/// A task server has two channels, and now and then a third.
const MAX_CHANNELS: usize = 4096;

const WRONG_DATABASE: &str = "its database is not the one that this task server has joined; \
    give each database its own broker.prefix, or restart the task server if the database is new";

struct OpenChannel {
    reassembler: Reassembler,
    latest: watch::Sender<Option<Arc<Multipart>>>,
    last_seen: Instant,
}

/// Where the answers go, and the id of the database that gives them.
#[derive(Clone)]
pub(super) struct ReplyTo {
    pub sender: Sender,
    pub topic: String,
    pub site: String,
}

pub(super) struct Channels {
    database: Database,
    reply_to: ReplyTo,
    open: HashMap<String, OpenChannel>,
    bad_calls: Outage,
}

impl Channels {
    pub fn new(database: Database, reply_to: ReplyTo) -> Self {
        let bad_calls = Outage::of("a call through the broker");
        Self { database, reply_to, open: HashMap::new(), bad_calls }
    }

    pub fn take(&mut self, frame: Frame) {
        let id = frame.header("line");
        if id.is_empty() {
            let cause = "a message on the topic of calls is no call; send events to the queue";
            return self.bad_calls.failed(&cause);
        }
        if self.open.len() >= MAX_CHANNELS && !self.open.contains_key(id) {
            let cause = format!("over {MAX_CHANNELS} lines of task servers are open");
            return self.bad_calls.failed(&cause);
        }
        let open = self.open.entry(id.to_owned()).or_insert_with(|| {
            let (latest, calls) = watch::channel(None);
            tokio::spawn(serve(self.database.store(), calls, self.reply_to.clone()));
            OpenChannel { reassembler: Reassembler::default(), latest, last_seen: Instant::now() }
        });
        open.last_seen = Instant::now();
        let call = if frame.header("format") == FORMAT {
            open.reassembler.add(frame)
        } else {
            self.bad_calls
                .failed(&"a task server is of another release; install the same on all hosts");
            Some(Multipart::without_body(&frame))
        };
        if let Some(call) = call {
            open.latest.send_replace(Some(Arc::new(call)));
        }
    }

    pub fn close_idle(&mut self) {
        let lease = self.database.lease();
        self.open.retain(|_, open| {
            open.last_seen.elapsed() < lease
                || open.latest.borrow().as_ref().is_some_and(|call| Arc::strong_count(call) > 1)
        });
    }
}

/// Answers the calls of one channel. A new call cancels the last, whose caller has given up.
async fn serve(
    mut store: Store,
    mut calls: watch::Receiver<Option<Arc<Multipart>>>,
    ReplyTo { sender, topic, site }: ReplyTo,
) {
    let mut is_open = calls.changed().await.is_ok();
    while is_open {
        let Some(call) = calls.borrow_and_update().clone() else { return };
        let make = async {
            let answer = match unpack("a call", &call.bytes) {
                Ok(_) if !["", &site].contains(&&*call.site) => Err(WRONG_DATABASE.to_owned()),
                Ok(call) => store.answer(call).await.map_err(|error| error.to_string()),
                Err(_) => Err("the call cannot be read".to_owned()),
            };
            let bytes = pack(&Reply { now: store.database().clock().now(), answer });
            let (channel, number) = (call.channel.clone(), call.call.clone());
            Multipart { channel, call: number, site: site.clone(), bytes }
                .send(&sender, &topic)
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
