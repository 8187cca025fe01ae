//! The broker's image: the official one, or one built here where none can be pulled.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use testcontainers::bollard::Docker;
use testcontainers::bollard::query_parameters::InspectImageOptions;
use testcontainers::runners::{AsyncBuilder, AsyncRunner};
use testcontainers::{GenericBuildableImage, GenericImage};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::programs;

const OFFICIAL: &str = "nats";
const LOCAL: &str = "everturn-test-nats";
const TAG: &str = "2.15";
const PULL_WITHIN: Duration = Duration::from_secs(30);

pub async fn get(docker: &Docker) -> GenericImage {
    // A file lock is needed, because some test runners give each test a process of its own.
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR"));
    fs::create_dir_all(dir).unwrap();
    let lock = File::create(dir.join("nats-image.lock")).unwrap();
    let _lock = spawn_blocking(move || lock.lock().map(|()| lock)).await.unwrap().unwrap();

    // The local image also records that a pull has failed, so no later run waits for another.
    for name in [OFFICIAL, LOCAL] {
        if docker.inspect_image(&format!("{name}:{TAG}"), None::<InspectImageOptions>).await.is_ok() {
            return GenericImage::new(name, TAG);
        }
    }
    let official = GenericImage::new(OFFICIAL, TAG);
    match timeout(PULL_WITHIN, official.clone().pull_image()).await {
        Ok(Ok(_)) => official,
        _ => build(&super::binary().await).await,
    }
}

async fn build(binary: &Path) -> GenericImage {
    let mut image = GenericBuildableImage::new(LOCAL, TAG)
        .with_dockerfile_string("FROM scratch\nCOPY root /\nENTRYPOINT [\"/nats-server\"]\n")
        .with_file(binary.canonicalize().unwrap(), "root/nats-server");
    for library in programs::libraries(binary).await {
        image = image.with_file(fs::canonicalize(&library).unwrap(), format!("root{library}"));
    }
    image.build_image().await.unwrap()
}
