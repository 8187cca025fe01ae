use everturn_contracts::task;
use everturn_journal::Stream;
use everturn_projects_contract::erasure_record::record_stream;
use everturn_telemetry::current_trace;

use super::overview;
use crate::http::{
    problem::Result,
    store::{GATEWAY, Store, unless_damaged},
};

/// Removes a conversation and its tasks. The tasks go first, because only their parent knows of them, so a removal that
/// is cut short can be repeated.
pub(crate) async fn remove_with_tasks(store: &Store, stream: &Stream) -> Result<()> {
    let tasks =
        || store.with_deadline(unless_damaged(async { Ok(overview(stream).await?.state.tasks.clone()) }));
    store.with_deadline(async { Ok(record_stream(stream).await?) }).await?;
    let known = tasks().await?;
    remove_tasks(store, stream, &known).await?;
    // A running turn may have handed out more tasks meanwhile.
    let all = if known.is_empty() { Vec::new() } else { tasks().await? };
    store.with_deadline(async { Ok(stream.remove(GATEWAY, current_trace()).await?) }).await?;
    remove_tasks(store, stream, all.get(known.len()..).unwrap_or_default()).await
}

async fn remove_tasks(store: &Store, parent: &Stream, calls: &[u64]) -> Result<()> {
    for call in calls {
        Box::pin(remove_with_tasks(store, &store.0.stream(&task::stream(parent.id(), *call)?))).await?;
    }
    Ok(())
}
