//! Bringing a sandbox's files up to date.

use everturn_base::{Timestamp, limits};
use everturn_files::{Content, Tree};
use everturn_processor::Failure;
use futures::future::try_join_all;

use super::{blocking, not_run};
use crate::{calls::patiently, sandbox::Sandbox};

/// Files are read and sent in batches, so that a large tree is never in the worker's memory.
const BATCH_FILES: usize = 256;
const BATCH_BYTES: u64 = limits::FILE_BYTES as u64;

pub(super) async fn load(mut sandbox: Sandbox, tree: &Tree, now: Timestamp) -> Result<Sandbox, Failure> {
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
                let content = Content::new(file.entry.kind, patiently(|| file.bytes()).await?);
                Ok::<_, Failure>((path.clone(), content))
            });
        }
        let batch = try_join_all(reads).await?;
        (sandbox, ()) = blocking(sandbox, move |sandbox| sandbox.put(batch, now)).await.map_err(failed)?;
    }
    Ok(sandbox)
}
