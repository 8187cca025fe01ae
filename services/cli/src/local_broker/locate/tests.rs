use std::{
    env::consts::{ARCH, OS},
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use axum::{Router, routing::get};
use flate2::{Compression, write::GzEncoder};
use sha2::{Digest, Sha256};
use tempfile::{TempDir, tempdir};
use tokio::net::TcpListener;

use super::{
    NAME, Source, locate,
    release::{MAX_SUMS_BYTES, TAG, asset},
    search,
};
use crate::local_broker::Error;

fn script(version: &str) -> String {
    format!("#!/bin/sh\necho 'nats-server: v{version}'\n")
}

fn install(dir: &Path, version: &str) -> PathBuf {
    let path = dir.join(NAME);
    fs::write(&path, script(version)).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o755)).unwrap();
    path
}

fn archive(files: &[(&str, &str)]) -> Vec<u8> {
    let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        tar.append_data(&mut header, format!("nats-server-{TAG}/{name}"), content.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
}

fn archive_of(version: &str) -> Vec<u8> {
    archive(&[("LICENSE", "terms"), (NAME, &script(version))])
}

fn sums_of(archive: &[u8]) -> String {
    let (sum, asset) = (hex::encode(Sha256::digest(archive)), asset(OS, ARCH).unwrap());
    format!("{}  {asset}.sbom\n{sum}  {asset}\n", "0".repeat(64))
}

/// A release on a loopback server, and an empty cache to fetch it into.
struct Release {
    url: String,
    downloads: Arc<AtomicUsize>,
    cache: TempDir,
}

impl Release {
    async fn of(archive: Vec<u8>) -> Self {
        Self::serve(sums_of(&archive), Some(archive)).await
    }

    async fn serve(sums: String, archive: Option<Vec<u8>>) -> Self {
        let downloads = Arc::new(AtomicUsize::new(0));
        let mut app = Router::new().route(&format!("/{TAG}/SHA256SUMS"), get(sums));
        if let Some(archive) = archive {
            let downloads = downloads.clone();
            let download = move || async move {
                downloads.fetch_add(1, Ordering::SeqCst);
                archive
            };
            app = app.route(&format!("/{TAG}/{}", asset(OS, ARCH).unwrap()), get(download));
        }
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, app).into_future());
        Self { url, downloads, cache: tempdir().unwrap() }
    }

    async fn search(&self, dirs: &[PathBuf]) -> Result<PathBuf, Error> {
        search(dirs, Some(self.cache.path()), &[Source::Release(&self.url)]).await
    }

    fn cached(&self) -> Vec<String> {
        let entries = fs::read_dir(self.cache.path()).unwrap();
        let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names.filter(|name| name != "fetch.lock").collect()
    }

    async fn assert_refused(&self, reason: &str) {
        let error = self.search(&[]).await.unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
        assert_eq!(self.cached(), [""; 0]);
    }
}

#[tokio::test]
async fn an_explicit_binary_is_used_if_it_is_recent_enough() {
    for version in ["2.15.0", "2.16.0-RC.1", "2.100.3", "3.0.0"] {
        let dir = tempdir().unwrap();
        let path = install(dir.path(), version);
        assert_eq!(locate(Some(&path)).await.unwrap(), path);
    }
}

#[tokio::test]
async fn an_unusable_explicit_binary_is_an_error_and_not_replaced() {
    for (version, reason) in [
        (Some("2.9.10"), "version 2.9, which is too old"),
        (Some("2.14.9"), "version 2.14, which is too old"),
        (Some("ersion unknown"), "does not answer"),
        (None, "No such file"),
    ] {
        let dir = tempdir().unwrap();
        let path = version.map_or(dir.path().join(NAME), |version| install(dir.path(), version));
        let error = locate(Some(&path)).await.unwrap_err().to_string();
        assert!(error.contains("EVERTURN_NATS_SERVER") && error.contains(reason), "{error}");
    }
}

