//! A small disk for a node's store, which can be filled until the kernel answers ENOSPC.
//!
//! It is a tmpfs volume, so it takes no privilege and none of the machine's disk. Such a volume
//! loses its files with its last user, so an idle container holds it while the node restarts.

use std::path::Path;

use testcontainers::bollard::models::{Mount, MountType, MountVolumeOptions, MountVolumeOptionsDriverConfig};
use testcontainers::core::ExecCommand;
use testcontainers::runners::AsyncRunner;
use testcontainers::{ContainerAsync, GenericImage, ImageExt};

use super::{programs, ready};

pub const STORE: &str = "/data";
const DD: &str = "/bin/dd";

pub struct Disk {
    holder: ContainerAsync<GenericImage>,
    mebibytes: u32,
}

impl Disk {
    pub(super) async fn create(image: &GenericImage, mebibytes: u32) -> Self {
        let options = [("type", "tmpfs"), ("device", "tmpfs"), ("o", &format!("size={mebibytes}m"))];
        let options = options.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let driver =
            MountVolumeOptionsDriverConfig { name: Some("local".to_owned()), options: Some(options.into()) };
        let volume = Mount {
            target: Some(STORE.to_owned()),
            typ: Some(MountType::VOLUME),
            volume_options: Some(MountVolumeOptions { driver_config: Some(driver), ..Default::default() }),
            ..Mount::default()
        };
        let request = programs::lend(image, &[Path::new("/bin/sleep"), Path::new(DD)])
            .await
            .with_cmd(["infinity"])
            .with_network("none")
            .with_host_config_modifier(move |host| host.mounts.get_or_insert_default().push(volume.clone()))
            .with_startup_timeout(ready::PATIENCE);
        Self { holder: request.start().await.unwrap(), mebibytes }
    }

    pub(super) fn holder(&self) -> &str {
        self.holder.id()
    }

    /// Takes all the room that is free now. Calling it again takes what has been freed since.
    pub async fn fill(&self) {
        let count = format!("count={}", self.mebibytes + 1);
        let report = self.write_ballast(&["bs=1M", &count, "oflag=append", "conv=notrunc"]).await;
        assert!(report.contains("No space left on device"), "the disk did not fill: {report}");
    }

    pub async fn free(&self) {
        let report = self.write_ballast(&["count=0"]).await;
        assert!(report.starts_with("0+0 records in"), "the disk was not freed: {report}");
    }

    async fn write_ballast(&self, options: &[&str]) -> String {
        let command = [DD, "if=/dev/zero", &format!("of={STORE}/ballast")];
        let command = ExecCommand::new(command.iter().chain(options).copied());
        let report = self.holder.exec(command).await.unwrap().stderr_to_vec().await.unwrap();
        String::from_utf8_lossy(&report).into_owned()
    }
}
