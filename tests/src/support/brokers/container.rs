//! A container on the brokers' network, or on the machine's own.

use testcontainers::bollard::models::{
    EndpointSettings, HostConfig, Mount, MountType, NetworkConnectRequest, NetworkDisconnectRequest,
    PortBinding,
};
use testcontainers::bollard::query_parameters::KillContainerOptions;
use testcontainers::core::IntoContainerPort;
use testcontainers::core::client::docker_client_instance;
use testcontainers::runners::AsyncRunner;
use testcontainers::{ContainerAsync, GenericImage, ImageExt, NetworkAttachment};
use tokio::sync::OnceCell;

use super::disk::{Disk, STORE};
use super::plan::{Plan, Site, node_name, peer_name};
use super::ready;

const CONFIG: &str = "/everturn.conf";
const SITE: Site = Site { listen: "0.0.0.0", store: STORE, host_of: node_name };
const ON_LOOPBACK: Site = Site { listen: "127.0.0.1", ..SITE };
const ON_PEER_NETWORK: Site = Site { host_of: peer_name, ..SITE };

pub struct Container {
    inner: ContainerAsync<GenericImage>,
    network: NetworkAttachment,
    peer_network: Option<NetworkAttachment>,
}

impl Container {
    /// Wraps a container. `network` is the one that [`Self::cut`] takes it off.
    pub fn new(inner: ContainerAsync<GenericImage>, network: NetworkAttachment) -> Self {
        Self { inner, network, peer_network: None }
    }

    pub(super) async fn launch(image: &GenericImage, plan: &Plan, node: usize, disk: Option<&Disk>) -> Self {
        // A network and its proxies cost more processor time than most tests do, and a lone node has no use for them.
        let is_on_loopback = plan.nodes.len() == 1 && can_share_loopback().await;
        let (network, site) = if is_on_loopback {
            (NetworkAttachment::new("host"), ON_LOOPBACK)
        } else {
            let site = if plan.has_peer_network { ON_PEER_NETWORK } else { SITE };
            (NetworkAttachment::new(&plan.name).with_alias(node_name(node)), site)
        };
        // This name sorts after that of the other network, so Docker keeps the published ports on that one.
        let peer_network = (plan.has_peer_network)
            .then(|| NetworkAttachment::new(format!("{}-peers", plan.name)).with_alias(peer_name(node)));
        let disk = disk.map(|disk| disk.holder().to_owned());
        let (client, monitor) = (plan.nodes[node].client.number, plan.nodes[node].monitor.number);
        let mut request = (image.clone())
            .with_container_name(format!("{}-{}", plan.name, node_name(node)))
            .with_network(&network)
            .with_mapped_port(client, client.tcp())
            .with_mapped_port(monitor, monitor.tcp())
            .with_host_config_modifier(move |host| {
                if is_on_loopback {
                    host.port_bindings = None;
                }
                confine(host);
                attach_store(host, disk.clone());
            })
            .with_copy_to(CONFIG, plan.config(node, &site).into_bytes())
            .with_cmd(["--config", CONFIG])
            .with_startup_timeout(ready::PATIENCE);
        if let Some(peer_network) = &peer_network {
            request = request.add_network(peer_network);
        }
        Self { inner: request.start().await.unwrap(), network, peer_network }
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

    /// Takes the container off its networks. No connection is closed: packets just stop arriving.
    pub async fn cut(&self) {
        for network in self.peer_network.iter().chain([&self.network]) {
            self.leave(network).await;
        }
    }

    pub async fn reconnect(&self) {
        for network in [&self.network].into_iter().chain(&self.peer_network) {
            self.join(network).await;
        }
    }

    /// Cuts a broker off from its peers alone, so that clients still reach it.
    pub async fn part(&self) {
        self.leave(self.peer_network.as_ref().expect("the peers have a network of their own")).await;
    }

    pub async fn rejoin(&self) {
        self.join(self.peer_network.as_ref().expect("the peers have a network of their own")).await;
    }

    async fn leave(&self, network: &NetworkAttachment) {
        let request = NetworkDisconnectRequest { container: self.inner.id().to_owned(), force: None };
        docker_client_instance().await.unwrap().disconnect_network(network.name(), request).await.unwrap();
    }

    async fn join(&self, network: &NetworkAttachment) {
        let endpoint = EndpointSettings { aliases: Some(network.aliases().to_vec()), ..Default::default() };
        let request =
            NetworkConnectRequest { container: self.inner.id().to_owned(), endpoint_config: Some(endpoint) };
        docker_client_instance().await.unwrap().connect_network(network.name(), request).await.unwrap();
    }

    /// Returns the exit code, or `None` while the container runs.
    pub async fn exit_code(&self) -> Option<i64> {
        self.inner.exit_code().await.unwrap()
    }

    pub async fn log(&self) -> String {
        String::from_utf8_lossy(&self.inner.stderr_to_vec().await.unwrap()).into_owned()
    }
}

/// Returns whether the network that Docker calls `host` is this machine's. With rootless Docker and Docker Desktop it is not.
async fn can_share_loopback() -> bool {
    static ANSWER: OnceCell<bool> = OnceCell::const_new();
    let ask = || async {
        let info = docker_client_instance().await.unwrap().info().await.unwrap();
        let is_rootless = info.security_options.iter().flatten().any(|option| option.contains("rootless"));
        !is_rootless && info.operating_system.as_deref() != Some("Docker Desktop")
    };
    *ANSWER.get_or_init(ask).await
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
