//! Sends questions over plain NATS. An answer is sent as its length followed by its pieces, so it may be of any
//! size.

use async_nats::StatusCode;
use bytes::Bytes;
use futures::{StreamExt, future::ready, stream::BoxStream};

use super::{NatsBroker, unavailable};
use crate::{Broker, Question, Result};

const PIECE_BYTES: usize = 256 * 1024;
const GROUP: &str = "everturn";

pub(super) async fn ask(broker: &NatsBroker, subject: String, question: Bytes) -> Result<Option<Bytes>> {
    broker.require_connection()?;
    let inbox = broker.client.new_inbox();
    let mut pieces = broker.client.subscribe(inbox.clone()).await.map_err(unavailable)?;
    broker.client.publish_with_reply(subject, inbox, question).await.map_err(unavailable)?;
    let mut next = async || pieces.next().await.ok_or_else(|| unavailable("the connection closed"));

    let first = next().await?;
    if first.status == Some(StatusCode::NO_RESPONDERS) {
        return Ok(None);
    }
    let length = first.payload[..].try_into().map_err(|_| unavailable("an answer lost its beginning"))?;
    let (length, mut answer) = (u64::from_be_bytes(length), Vec::new());
    while (answer.len() as u64) < length {
        answer.extend_from_slice(&next().await?.payload);
    }
    Ok(Some(answer.into()))
}

pub(super) async fn listen(broker: &NatsBroker, subject: String) -> Result<BoxStream<'static, Question>> {
    let messages = broker.client.queue_subscribe(subject, GROUP.to_owned()).await.map_err(unavailable)?;
    let questions = messages.filter_map(|message| {
        ready(
            message
                .reply
                .map(|reply_to| Question { payload: message.payload, reply_to: reply_to.to_string() }),
        )
    });
    Ok(questions.boxed())
}

pub(super) async fn answer(broker: &NatsBroker, reply_to: String, answer: Bytes) {
    broker.publish(reply_to.clone(), (answer.len() as u64).to_be_bytes().to_vec().into()).await;
    for piece in answer.chunks(PIECE_BYTES) {
        broker.publish(reply_to.clone(), answer.slice_ref(piece)).await;
    }
}
