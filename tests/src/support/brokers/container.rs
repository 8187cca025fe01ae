//! A node in a container.

use testcontainers::bollard::models::{HostConfig, Mount, MountType, PortBinding};
use testcontainers::bollard::query_parameters::KillContainerOptions;
use testcontainers::core::IntoContainerPort;
use testcontainers::core::client::docker_client_instance;
use testcontainers::runners::AsyncRunner;
use testcontainers::{ContainerAsync, GenericImage, ImageExt, NetworkAttachment};

use super::plan::{Plan, Site, node_name};
use super::ready;

const CONFIG: &str = "/everturn.conf";
const SITE: Site = Site { listen: "0.0.0.0", store: "/data", host_of: node_name };

pub struct Container(ContainerAsync<GenericImage>);

impl Container {
    pub async fn launch(image: &GenericImage, plan: &Plan, node: usize) -> Self {
        let (client, monitor) = (plan.nodes[node].client.number, plan.nodes[node].monitor.number);
        let request = (image.clone())
            .with_container_name(format!("{}-{}", plan.name, node_name(node)))
            .with_network(NetworkAttachment::new(&plan.name).with_alias(node_name(node)))
            .with_mapped_port(client, client.tcp())
            .with_mapped_port(monitor, monitor.tcp())
            .with_host_config_modifier(confine)
            .with_copy_to(CONFIG, plan.config(node, &SITE).into_bytes())
            .with_cmd(["--config", CONFIG])
            .with_startup_timeout(ready::PATIENCE);
        Self(request.start().await.unwrap())
    }

    pub async fn kill(&self) {
        let docker = docker_client_instance().await.unwrap();
        docker.kill_container(self.0.id(), None::<KillContainerOptions>).await.unwrap();
        let stopped = ready::eventually(|| async {
            anyhow::ensure!(!self.0.is_running().await?, "the container still runs");
            Ok(())
        });
        stopped.await.unwrap();
    }

    pub async fn start(&self) {
        self.0.start().await.unwrap();
    }

    pub async fn pause(&self) {
        self.0.pause().await.unwrap();
    }

    pub async fn resume(&self) {
        self.0.unpause().await.unwrap();
    }

    pub async fn log(&self) -> String {
        String::from_utf8_lossy(&self.0.stderr_to_vec().await.unwrap()).into_owned()
    }
}

fn confine(host: &mut HostConfig) {
    let bindings = host.port_bindings.iter_mut().flat_map(|ports| ports.values_mut().flatten().flatten());
    bindings.for_each(|binding: &mut PortBinding| binding.host_ip = Some("127.0.0.1".to_owned()));
    // The name of a node that is down then fails at once, instead of going to the machine's resolver.
    host.dns = Some(vec!["127.0.0.1".to_owned()]);
    // An anonymous volume syncs faster than the container's own layer, and is removed with it.
    let store =
        Mount { target: Some(SITE.store.to_owned()), typ: Some(MountType::VOLUME), ..Mount::default() };
    host.mounts = Some(vec![store]);
}
