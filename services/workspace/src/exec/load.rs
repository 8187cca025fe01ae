//! Brings a sandbox's files up to date.

use everturn_sdk::Failure;
use everturn_workspace_contract::files::{Content, Tree};
use everturn_workspace_contract::limits;
use futures::future::try_join_all;

use super::{blocking, not_run};
use crate::{
    calls::{Attempt, retry_while_unavailable},
    sandbox::Sandbox,
};

/// Files are read and sent in batches, so that a large tree is never in the worker's memory.
const BATCH_FILES: usize = 256;
const BATCH_BYTES: u64 = limits::FILE_BYTES as u64;

pub(super) async fn load(mut sandbox: Sandbox, tree: &Tree, attempt: &Attempt) -> Result<Sandbox, Failure> {
    let (budget, now) = (attempt.store().host().budget(), attempt.now());
    let failed = |error| not_run("sandbox_unavailable", format!("the files could not be loaded ({error})"));
    if !sandbox.can_grow_into(tree) {
        (sandbox, ()) = blocking(sandbox, Sandbox::clear).await.map_err(failed)?;
    }
    let mut missing: Vec<_> = tree.iter().filter(|(path, file)| !sandbox.holds(path, &file.entry)).collect();
    while !missing.is_empty() {
        let (mut reads, mut bytes) = (Vec::new(), 0);
        while reads.len() < BATCH_FILES
            && bytes < BATCH_BYTES
            && let Some((path, file)) = missing.pop()
        {
            bytes += file.entry.blob.bytes;
            reads.push(async move {
                let content = Content::new(file.entry.kind, retry_while_unavailable(|| file.bytes()).await?);
                Ok::<_, Failure>((path.clone(), content))
            });
        }
        // A batch is in memory twice, since it is packed into an archive.
        let _memory = attempt.queue_for(budget.reserve(attempt.stream().project(), 2 * bytes)).await;
        let batch = try_join_all(reads).await?;
        (sandbox, ()) = blocking(sandbox, move |sandbox| sandbox.put(batch, now)).await.map_err(failed)?;
    }
    Ok(sandbox)
}
