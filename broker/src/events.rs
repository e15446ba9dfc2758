//! The queue of events. A message is acknowledged only once its row has committed. The id of the
//! row is derived from the message, so a redelivered message starts nothing.

use std::convert::Infallible;

use rowcall_common::limits;
use rowcall_common::retry::{Backoff, Outage};
use rowcall_common::submission::Submission;
use rowcall_common::text::quoted;
use rowcall_store::{NewEvent, Result, Store};

use crate::Broker;
use crate::stomp::{Connection, Frame};

pub(crate) async fn take(broker: Broker, mut store: Store) {
    let (mut outage, mut backoff) =
        (Outage::of("taking events from the broker"), Backoff::up_to(broker.lease / 10));
    loop {
        let Err(error) = consume(&broker, &mut store, || {
            outage.succeeded();
            backoff.reset();
        })
        .await;
        outage.failed(&error);
        tokio::time::sleep(backoff.pause()).await;
    }
}

async fn consume(
    broker: &Broker,
    store: &mut Store,
    mut on_success: impl FnMut(),
) -> Result<Infallible> {
    let mut connection = Connection::open(broker).await?;
    // Prefetch one message, so that a malformed frame cannot swallow the next.
    let options = [("ack", "client-individual"), ("activemq.prefetchSize", "1")];
    connection.subscribe(&broker.events(), &options).await;
    loop {
        let message = connection.next().await?;
        // A JMS property named `message-id` hides the broker's own header, so that alone is not
        // unique.
        let identity = [message.header("message-id"), message.header("timestamp")].join("\n");
        let digest = &blake3::Hasher::new()
            .update(identity.as_bytes())
            .update(&message.body)
            .finalize()
            .to_hex()[..20];
        let result = match read(&message, digest) {
            Ok(event) => insert(store, &event).await?,
            Err(cause) => Err(cause),
        };
        if let Err(cause) = &result {
            let (id, queue) = (quoted(message.header("message-id")), broker.events());
            let cause = format!("the message {id} on {queue} is set aside: {cause}");
            let excerpt = &message.body[..message.body.len().min(limits::NOTE_BYTES)];
            store
                .set_aside(&format!("message-{digest}"), &cause, &String::from_utf8_lossy(excerpt))
                .await?;
        }
        // ActiveMQ moves a message that is refused to its dead-letter queue, whole.
        let command = if result.is_ok() { "ACK" } else { "NACK" };
        connection.sender.send(command, &[("id", message.header("ack"))], &[]).await;
        on_success();
    }
}

/// `digest` becomes part of the id of an event that has none.
fn read(message: &Frame, digest: &str) -> Result<NewEvent, String> {
    const FORM: &str =
        r#"send a TextMessage such as {"eventid": "e1", "nodemapid": "m", "params": "a=1"}"#;
    if message.size > message.body.len() {
        let (size, limit) = (message.size, limits::BROKER_MESSAGE_BYTES);
        return Err(format!(
            "it has {size} bytes, and the limit is {limit}; put the data in a file, and send its name"
        ));
    }
    // ActiveMQ passes a TextMessage on in Java's own form of UTF-8.
    let text =
        simd_cesu8::mutf8::decode(&message.body).map_err(|_| format!("it is not UTF-8; {FORM}"))?;
    let text = text.trim_start_matches('\u{feff}').trim();
    if text.is_empty() {
        return Err(format!(
            "it has no text, as a MapMessage or an ObjectMessage has none; {FORM}"
        ));
    }
    // Serde would take the items of an array for the fields.
    if !text.starts_with('{') {
        return Err(format!("it is no JSON object; {FORM}"));
    }
    let mut json = serde_json::Deserializer::from_str(text);
    let mut given: Submission =
        serde_path_to_error::deserialize(&mut json).map_err(|error| format!("{error}; {FORM}"))?;
    json.end().map_err(|error| format!("{error}; send one event in each message"))?;
    let map: String =
        given.nodemapid.trim().chars().take(limits::ID_CHARS - digest.len() - 1).collect();
    given.eventid.get_or_insert_with(|| format!("{map}-{digest}"));
    given.try_into()
}

async fn insert(store: &mut Store, event: &NewEvent) -> Result<Result<(), String>> {
    Ok(match store.submit(event).await {
        Ok(Ok(true)) => Ok(()),
        Ok(Ok(false)) => store.clash(event).await?.map_or(Ok(()), Err),
        Ok(Err(cause)) => Err(cause),
        Err(error) if error.is_data_error() => Err(format!("the database refuses it: {error}")),
        Err(error) => return Err(error),
    })
}
