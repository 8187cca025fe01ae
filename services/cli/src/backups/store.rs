//! Opens an object store from its URL, and keeps small encrypted objects in it.

use std::{fmt, io, path::PathBuf, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use everturn_base::Timestamp;
use everturn_journal::Pieces;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use object_store::{
    ObjectMeta, ObjectStore, ObjectStoreExt, aws::AmazonS3Builder, azure::MicrosoftAzureBuilder,
    gcp::GoogleCloudStorageBuilder, local::LocalFileSystem, path::Path, prefix::PrefixStore,
};
use reqwest::Url;

use super::Key;

/// No object is read or written that is larger, since each is held in memory whole.
const OBJECT_BYTES: u64 = 64 << 20;

/// A folder in an object store. The names of its objects are paths, such as `erasures/17`.
#[derive(Clone)]
pub struct Store {
    url: String,
    objects: Arc<dyn ObjectStore>,
    key: Key,
    /// A store on the local disk has this.
    local_folder: Option<PathBuf>,
}

/// An object, as a listing shows it.
#[derive(Clone, Debug)]
pub struct Object {
    pub name: String,
    pub bytes: u64,
    pub modified: Timestamp,
}

impl Store {
    /// Returns whether a command's argument names a store, and not a file.
    pub fn is_url(place: &str) -> bool {
        place.contains("://")
    }

    /// Opens a store with `EVERTURN_BACKUP_KEY` and the vendor's usual variables. It makes no request.
    pub fn open(url: &str) -> Result<Self> {
        let key = Key::from_environment()?.context(
            "a store needs EVERTURN_BACKUP_KEY: make one with `openssl rand -base64 32`, and keep a copy elsewhere",
        )?;
        Self::with_key(url, key)
    }

    pub fn with_key(url: &str, key: Key) -> Result<Self> {
        let parsed = Url::parse(url).context("the store's URL cannot be read")?;
        ensure!(parsed.password().is_none(), "a store's credentials go in its variables, and not in its URL");
        let prefix = Path::from_url_path(parsed.path()).with_context(|| format!("cannot use {url}"))?;
        let objects: object_store::Result<Box<dyn ObjectStore>> = match (parsed.scheme(), parsed.host_str()) {
            ("s3", Some(_)) => AmazonS3Builder::from_env().with_url(url).build().map(boxed),
            ("gs", Some(_)) => GoogleCloudStorageBuilder::from_env().with_url(url).build().map(boxed),
            ("az", Some(_)) => MicrosoftAzureBuilder::from_env().with_url(url).build().map(boxed),
            ("file", None) => Ok(boxed(LocalFileSystem::new().with_fsync(true))),
            _ => bail!(
                "{url} is no store: use s3://BUCKET/…, gs://BUCKET/…, az://CONTAINER/… or file:///FOLDER"
            ),
        };
        let objects = PrefixStore::new(objects.with_context(|| format!("cannot use {url}"))?, prefix);
        let local_folder = parsed.to_file_path().ok().filter(|_| parsed.scheme() == "file");
        Ok(Self { url: url.to_owned(), objects: Arc::new(objects), key, local_folder })
    }

    /// Encrypts and stores a small object. It replaces one of the same name.
    pub async fn put(&self, name: &str, content: Vec<u8>) -> Result<()> {
        let sealed = gather(self.key.encrypt(name, once(content.into()))).await?;
        self.put_raw(name, sealed.into()).await
    }

    /// Returns a small object, or `None` if there is none. [`super::Unreadable::behind`] tells a wrong key from other
    /// failures.
    pub async fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let Some(sealed) = self.get_raw(name).await? else { return Ok(None) };
        let content = gather(self.key.decrypt(name, once(sealed))).await;
        Ok(Some(content.with_context(|| format!("cannot read {name} in {self}"))?))
    }

    /// Lists the objects below a folder, in no order.
    pub fn list(&self, folder: &str) -> BoxStream<'static, Result<Object>> {
        let url = self.url.clone();
        let describe = move |found: object_store::Result<ObjectMeta>| -> Result<Object> {
            let found = found.map_err(flatten).with_context(|| format!("cannot list {url}"))?;
            let modified = Timestamp::from_micros(found.last_modified.timestamp_micros());
            Ok(Object { name: found.location.to_string(), bytes: found.size, modified })
        };
        self.objects.list(Some(&Path::from(folder))).map(describe).boxed()
    }

    /// Deletes an object. It is safe to repeat.
    pub async fn delete(&self, name: &str) -> Result<()> {
        match self.objects.delete(&Path::from(name)).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(flatten(error)).with_context(|| format!("cannot delete {name} in {self}")),
        }
    }

    pub(super) fn key(&self) -> &Key {
        &self.key
    }

    /// On a disk, a folder outlasts its objects, and a write that was killed leaves a file that no listing shows.
    pub(super) async fn delete_local_folder(&self, folder: &str) -> Result<()> {
        let Some(root) = &self.local_folder else { return Ok(()) };
        match tokio::fs::remove_dir_all(root.join(folder)).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            deleted => deleted.with_context(|| format!("cannot delete {folder} in {self}")),
        }
    }

    pub(super) async fn put_raw(&self, name: &str, content: Bytes) -> Result<()> {
        ensure!(content.len() as u64 <= OBJECT_BYTES, "{name} is too large to store");
        let stored = self.objects.put(&Path::from(name), content.into()).await;
        stored.map(drop).map_err(flatten).with_context(|| format!("cannot write {name} to {self}"))
    }

    pub(super) async fn get_raw(&self, name: &str) -> Result<Option<Bytes>> {
        let unreadable = || format!("cannot read {name} in {self}");
        let found = match self.objects.get(&Path::from(name)).await {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            found => found.map_err(flatten).with_context(unreadable)?,
        };
        ensure!(found.meta.size <= OBJECT_BYTES, "{name} in {self} is larger than any that Everturn writes");
        Ok(Some(found.bytes().await.map_err(flatten).with_context(unreadable)?))
    }
}

impl fmt::Display for Store {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.url)
    }
}

/// The library's messages already hold their causes, which would otherwise be printed again and again.
fn flatten(error: object_store::Error) -> anyhow::Error {
    anyhow::anyhow!("{error}")
}

fn boxed(store: impl ObjectStore) -> Box<dyn ObjectStore> {
    Box::new(store)
}

fn once(content: Bytes) -> Pieces {
    stream::iter([Ok(content)]).boxed()
}

async fn gather(pieces: Pieces) -> io::Result<Vec<u8>> {
    Ok(pieces.try_collect::<Vec<Bytes>>().await?.concat())
}
