//! Git itself, on a bare repository that lasts for one attempt. Nothing is ever checked out.
//!
//! No shell is involved. Arguments are constants, object ids, and names that have been checked. Paths,
//! content and messages go to git's standard input, and the token into its environment.

mod commit;
mod process;
mod remote;
mod tree;

use std::{fmt, fs, path::PathBuf, sync::Arc, time::Duration};

use bytes::Bytes;
use everturn_processor::Failure;
use tempfile::TempDir;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use self::process::Run;
pub(crate) use self::{
    commit::{Draft, Signature},
    remote::Access,
    tree::is_gits_own,
};

const PREFIX: &str = "everturn-git-";
/// A scratch folder that is this old was left by a worker that was killed.
const ABANDONED: Duration = Duration::from_secs(6 * 60 * 60);

/// What a worker's attempts share.
#[derive(Clone)]
pub(crate) struct Git(Arc<Semaphore>);

/// It is deleted once this and any run of git in it are gone.
pub(crate) struct Scratch(Arc<Place>);

struct Place {
    folder: TempDir,
    _room: OwnedSemaphorePermit,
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
        Self(Arc::new(Semaphore::new(everturn_base::limits::GIT_JOBS)))
    }

    /// Waits for room.
    pub async fn scratch(&self) -> Result<Scratch, Failure> {
        let room = self.0.clone().acquire_owned().await.map_err(unusable)?;
        let folder = blocking(|| {
            sweep();
            tempfile::Builder::new().prefix(PREFIX).tempdir().map_err(unusable)
        });
        let scratch = Scratch(Arc::new(Place { folder: folder.await?, _room: room }));
        scratch.run(Run::of(["init", "--bare", "--quiet", "--template="])).await?;
        Ok(scratch)
    }
}

impl Scratch {
    /// Returns what git printed.
    async fn run(&self, run: Run) -> Result<Bytes, Failure> {
        let name = run.name().to_owned();
        let ended = run.within(self.0.clone()).await?;
        match ended.has_succeeded {
            true => Ok(ended.output),
            false => Err(Failure::transient("git_failed", format!("git {name}: {}", ended.complaint))),
        }
    }

    async fn line(&self, run: Run) -> Result<String, Failure> {
        Ok(String::from_utf8_lossy(&self.run(run).await?).trim_end().to_owned())
    }

    async fn resolve(&self, revision: String) -> Result<Oid, Failure> {
        Oid::parse(&self.line(Run::of(["rev-parse", "--verify", &revision])).await?).ok_or_else(unreadable)
    }
}

impl Place {
    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

fn sweep() {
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

/// An operator can mend this.
fn unusable(cause: impl fmt::Display) -> Failure {
    let message = format!("the worker needs git, and a temporary folder that it can write to: {cause}");
    Failure::transient("git_unusable", message)
}

fn unreadable() -> Failure {
    Failure::transient("git_failed", "git printed something unexpected")
}
