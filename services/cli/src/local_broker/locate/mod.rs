//! Finds a recent enough nats-server, or fetches one into the user's cache.

mod cache;
mod command;
mod debian;
mod release;
#[cfg(test)]
mod tests;
mod version;

use std::{
    env,
    path::{self, Path, PathBuf},
};

use self::cache::Source;
use crate::local_broker::Error;

pub(crate) use self::version::MINIMUM;

const NAME: &str = "nats-server";

/// The absolute path of a nats-server of version 2.15 or newer.
///
/// `explicit` is the `EVERTURN_NATS_SERVER` setting: if given, nothing else is tried. Otherwise this
/// looks on `PATH`, beside this program, in `/usr/sbin` and in the user's cache, and then fills the cache from Debian's
/// testing suite or the makers' release. Any number of processes may call it at once.
pub async fn locate(explicit: Option<&Path>) -> Result<PathBuf, Error> {
    if let Some(path) = explicit {
        return usable(path).await.map_err(|reason| Error::Unusable { path: path.to_owned(), reason });
    }
    let mut dirs: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    // The wheel installs it beside this program, and Debian in `/usr/sbin`. Neither need be on the user's `PATH`.
    let beside = env::current_exe().ok().and_then(|program| program.parent().map(Path::to_owned));
    for dir in beside.into_iter().chain([PathBuf::from("/usr/sbin")]) {
        if !dirs.contains(&dir) {
            dirs.push(dir);
        }
    }
    let cache = dirs::cache_dir().map(|dir| dir.join("everturn"));
    search(&dirs, cache.as_deref(), &[Source::Debian, Source::Release(release::DOWNLOADS)]).await
}

async fn search(dirs: &[PathBuf], cache: Option<&Path>, sources: &[Source<'_>]) -> Result<PathBuf, Error> {
    let mut tried = Vec::new();
    for path in dirs.iter().map(|dir| dir.join(NAME)).filter(|path| path.exists()) {
        match usable(&path).await {
            Ok(path) => return Ok(path),
            Err(reason) => tried.push(format!("{}: {reason}", path.display())),
        }
    }
    if tried.is_empty() {
        tried.push("PATH and /usr/sbin: it is not there".to_owned());
    }
    match cache {
        Some(cache) => match cache::get(cache, sources).await {
            Ok(path) => return Ok(path),
            Err(failures) => tried.extend(failures),
        },
        None => tried.push("the cache: this user has no home directory".to_owned()),
    }
    Err(Error::NotFound { tried })
}

/// Returns `path` as an absolute path, or the reason why that binary cannot be used.
async fn usable(path: &Path) -> Result<PathBuf, String> {
    let path = path::absolute(path).map_err(|error| error.to_string())?;
    version::check(&path).await?;
    Ok(path)
}
