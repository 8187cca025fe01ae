//! Runs a step just before a piece of work first changes anything, and not at all if it changes nothing.

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};

use crate::Result;

tokio::task_local! {
    static STEP: Option<Shared<BoxFuture<'static, Result<()>>>>;
}

/// Runs `work`, and runs `step` once before the first write that `work` makes in this task. If the step fails, so
/// does each write. Returns the work's output, and whether the step was done.
pub async fn before_first_write<T>(
    step: impl Future<Output = Result<()>> + Send + 'static,
    work: impl Future<Output = T>,
) -> (T, bool) {
    // The step may write too, and must not wait for itself.
    let step = STEP.scope(None, step).boxed().shared();
    let output = STEP.scope(Some(step.clone()), work).await;
    (output, step.peek().is_some_and(Result::is_ok))
}

/// Runs the step of the enclosing [`before_first_write`], if there is one. Appends and removals call this
/// themselves, and whatever changes a bucket for a user must call it.
pub async fn about_to_write() -> Result<()> {
    match STEP.try_with(Clone::clone).ok().flatten() {
        Some(step) => step.await,
        None => Ok(()),
    }
}

/// Returns whether the work in this task has a step to run before it writes.
pub(crate) fn is_awaited() -> bool {
    STEP.try_with(Option::is_some).unwrap_or(false)
}
