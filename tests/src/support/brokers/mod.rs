//! Real NATS brokers for tests, with the means to kill, restart and freeze each node.
//!
//! Nodes run in containers, or as child processes where there is no Docker.
//! `EVERTURN_TEST_CONTAINERS=required` makes a missing Docker a failure; `off` forces processes.

mod container;
mod disk;
mod image;
mod mode;
mod plan;
mod ports;
mod process;
mod programs;
mod ready;
mod volume;

use std::env;
use std::path::{Path, PathBuf};

use everturn_base::Host;
use everturn_broker::{Access, NatsBroker};
use rustix::process::Signal;

pub use self::container::{Container, confine};
use self::disk::Disk;
pub use self::mode::Mode;
use self::plan::Plan;
pub use self::ports::Port;
use self::process::Process;
pub use self::programs::lend;
pub use self::ready::{eventually, request};
use self::volume::Volume;

/// A set of running nodes. Dropping it removes the nodes, their data and their network, also during a panic.
pub struct Brokers {
    // This field comes first, so that the nodes are gone before their disks and ports are released.
    nodes: Vec<Node>,
    disks: Vec<Disk>,
    plan: Plan,
}

enum Node {
    Container(Box<Container>),
    Process(Box<Process>),
}

impl Brokers {
    pub async fn single() -> Self {
        Self::launch(1, None).await
    }

    /// Starts three nodes, and waits until they have elected a leader and can place a stream with three replicas.
    pub async fn cluster() -> Self {
        Self::launch(3, None).await
    }

    /// Starts a cluster whose nodes, if they are containers, each have a disk of this size that can be filled, and
    /// can be [parted](Container::part) from their peers.
    pub async fn cluster_on_disks(mebibytes: u32) -> Self {
        Self::launch(3, Some(mebibytes)).await
    }

    /// Starts nodes as child processes, so that a test can reach their [files](Self::volume). `settings` is added to
    /// their configuration.
    pub async fn on_volumes(size: usize, settings: &str) -> Self {
        let plan = Plan { settings: settings.to_owned(), ..Plan::new(size) };
        Self::follow(plan, &Mode::Processes(binary().await), None).await
    }

    async fn launch(size: usize, disk_mebibytes: Option<u32>) -> Self {
        let plan = Plan { has_peer_network: disk_mebibytes.is_some(), ..Plan::new(size) };
        Self::follow(plan, Mode::get().await, disk_mebibytes).await
    }

    async fn follow(plan: Plan, mode: &Mode, disk_mebibytes: Option<u32>) -> Self {
        let size = plan.nodes.len();
        let mut brokers = Self { nodes: Vec::new(), disks: Vec::new(), plan };
        for node in 0..size {
            brokers.nodes.push(match mode {
                Mode::Containers(image) => {
                    if let Some(mebibytes) = disk_mebibytes {
                        brokers.disks.push(Disk::create(image, mebibytes).await);
                    }
                    let disk = brokers.disks.get(node);
                    Node::Container(Box::new(Container::launch(image, &brokers.plan, node, disk).await))
                }
                Mode::Processes(binary) => {
                    Node::Process(Box::new(Process::launch(binary, &brokers.plan, node).await))
                }
            });
        }
        for node in 0..size {
            brokers.wait_for_node(node).await;
        }
        if size > 1 {
            brokers.wait_for("a working cluster", ready::cluster(&brokers.urls(), size)).await;
        }
        brokers
    }

    /// Returns `nats://user:password@127.0.0.1:port` for each node in order, separated by commas.
    /// They stay the same across restarts, and the nodes advertise no others.
    pub fn urls(&self) -> String {
        (0..self.len()).map(|node| self.plan.url(node, "127.0.0.1")).collect::<Vec<_>>().join(",")
    }

    pub async fn connect(&self, host: &Host) -> NatsBroker {
        connect(host, &self.urls()).await
    }

