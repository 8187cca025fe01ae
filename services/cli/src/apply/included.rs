//! Reads the files that `{ file = "PATH" }` names.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use everturn_base::text;
use everturn_contracts::limits;

/// UTF-16 takes up to two bytes for each that is sent.
const FILE_BYTES: usize = 2 * limits::REQUEST_BYTES;

/// Returns the directory from which the paths in an `apply` file count. Standard input and a pipe are in none, so for
/// them it is the current one. Links are not resolved, because Kubernetes mounts each file of a ConfigMap as one.
pub fn directory_of(file: &Path) -> PathBuf {
    let is_descriptor = file == Path::new("/dev/stdin") || file.starts_with("/dev/fd");
    file.parent().filter(|_| file.is_file() && !is_descriptor).map(Path::to_owned).unwrap_or_default()
}

/// Returns a file's text, which is the same whichever editor saved it.
pub fn read(path: &Path) -> Result<String, String> {
    let (place, mut bytes) = (path.display(), Vec::new());
    File::open(path)
        .and_then(|file| file.take(FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {place}: {error}"))?;
    if bytes.len() > FILE_BYTES {
        return Err(format!("{place} is larger than {} bytes", limits::REQUEST_BYTES));
    }
    let text =
        text::decode(&bytes, "").map_err(|_| format!("{place} is not UTF-8 text; save it as UTF-8"))?;
    match text.replace("\r\n", "\n").replace('\r', "\n").trim_end() {
        "" => Err(format!("{place} is empty")),
        text => Ok(text.to_owned()),
    }
}
