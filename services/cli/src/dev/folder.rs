//! The data folder of `everturn dev`, and how other commands find the one that is running.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::Write,
    os::unix::{ffi::OsStrExt, fs::DirBuilderExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_base::Host;
use reqwest::Url;

const URL: &str = "url";
const NATS_URL: &str = "nats-url";
const TOKEN: &str = "token";

/// The data folder of `everturn dev`. A lock ensures that only one process uses it at a time.
pub struct Folder {
    pub path: PathBuf,
    _lock: File,
}

fn home() -> Option<PathBuf> {
    Some(dirs::data_local_dir()?.join("everturn"))
}

fn default_path() -> Option<PathBuf> {
    Some(home()?.join("dev"))
}

/// Returns the file that holds the path of the folder that `everturn dev` was last started on.
fn pointer() -> Option<PathBuf> {
    Some(home()?.join("last-dev"))
}

fn create_private(path: &Path) -> std::io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Replaces a file with one that only this user can read. No reader ever sees it half written.
fn replace(path: &Path, contents: &[u8]) -> Result<()> {
    let folder = path.parent().context("a file has no folder")?;
    create_private(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(contents)?;
    file.persist(path)?;
    Ok(())
}

impl Folder {
    pub fn claim(path: Option<&Path>) -> Result<Self> {
        let path = path
            .map(Path::to_owned)
            .or_else(default_path)
            .context("there is no home folder; give --data-dir")?;
        let path = std::path::absolute(path)?;
        let lock = create_private(&path).and_then(|()| File::create(path.join("lock")));
        let lock = lock.with_context(|| format!("cannot use {} as the data folder", path.display()))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, _lock: lock }),
            Err(TryLockError::WouldBlock) => {
                bail!(
                    "another `everturn dev` is already running on {}; stop it, or give another --data-dir",
                    path.display()
                )
            }
            Err(TryLockError::Error(error)) => {
                Err(error).with_context(|| format!("cannot lock {}", path.display()))
            }
        }
    }

    pub fn token_path(&self) -> PathBuf {
        self.path.join(TOKEN)
    }

    pub fn saved_token(&self) -> Option<String> {
        read(&self.token_path())
    }

    /// Returns the key that seals secrets, and creates it on first use. A key file that cannot be read is never
    /// replaced, because the secrets would be lost with it.
    pub fn secret_key(&self) -> Result<[u8; 32]> {
        let path = self.path.join("secret-key");
        if !path.try_exists()? {
            replace(&path, BASE64_STANDARD.encode(Host::system().random::<32>()).as_bytes())?;
        }
        let key = read(&path).and_then(|text| BASE64_STANDARD.decode(text).ok()?.try_into().ok());
        key.with_context(|| format!("{} does not hold 32 bytes in base64", path.display()))
    }

    /// Saves the broker's URL, so that users can run their own domain beside `dev`. The URL holds the password, which
    /// is new at each start.
    pub fn note_broker(&self, url: &str) -> Result<()> {
        replace(&self.path.join(NATS_URL), url.as_bytes())
    }

    pub fn announce(&self, url: &Url, token: &str) -> Result<()> {
        replace(&self.token_path(), token.as_bytes())?;
        replace(&self.path.join(URL), url.as_str().as_bytes())?;
        if let Some(Err(error)) = pointer().map(|pointer| replace(&pointer, self.path.as_os_str().as_bytes()))
        {
            tracing::warn!("other commands will need --data-dir to find this gateway: {error}");
        }
        Ok(())
    }

    /// Returns the gateway's address and token from the given folder. If none is given, it tries the last folder used
    /// and then the default one.
    pub fn running(path: Option<&Path>) -> Option<(Url, String)> {
        Self::find(path, |folder| Some((read(&folder.join(URL))?.parse().ok()?, read(&folder.join(TOKEN))?)))
    }

    /// Returns the address of the broker of a `dev` that is running.
    pub fn broker(path: Option<&Path>) -> Option<String> {
        Self::find(path, |folder| read(&folder.join(URL)).and(read(&folder.join(NATS_URL))))
    }

    /// Returns whether this is the gateway of the last `dev` that was started.
    pub fn serves(url: &str) -> bool {
        Self::running(None).is_some_and(|(local, _)| url.parse() == Ok(local))
    }

    fn find<T>(path: Option<&Path>, look: impl Fn(&Path) -> Option<T>) -> Option<T> {
        let last = || Some(PathBuf::from(std::ffi::OsStr::from_bytes(&fs::read(pointer()?).ok()?)));
        let candidates =
            path.map_or_else(|| vec![last(), default_path()], |path| vec![Some(path.to_owned())]);
        candidates.into_iter().flatten().find_map(|folder| look(&folder))
    }
}

fn read(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned()).filter(|text| !text.is_empty())
}

impl Drop for Folder {
    /// Removes the gateway's address, so that the token is not sent to whoever listens on that port next.
    fn drop(&mut self) {
        let _never_written = fs::remove_file(self.path.join(URL));
    }
}
