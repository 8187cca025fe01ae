//! Changes to earlier messages are made on a best-effort basis, so that they cannot delay the next message.

use std::time::Duration;

use everturn_sdk::{Attempt, Processor};
use futures::channel::oneshot;

const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// Makes a call once, and waits for it only briefly. If it fails, a draft or a dead button stays visible.
pub async fn best_effort<P: Processor, O>(attempt: &Attempt<P, O>, call: impl Future + Send + 'static) {
    attempt.may_act().await;
    let (running, ended) = oneshot::channel::<()>();
    let call = async move {
        call.await;
        drop(running);
    };
    attempt.store().host().spawn(call).detach();
    let _either_way = tokio::time::timeout(LONGEST_WAIT, ended).await;
}