#[tokio::test]
async fn an_old_binary_on_the_path_is_passed_over_for_a_later_one() {
    let release = Release::of(archive_of("2.15.1")).await;
    let (old, new) = (tempdir().unwrap(), tempdir().unwrap());
    install(old.path(), "2.9.10");
    let expected = install(new.path(), "2.15.0");
    assert_eq!(release.search(&[old.path().into(), new.path().into()]).await.unwrap(), expected);
    assert_eq!(release.downloads.load(Ordering::SeqCst), 0);
}

#[tokio::test]
async fn only_the_binary_of_a_good_release_is_cached() {
    let release = Release::of(archive_of("2.15.1")).await;
    let path = release.search(&[]).await.unwrap();
    assert_eq!(fs::read_to_string(path).unwrap(), script("2.15.1"));
    assert_eq!(release.cached(), [NAME]);
}

#[tokio::test]
async fn concurrent_and_later_searches_share_one_download() {
    let release = Release::of(archive_of("2.15.1")).await;
    let (a, b, c) = tokio::join!(release.search(&[]), release.search(&[]), release.search(&[]));
    for path in [a, b, c, release.search(&[]).await] {
        assert_eq!(path.unwrap(), release.cache.path().join(NAME));
    }
    assert_eq!(release.downloads.load(Ordering::SeqCst), 1);
}

#[tokio::test]
async fn an_outdated_cache_and_an_interrupted_fetch_are_replaced() {
    let release = Release::of(archive_of("2.15.1")).await;
    install(release.cache.path(), "2.12.0");
    fs::create_dir_all(release.cache.path().join("staging/interrupted")).unwrap();
    assert_eq!(fs::read_to_string(release.search(&[]).await.unwrap()).unwrap(), script("2.15.1"));
    assert_eq!(release.cached(), [NAME]);
}

#[tokio::test]
async fn a_failed_source_gives_way_to_the_next() {
    let broken = Release::serve(String::new(), None).await;
    let good = Release::of(archive_of("2.15.1")).await;
    let sources = [Source::Release(&broken.url), Source::Release(&good.url)];
    assert_eq!(search(&[], Some(good.cache.path()), &sources).await.unwrap(), good.cache.path().join(NAME));
}

#[tokio::test]
async fn a_wrong_checksum_is_refused() {
    let release = Release::serve(sums_of(b"something else"), Some(archive_of("2.15.1"))).await;
    release.assert_refused("but SHA256SUMS says").await;
}

#[tokio::test]
async fn an_unlisted_archive_is_refused() {
    Release::serve(String::new(), Some(archive_of("2.15.1"))).await.assert_refused("does not list").await;
}

#[tokio::test]
async fn a_missing_archive_is_reported_with_its_status() {
    Release::serve(sums_of(b""), None).await.assert_refused("404").await;
}

#[tokio::test]
async fn an_oversized_download_is_cut_off() {
    Release::serve("x".repeat(MAX_SUMS_BYTES + 1), None).await.assert_refused("is larger than").await;
}

#[tokio::test]
async fn a_release_that_is_too_old_is_refused() {
    Release::of(archive_of("2.14.0")).await.assert_refused("too old").await;
}

#[tokio::test]
async fn an_archive_without_the_binary_is_refused() {
    Release::of(archive(&[("LICENSE", "terms")])).await.assert_refused("holds no nats-server").await;
    Release::of(b"not an archive".to_vec()).await.assert_refused("could not unpack").await;
}

#[tokio::test]
async fn total_failure_lists_every_attempt_and_the_remedy() {
    let release = Release::serve(sums_of(b""), None).await;
    let old = tempdir().unwrap();
    let path = install(old.path(), "2.9.10");
    let error = release.search(&[old.path().into()]).await.unwrap_err().to_string();
    let on_path = format!("{}: it is version 2.9", path.display());
    for part in [&on_path, "release on GitHub", "404", "Install nats-server 2.15 or newer"] {
        assert!(error.contains(part), "{error}");
    }
}