    /// Like [`Self::urls`], for a container on [`Self::network`].
    pub fn network_urls(&self) -> String {
        (0..self.len()).map(|node| self.plan.url(node, &plan::node_name(node))).collect::<Vec<_>>().join(",")
    }

    /// Returns `http://127.0.0.1:port`, to which a path such as `/jsz` is added. The server there is named `n<node>`.
    pub fn monitor_url(&self, node: usize) -> String {
        self.plan.monitor_url(node)
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Returns the name of the Docker network, if the nodes are a cluster of containers.
    pub fn network(&self) -> Option<&str> {
        matches!(self.nodes[..], [Node::Container(_), _, ..]).then_some(&self.plan.name)
    }

    /// Sends SIGKILL and returns when the node is gone.
    pub async fn kill(&self, node: usize) {
        match &self.nodes[node] {
            Node::Container(container) => container.stop_by("SIGKILL").await,
            Node::Process(process) => process.stop_by(Signal::KILL).await,
        }
    }

    /// Sends SIGTERM and returns when the node has shut down.
    pub async fn terminate(&self, node: usize) {
        match &self.nodes[node] {
            Node::Container(container) => container.stop_by("SIGTERM").await,
            Node::Process(process) => process.stop_by(Signal::TERM).await,
        }
    }

    /// Starts a stopped node with its data and ports, and returns when it accepts clients.
    /// In a cluster it may still be catching up, since that needs a quorum that the test may withhold.
    pub async fn start(&self, node: usize) {
        match &self.nodes[node] {
            Node::Container(container) => container.start().await,
            Node::Process(process) => process.start().await,
        }
        self.wait_for_node(node).await;
    }

    /// Freezes the node: its connections stay open and nothing answers.
    pub async fn pause(&self, node: usize) {
        match &self.nodes[node] {
            Node::Container(container) => container.pause().await,
            Node::Process(process) => process.pause().await,
        }
    }

    pub async fn resume(&self, node: usize) {
        match &self.nodes[node] {
            Node::Container(container) => container.resume().await,
            Node::Process(process) => process.resume().await,
        }
    }

    /// Returns the node's container, or `None` if the node is a child process.
    pub fn container(&self, node: usize) -> Option<&Container> {
        match &self.nodes[node] {
            Node::Container(container) => Some(container),
            Node::Process(_) => None,
        }
    }

    /// Returns the node's disk. Only containers of [`Self::cluster_on_disks`] have one.
    pub fn disk(&self, node: usize) -> Option<&Disk> {
        self.disks.get(node)
    }

    /// Returns the store of a node of [`Self::on_volumes`].
    pub fn volume(&self, node: usize) -> Volume {
        match &self.nodes[node] {
            Node::Container(_) => panic!("a container's files cannot be reached"),
            Node::Process(process) => Volume(process.store()),
        }
    }

    /// Returns all that the node has logged, across restarts.
    pub async fn log(&self, node: usize) -> String {
        match &self.nodes[node] {
            Node::Container(container) => container.log().await,
            Node::Process(process) => process.log(),
        }
    }

    async fn wait_for_node(&self, node: usize) {
        self.wait_for(&format!("node {node}"), ready::node(&self.monitor_url(node))).await;
    }

    async fn wait_for(&self, what: &str, ready: impl Future<Output = anyhow::Result<()>>) {
        let Err(error) = ready.await else { return };
        for node in 0..self.len() {
            eprintln!("--- log of node {node} ---\n{}", self.log(node).await);
        }
        panic!("gave up waiting for {what}: {error:#}");
    }
}

/// Connects as a service does. One try has only a second, which is too little on a busy machine.
pub async fn connect(host: &Host, urls: &str) -> NatsBroker {
    let access = Access::new(urls);
    eventually(|| async { Ok(NatsBroker::connect(host, &access).await?) }).await.unwrap()
}

pub async fn binary() -> PathBuf {
    let explicit = env::var_os("EVERTURN_NATS_SERVER");
    let located = everturn::local_broker::locate(explicit.as_deref().map(Path::new)).await;
    located.unwrap_or_else(|error| panic!("{error}"))
}
