//! Runs this machine's programs in a container whose image lacks them and their libraries.

use std::collections::BTreeSet;
use std::path::Path;

use testcontainers::core::{AccessMode, Mount};
use testcontainers::{ContainerRequest, GenericImage, ImageExt};
use tokio::process::Command;

/// Lists libc and the loader, or nothing for a static binary.
pub async fn libraries(binary: &Path) -> Vec<String> {
    let ldd = Command::new("ldd").arg(binary).output().await.expect("containers need ldd");
    let listing = String::from_utf8(ldd.stdout).unwrap();
    listing.split_whitespace().filter(|word| word.starts_with('/')).map(str::to_owned).collect()
}

/// Mounts the files and their libraries read-only, each at its own path, and runs the first.
pub async fn lend(image: &GenericImage, files: &[&Path]) -> ContainerRequest<GenericImage> {
    let mut paths = BTreeSet::new();
    for file in files {
        paths.insert(file.to_str().unwrap().to_owned());
        paths.extend(libraries(file).await);
    }
    let request = image.clone().with_entrypoint(files[0].to_str().unwrap()).into();
    paths.into_iter().fold(request, |request: ContainerRequest<_>, path| {
        request.with_mount(Mount::bind_mount(&path, &path).with_access_mode(AccessMode::ReadOnly))
    })
}
