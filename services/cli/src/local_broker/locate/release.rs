//! Downloads the official NATS release and checks it against the release's `SHA256SUMS`.

use std::env::consts::{ARCH, OS};
use std::error::Error;
use std::fs::File;
use std::io::{self, Read};
use std::iter;
use std::path::{Path, PathBuf};
use std::time::Duration;

use flate2::read::GzDecoder;
use sha2::{Digest, Sha256};

use super::NAME;

pub(super) const DOWNLOADS: &str = "https://github.com/nats-io/nats-server/releases/download";
pub(super) const TAG: &str = "v2.15.1";

pub(super) const MAX_SUMS_BYTES: usize = 64 << 10;
const MAX_ARCHIVE_BYTES: usize = 64 << 20;
const MAX_UNPACKED_BYTES: u64 = 256 << 20;
const MAX_SILENCE: Duration = Duration::from_secs(30);
const DOWNLOAD_WITHIN: Duration = Duration::from_secs(300);

/// Returns the binary's path under `work`.
pub(super) async fn fetch(downloads: &str, work: &Path) -> Result<PathBuf, String> {
    let asset = asset(OS, ARCH).ok_or_else(|| format!("it has no build for {OS} on {ARCH}"))?;
    let sums = download(&format!("{downloads}/{TAG}/SHA256SUMS"), MAX_SUMS_BYTES).await?;
    let sums = String::from_utf8_lossy(&sums);
    let expected = (sums.lines().filter_map(|line| line.split_once("  ")))
        .find_map(|(sum, name)| (name == asset).then_some(sum))
        .ok_or_else(|| format!("SHA256SUMS does not list {asset}"))?;

    let archive = download(&format!("{downloads}/{TAG}/{asset}"), MAX_ARCHIVE_BYTES).await?;
    let actual = hex::encode(Sha256::digest(&archive));
    if actual != expected {
        return Err(format!("{asset} has the checksum {actual}, but SHA256SUMS says {expected}"));
    }
    let binary = work.join(NAME);
    extract(&archive, &binary).map_err(|error| format!("could not unpack {asset}: {error}"))?;
    Ok(binary)
}

pub(super) fn asset(os: &str, arch: &str) -> Option<String> {
    let platform = match (os, arch) {
        ("linux", "x86_64") => "linux-amd64",
        ("linux", "aarch64") => "linux-arm64",
        ("macos", "x86_64") => "darwin-amd64",
        ("macos", "aarch64") => "darwin-arm64",
        _ => return None,
    };
    Some(format!("{NAME}-{TAG}-{platform}.tar.gz"))
}

async fn download(url: &str, limit: usize) -> Result<Vec<u8>, String> {
    let client = everturn_http::client_builder()
        .connect_timeout(MAX_SILENCE)
        .read_timeout(MAX_SILENCE)
        .timeout(DOWNLOAD_WITHIN)
        .build()
        .map_err(describe)?;
    let mut response = client.get(url).send().await.and_then(|r| r.error_for_status()).map_err(describe)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(describe)? {
        if body.len() + chunk.len() > limit {
            return Err(format!("{url} is larger than {limit} bytes"));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// Describes an error with all its sources, where reqwest keeps the useful part, such as a failed name lookup.
fn describe(error: reqwest::Error) -> String {
    let chain = iter::successors(Some(&error as &dyn Error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Extracts the server from the archive. It writes only to `binary`, and follows no path in the archive.
fn extract(archive: &[u8], binary: &Path) -> io::Result<()> {
    let mut archive = tar::Archive::new(GzDecoder::new(archive).take(MAX_UNPACKED_BYTES));
    for entry in archive.entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() && entry.path()?.ends_with(NAME) {
            let written = io::copy(&mut entry, &mut File::create(binary)?)?;
            return if written == entry.size() { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) };
        }
    }
    Err(io::Error::other(format!("it holds no {NAME}")))
}
