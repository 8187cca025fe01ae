//! This module runs git on a bare repository that lasts for one attempt. Nothing is ever checked out.
//!
//! No shell is involved. Arguments are constants, object ids, and names that have been checked. Paths,
//! content and messages go to git's standard input, and the token goes into its environment.

mod commit;
mod process;
mod remote;
mod tree;

use std::{fmt, fs, path::PathBuf, sync::Arc, time::Duration};

use bytes::Bytes;
use everturn_sdk::{Attempt, Failure, FairPool, Permit, Processor};
use tempfile::TempDir;

use self::process::Run;
pub(crate) use self::{
    commit::{Draft, Signature},
    remote::Access,
    tree::is_in_git_folder,
};

const PREFIX: &str = "everturn-git-";
/// A scratch folder that is this old was left by a worker that was killed.
const ABANDONED: Duration = Duration::from_secs(6 * 60 * 60);

/// A worker's attempts share this limit on how many repositories exist at once.
#[derive(Clone)]
pub(crate) struct Git(FairPool);

/// The right to have one temporary repository.
pub(crate) struct GitSlot(Permit);

/// A temporary repository. It is deleted once this value and every git process in it are gone.
pub(crate) struct TempRepository(Arc<Folder>);

struct Folder {
    directory: TempDir,
    _slot: Permit,
}

/// The id of a commit, a tree or a blob.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Oid(String);

impl Oid {
    pub fn parse(text: &str) -> Option<Self> {
        (text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| Self(text.to_owned()))
    }
}

impl fmt::Display for Oid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Git {
    pub fn new() -> Self {
        Self(FairPool::with_headroom(everturn_github_contract::limits::GIT_JOBS as u64))
    }

    /// Waits for a free slot. Call it before the attempt has had any effect.
    pub async fn slot<P: Processor, O>(&self, attempt: &Attempt<P, O>) -> GitSlot {
        GitSlot(attempt.queue_for(self.0.acquire(attempt.stream().project(), 1)).await)
    }
}

impl GitSlot {
    pub async fn temp_repository(self) -> Result<TempRepository, Failure> {
        let folder = blocking(|| {
            remove_abandoned();
            tempfile::Builder::new().prefix(PREFIX).tempdir().map_err(unusable)
        });
        let local = TempRepository(Arc::new(Folder { directory: folder.await?, _slot: self.0 }));
        local.run(Run::of(["init", "--bare", "--quiet", "--template="])).await?;
        Ok(local)
    }
}

impl TempRepository {
    /// Runs git, and returns what it printed.
    async fn run(&self, run: Run) -> Result<Bytes, Failure> {
        let name = run.name().to_owned();
        let finished = run.run_in(self.0.clone()).await?;
        if finished.has_succeeded {
            Ok(finished.output)
        } else {
            Err(Failure::transient("git_failed", format!("git {name}: {}", finished.stderr)))
        }
    }

    async fn line(&self, run: Run) -> Result<String, Failure> {
        Ok(String::from_utf8_lossy(&self.run(run).await?).trim_end().to_owned())
    }

    async fn resolve(&self, revision: String) -> Result<Oid, Failure> {
        Oid::parse(&self.line(Run::of(["rev-parse", "--verify", &revision])).await?).ok_or_else(unreadable)
    }
}

impl Folder {
    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }
}

fn remove_abandoned() {
    for entry in fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten() {
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if entry.file_name().to_string_lossy().starts_with(PREFIX) && age().is_some_and(|age| age > ABANDONED)
        {
            let _gone_or_not_ours = fs::remove_dir_all(entry.path());
        }
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work).await.map_err(unusable)?
}

/// Makes the error transient, because an operator can fix it.
fn unusable(cause: impl fmt::Display) -> Failure {
    let message = format!("the worker needs git, and a temporary folder that it can write to: {cause}");
    Failure::transient("git_unusable", message)
}

fn unreadable() -> Failure {
    Failure::transient("git_failed", "git printed something unexpected")
}
