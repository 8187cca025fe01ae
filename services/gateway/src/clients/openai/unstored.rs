//! Implements `store: false`. The request gets a temporary conversation, which the projects domain removes soon after
//! its turn, even if this gateway dies. Usually the gateway removes it first, once it has read the answer.

use std::pin::pin;

use everturn_journal::{Stream, memory};
use everturn_projects_contract::retention::Temporary;
use futures::{StreamExt, stream::BoxStream};
use tokio::sync::mpsc;

use crate::{
    clients::follow::Piece,
    conversations::overview,
    http::{
        problem::Result,
        store::{GATEWAY, Store},
    },
};

/// This grace period is long enough for a gateway to read the answer even while the broker elects a new leader.
const GRACE_SECONDS: u32 = 15;
/// A background response is kept longer, because its caller has to come back for it.
const BACKGROUND_GRACE_SECONDS: u32 = 10 * 60;
/// With at most 4 KiB of text in each, this holds a whole reply for a client that reads slowly.
const PIECES_AHEAD: usize = 1024;

pub(super) fn mark(is_background: bool) -> Temporary {
    Temporary { grace_seconds: if is_background { BACKGROUND_GRACE_SECONDS } else { GRACE_SECONDS } }
}

/// Reads a turn's pieces ahead of the client, and to their end even if it hangs up. With `removes`, the
/// conversation is gone by the time that the last piece is passed on.
pub(super) fn read_ahead(
    stream: Stream,
    pieces: impl futures::Stream<Item = Result<Piece>> + Send + 'static,
    mut removes: bool,
) -> BoxStream<'static, Result<Piece>> {
    let ((sender, mut receiver), host) = (mpsc::channel(PIECES_AHEAD), stream.journal().host().clone());
    let reading = async move {
        let mut pieces = pin!(pieces);
        while let Some(piece) = pieces.next().await {
            match &piece {
                // A call may leave a schedule or an uncertain outcome behind, which the projects domain waits for.
                Ok(Piece::Tool(..)) => {
                    removes = false;
                    continue;
                }
                Ok(Piece::Ended(_)) if removes => remove(&stream).await,
                _ => {}
            }
            if sender.capacity() == 0 {
                memory::park();
            }
            let _client_is_gone = sender.send(piece).await;
        }
        memory::park();
    };
    host.spawn(memory::inherit(reading)).detach();
    futures::stream::poll_fn(move |context| receiver.poll_recv(context)).boxed()
}

async fn remove(stream: &Stream) {
    let removing = async {
        let folded = overview(stream).await?;
        Ok(folded.state.turns.0.is_empty() && stream.remove_at(GATEWAY, folded.offset).await?)
    };
    if let Err(problem) = Store(stream.journal().clone(), None).with_deadline(removing).await {
        tracing::debug!(stream = %stream.id(), ?problem, "a temporary conversation is left to the projects domain");
    }
}
