//! Chooses between containers and child processes, once for all tests.

use std::env;
use std::io::{self, Write};
use std::path::PathBuf;

use testcontainers::GenericImage;
use testcontainers::bollard::Docker;
use testcontainers::core::client::docker_client_instance;
use tokio::sync::OnceCell;

use super::{binary, image};

const SETTING: &str = "EVERTURN_TEST_CONTAINERS";

pub enum Mode {
    Containers(Box<GenericImage>),
    Processes(PathBuf),
}

impl Mode {
    pub async fn get() -> &'static Self {
        static MODE: OnceCell<Mode> = OnceCell::const_new();
        MODE.get_or_init(Self::choose).await
    }

    async fn choose() -> Self {
        let setting = env::var_os(SETTING).unwrap_or_default();
        let reason = match &*setting.to_string_lossy() {
            "off" => format!("{SETTING}=off"),
            setting @ ("" | "required") => match docker().await {
                Ok(docker) => return Self::Containers(Box::new(image::get(&docker).await)),
                Err(error) if setting.is_empty() => format!("Docker is not available: {error}"),
                Err(error) => panic!("{SETTING}=required, but Docker is not available: {error}"),
            },
            other => panic!("{SETTING} must be `required`, `off` or unset, not `{other}`"),
        };
        // Unlike `eprintln!`, this is not captured by the test runner.
        let note = format!("\nNOTE: brokers run as child processes, not in containers ({reason})\n");
        io::stderr().write_all(note.as_bytes()).unwrap();
        Self::Processes(binary().await)
    }
}

async fn docker() -> anyhow::Result<Docker> {
    let docker = docker_client_instance().await?;
    docker.ping().await?;
    Ok(docker)
}
