//! Changes to earlier messages, which must not hold up the next one.

use std::time::Duration;

use everturn_processor::{Attempt, Processor};
use futures::channel::oneshot;

const PATIENCE: Duration = Duration::from_secs(1);

/// Makes a call once, and waits for it only briefly. If it fails, a draft or a dead button stays.
pub async fn tidy<P: Processor, O>(attempt: &Attempt<P, O>, call: impl Future + Send + 'static) {
    attempt.may_act().await;
    let (running, ended) = oneshot::channel::<()>();
    let call = async move {
        call.await;
        drop(running);
    };
    attempt.journal().host().spawn(call).detach();
    let _either_way = tokio::time::timeout(PATIENCE, ended).await;
}
