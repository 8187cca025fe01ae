//! A container on the brokers' network.

use testcontainers::bollard::models::{
    EndpointSettings, HostConfig, Mount, MountType, NetworkConnectRequest, NetworkDisconnectRequest,
    PortBinding,
};
use testcontainers::bollard::query_parameters::KillContainerOptions;
use testcontainers::core::IntoContainerPort;
use testcontainers::core::client::docker_client_instance;
use testcontainers::runners::AsyncRunner;
use testcontainers::{ContainerAsync, GenericImage, ImageExt, NetworkAttachment};

use super::disk::{Disk, STORE};
use super::plan::{Plan, Site, node_name};
use super::ready;

const CONFIG: &str = "/everturn.conf";
const SITE: Site = Site { listen: "0.0.0.0", store: STORE, host_of: node_name };

pub struct Container {
    inner: ContainerAsync<GenericImage>,
    network: NetworkAttachment,
}

impl Container {
    /// `network` is the one that [`Self::cut`] takes it off.
    pub fn new(inner: ContainerAsync<GenericImage>, network: NetworkAttachment) -> Self {
        Self { inner, network }
    }

    pub(super) async fn launch(image: &GenericImage, plan: &Plan, node: usize, disk: Option<&Disk>) -> Self {
        let network = NetworkAttachment::new(&plan.name).with_alias(node_name(node));
        let disk = disk.map(|disk| disk.holder().to_owned());
        let (client, monitor) = (plan.nodes[node].client.number, plan.nodes[node].monitor.number);
        let request = (image.clone())
            .with_container_name(format!("{}-{}", plan.name, node_name(node)))
            .with_network(&network)
            .with_mapped_port(client, client.tcp())
            .with_mapped_port(monitor, monitor.tcp())
            .with_host_config_modifier(move |host| {
                confine(host);
                attach_store(host, disk.clone());
            })
            .with_copy_to(CONFIG, plan.config(node, &SITE).into_bytes())
            .with_cmd(["--config", CONFIG])
            .with_startup_timeout(ready::PATIENCE);
        Self::new(request.start().await.unwrap(), network)
    }

    /// Sends a signal, such as `SIGKILL`, and returns when the container has stopped.
    pub async fn stop_by(&self, signal: &str) {
        let docker = docker_client_instance().await.unwrap();
        docker
            .kill_container(self.inner.id(), Some(KillContainerOptions { signal: signal.to_owned() }))
            .await
            .unwrap();
        let stopped = ready::eventually(|| async {
            anyhow::ensure!(!self.inner.is_running().await?, "the container still runs");
            Ok(())
        });
        stopped.await.unwrap();
    }

    pub async fn start(&self) {
        self.inner.start().await.unwrap();
    }

    pub async fn pause(&self) {
        // On a busy machine the cgroup freezer can give up, which leaves the container running.
        ready::eventually(|| async { Ok(self.inner.pause().await?) }).await.unwrap();
    }

    pub async fn resume(&self) {
        self.inner.unpause().await.unwrap();
    }

    /// Takes it off its network. No connection is closed: packets just stop arriving.
    pub async fn cut(&self) {
        let request = NetworkDisconnectRequest { container: self.inner.id().to_owned(), force: None };
        docker_client_instance()
            .await
            .unwrap()
            .disconnect_network(self.network.name(), request)
            .await
            .unwrap();
    }

    pub async fn reconnect(&self) {
        let endpoint =
            EndpointSettings { aliases: Some(self.network.aliases().to_vec()), ..Default::default() };
        let request =
            NetworkConnectRequest { container: self.inner.id().to_owned(), endpoint_config: Some(endpoint) };
        docker_client_instance().await.unwrap().connect_network(self.network.name(), request).await.unwrap();
    }

    /// `None` while it runs.
    pub async fn exit_code(&self) -> Option<i64> {
        self.inner.exit_code().await.unwrap()
    }

    pub async fn log(&self) -> String {
        String::from_utf8_lossy(&self.inner.stderr_to_vec().await.unwrap()).into_owned()
    }
}

/// Keeps a container's published ports and its name lookups on this machine.
pub fn confine(host: &mut HostConfig) {
    let bindings = host.port_bindings.iter_mut().flat_map(|ports| ports.values_mut().flatten().flatten());
    bindings.for_each(|binding: &mut PortBinding| binding.host_ip = Some("127.0.0.1".to_owned()));
    // The name of a node that is down then fails at once, instead of going to the machine's resolver.
    host.dns = Some(vec!["127.0.0.1".to_owned()]);
}

fn attach_store(host: &mut HostConfig, disk: Option<String>) {
    // An anonymous volume syncs faster than the container's own layer, and is removed with it.
    let volume = Mount { target: Some(STORE.to_owned()), typ: Some(MountType::VOLUME), ..Mount::default() };
    match disk {
        Some(holder) => host.volumes_from = Some(vec![holder]),
        None => host.mounts = Some(vec![volume]),
    }
}
