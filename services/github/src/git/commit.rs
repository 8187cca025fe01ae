//! This module makes a commit with `git fast-import`, in whose input all text is either counted or quoted.

use std::{fs::File, io::Write};

use bytes::Bytes;
use everturn_sdk::{Failure, Timestamp};
use everturn_workspace_contract::workspace::{FileKind, FilePath};

use super::{
    Oid, TempRepository, blocking,
    process::{INPUT, Run},
    tree::MODES,
    unusable,
};

const BRANCH: &str = "refs/heads/draft";

pub(crate) struct Signature {
    pub name: String,
    pub email: String,
}

impl Signature {
    fn line(&self) -> String {
        let plain = |text: &str| text.replace(|c: char| c.is_control() || "<>".contains(c), "");
        format!("{} <{}>", plain(&self.name), plain(&self.email))
    }
}

/// A commit whose changes are being written. Its repository can do nothing else meanwhile.
pub(crate) struct Draft<'a>(&'a mut TempRepository);

impl TempRepository {
    /// Starts a commit on `parent` that has the files of `base`.
    pub async fn draft(
        &mut self,
        base: &Oid,
        parent: &Oid,
        (by, at): (&Signature, Timestamp),
        message: &str,
    ) -> Result<Draft<'_>, Failure> {
        let (tree, seconds) = (self.tree_of(base).await?, at.as_micros() / 1_000_000);
        let head = format!(
            "commit {BRANCH}\ncommitter {} {seconds} +0000\ndata {}\n{message}\nfrom {parent}\nM 040000 {tree} \"\"\n",
            by.line(),
            message.len(),
        );
        let path = self.0.path(INPUT);
        blocking(move || std::fs::write(path, head).map_err(unusable)).await?;
        Ok(Draft(self))
    }

    pub async fn tree_of(&self, commit: &Oid) -> Result<Oid, Failure> {
        self.resolve(format!("{commit}^{{tree}}")).await
    }

    pub async fn is_committed_by(&self, commit: &Oid, by: &Signature) -> Result<bool, Failure> {
        Ok(self.line(Run::of(["log", "-1", "--format=%cn <%ce>", &commit.0])).await? == by.line())
    }
}

impl Draft<'_> {
    pub async fn delete(&mut self, path: &FilePath) -> Result<(), Failure> {
        self.add(vec![format!("D {}\n", quoted(path)).into()]).await
    }

    pub async fn put(&mut self, path: &FilePath, kind: FileKind, content: Bytes) -> Result<(), Failure> {
        // Git has no empty directories.
        let Some((mode, _)) = MODES.iter().find(|(_, known)| *known == kind) else { return Ok(()) };
        let head = format!("M {mode} inline {}\ndata {}\n", quoted(path), content.len());
        self.add(vec![head.into(), content, "\n".into()]).await
    }

    pub async fn commit(self) -> Result<Oid, Failure> {
        self.0.run(Run::of(["fast-import", "--quiet"])).await?;
        self.0.resolve(BRANCH.to_owned()).await
    }

    async fn add(&mut self, pieces: Vec<Bytes>) -> Result<(), Failure> {
        let path = self.0.0.path(INPUT);
        blocking(move || {
            let mut input = File::options().append(true).open(path).map_err(unusable)?;
            pieces.iter().try_for_each(|piece| input.write_all(piece)).map_err(unusable)
        })
        .await
    }
}

/// Quotes a path for `git fast-import`. A `FilePath` holds no control character, so two escapes are enough.
fn quoted(path: &FilePath) -> String {
    format!("\"{}\"", path.as_str().replace('\\', "\\\\").replace('"', "\\\""))
}
