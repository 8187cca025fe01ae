//! Three brokers, two replicas of each service, and the vendors.
//!
//! Containers have two networks: the brokers', and an outside one for clients and vendors. So a
//! worker that is cut off from the brokers can still reach the bank, which is the dangerous case.

mod cluster;
mod process;
mod replica;

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::{env, fs};

use anyhow::Result;
use futures::future::{join_all, try_join_all};
use tempfile::TempDir;
use testcontainers::core::client::docker_client_instance;

pub use self::cluster::{Role, node_in_role};
pub use self::replica::Replica;
use super::gateways::TOKEN;
use super::vendors::Vendors;
use crate::support::brokers::Brokers;

pub const REPLICAS: usize = 2;
const DISK_MEBIBYTES: u32 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Gateway,
    Agent,
    Tools,
    Projects,
    Slack,
    Workers,
    Search,
    Evals,
}

impl Service {
    pub const ALL: [Self; 8] = [
        Self::Gateway,
        Self::Agent,
        Self::Tools,
        Self::Projects,
        Self::Slack,
        Self::Workers,
        Self::Search,
        Self::Evals,
    ];

    pub fn program(self) -> &'static str {
        match self {
            Self::Gateway => "everturn-gateway",
            Self::Agent => "everturn-agent",
            Self::Tools => "everturn-tools",
            Self::Projects => "everturn-projects",
            Self::Slack => "everturn-slack",
            Self::Workers => "everturn-workers",
            Self::Search => "everturn-search",
            Self::Evals => "everturn-evals",
        }
    }
}

/// The whole installation under test. Dropping it removes everything, the replicas first.
pub struct Topology {
    pub replicas: Vec<Replica>,
    pub brokers: Brokers,
    pub vendors: Vendors,
    _programs: TempDir,
}

impl Topology {
    pub async fn launch() -> Self {
        let programs = pin_programs();
        let brokers = Brokers::cluster_on_disks(DISK_MEBIBYTES).await;
        // This name sorts before that of the brokers' network, so Docker keeps the default route and the published
        // ports on it.
        let outside = brokers.network().map(|network| format!("campaign-{network}"));
        let launch = async |service, env: &[_]| {
            let site =
                replica::Site { brokers: &brokers, outside: outside.as_deref(), programs: programs.path() };
            join_all((0..REPLICAS).map(|index| Replica::launch(&site, service, index, env))).await
        };
        // The gateways start first, because that creates the outside network, which gives the vendors their address.
        let mut replicas = launch(Service::Gateway, &[("EVERTURN_TOKEN", TOKEN.to_owned())]).await;
        let vendors = Vendors::start_on(address_on(outside.as_deref()).await).await;
        for service in Service::ALL.into_iter().skip(1) {
            replicas.extend(launch(service, &vendors.env()).await);
        }
        Self { replicas, brokers, vendors, _programs: programs }
    }

    pub fn has_containers(&self) -> bool {
        self.brokers.network().is_some()
    }

    pub fn replicas_of(&self, service: Service) -> Vec<&Replica> {
        self.replicas.iter().filter(|replica| replica.service == service).collect()
    }

    pub fn gateway_urls(&self) -> Vec<String> {
        self.replicas_of(Service::Gateway).into_iter().map(Replica::url).collect()
    }

    /// Waits until every broker has caught up and every replica is ready.
    pub async fn healthy(&self) -> Result<()> {
        self.brokers_healthy().await?;
        try_join_all(self.replicas.iter().map(Replica::ready)).await.map(drop)
    }

    pub async fn brokers_healthy(&self) -> Result<()> {
        cluster::caught_up(&self.brokers).await
    }

    pub async fn save_logs(&self, folder: &Path) {
        fs::create_dir_all(folder).unwrap();
        for node in 0..self.brokers.len() {
            fs::write(folder.join(format!("broker-{node}.log")), self.brokers.log(node).await).unwrap();
        }
        for replica in &self.replicas {
            fs::write(folder.join(format!("{}.log", replica.name)), replica.log().await).unwrap();
        }
    }
}

/// Links the built programs into a folder, so that a build during the campaign changes none of them.
fn pin_programs() -> TempDir {
    let test = env::current_exe().unwrap();
    let built = test.ancestors().nth(2).unwrap();
    let pinned = TempDir::with_prefix_in("campaign-", built).unwrap();
    for program in Service::ALL.map(Service::program) {
        fs::hard_link(built.join(program), pinned.path().join(program))
            .unwrap_or_else(|error| panic!("{program}: {error}; run `cargo build --workspace` first"));
    }
    pinned
}

/// Returns this machine's own address on a Docker network.
async fn address_on(network: Option<&str>) -> IpAddr {
    let Some(network) = network else { return Ipv4Addr::LOCALHOST.into() };
    let network = docker_client_instance().await.unwrap().inspect_network(network, None).await.unwrap();
    network.ipam.unwrap().config.unwrap().into_iter().find_map(|subnet| subnet.gateway?.parse().ok()).unwrap()
}
