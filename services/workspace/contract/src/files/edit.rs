//! Changing one path, as the tools and the API do. Each is safe to repeat under its writer's key.

use crate::limits;
use bytes::Bytes;
use everturn_base::Invalid;
use serde::Deserialize;
use utoipa::ToSchema;

use crate::{
    files::{Changes, Content, Error, File, Result, Workspace, Writer, tree::is_a_directory},
    workspace::{FileKind, FilePath},
};

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[schema(as = FileEdit)]
pub struct Edit {
    /// The text to replace, exactly as the file has it. Line endings need not match.
    pub old: String,
    pub new: String,
    /// Replace every occurrence. Otherwise there must be just one.
    #[serde(default)]
    pub all: bool,
}

impl File {
    /// Returns its bytes, unless it is a link. `path` is for the error.
    pub async fn content(&self, path: &FilePath) -> Result<Bytes> {
        let bytes = self.bytes().await?;
        if self.entry.kind == FileKind::Link {
            let target = String::from_utf8_lossy(&bytes);
            return Err(Error::Conflict(format!(
                "{path} is a link to {target:?}, and links are not followed"
            )));
        }
        Ok(bytes)
    }

    /// Returns its text, which must be UTF-8. `path` is for the error.
    pub async fn text(&self, path: &FilePath) -> Result<String> {
        let bytes = self.content(path).await?;
        let count = bytes.len();
        String::from_utf8(bytes.into())
            .map_err(|_| Error::Conflict(format!("{path} is not UTF-8 text; it has {count} bytes")))
    }
}

impl Workspace {
    /// Writes a file, and returns its kind. An executable stays executable, and a link is replaced.
    pub async fn write(&self, path: &FilePath, bytes: Bytes, writer: &Writer) -> Result<FileKind> {
        let kind = match self.tree_around(path).await?.get(path).map(|file| file.entry.kind) {
            Some(FileKind::Directory) => return Err(is_a_directory(path)),
            Some(FileKind::Executable) => FileKind::Executable,
            _ => FileKind::File,
        };
        self.save(Changes::from([(path.clone(), Some(Content::new(kind, bytes)))]), writer).await?;
        Ok(kind)
    }

    /// Replaces a passage. The edit is applied to the file's content at the moment it is stored, so it undoes nobody
    /// else's change.
    pub async fn edit(&self, path: &FilePath, edit: &Edit, writer: &Writer) -> Result<()> {
        let mut now = self.clone();
        loop {
            if now.has_saved(path, writer).await? {
                return Ok(());
            }
            let file = now.file(path).await?;
            now.check_writable(path)?;
            let content = Content::new(file.entry.kind, edit.apply(path, &file.text(path).await?)?);
            match now.save_if(Changes::from([(path.clone(), Some(content))]), Some(&file.entry), writer).await
            {
                Err(Error::Outdated) => {}
                done => return done,
            }
            let earlier = std::mem::replace(&mut now, Self::open(&self.own.stream).await?);
            if now.offsets() == earlier.offsets() || now.own.incarnation != self.own.incarnation {
                return Err(Error::Outdated);
            }
        }
    }

    /// Deletes a file, or a directory with all that is in it.
    pub async fn delete(&self, path: &FilePath, writer: &Writer) -> Result<()> {
        let doomed = self.tree_around(path).await?.into_keys().filter(|found| found.is_within(path.as_str()));
        let changes: Changes = doomed.map(|path| (path, None)).collect();
        if changes.is_empty() && !self.has_saved(path, writer).await? {
            return Err(Error::NotFound(path.clone()));
        }
        self.save(changes, writer).await
    }

    fn offsets(&self) -> Vec<u64> {
        self.folders.values().chain([&self.own]).map(|layer| layer.offset).collect()
    }
}

impl Edit {
    /// Returns the text with the edit made. `path` is for the error.
    pub fn apply(&self, path: &FilePath, text: &str) -> Result<String> {
        if self.old.is_empty() {
            return Err(Invalid::new("old", "must not be empty").into());
        }
        let (with_crlf, lines) = (text.matches("\r\n").count(), text.matches('\n').count());
        let as_in_file = |passage: &str| match with_crlf {
            0 => passage.replace("\r\n", "\n"),
            _ if with_crlf == lines || !text.contains(&self.old) => {
                passage.replace("\r\n", "\n").replace('\n', "\r\n")
            }
            _ => passage.to_owned(),
        };
        let (old, new) = (as_in_file(&self.old), as_in_file(&self.new));
        match text.matches(&old).count() {
            0 => Err(Error::Conflict(format!("`old` does not occur in {path}"))),
            count if count > 1 && !self.all => Err(Error::Conflict(format!(
                "`old` occurs {count} times in {path}; make it longer, or set `all`"
            ))),
            // The size is checked before the memory for the new text is allocated.
            count if count.saturating_mul(new.len()) > limits::FILE_BYTES => {
                Err(Error::OverQuota(format!("{path} would have more than {} bytes", limits::FILE_BYTES)))
            }
            _ => Ok(text.replace(&old, &new)),
        }
    }
}
