//! Real NATS brokers for tests, with the means to kill, restart and freeze each node.
//!
//! Nodes run in containers, or as child processes where there is no Docker.
//! `EVERTURN_TEST_CONTAINERS=required` makes a missing Docker a failure; `off` forces processes.

mod container;
mod image;
mod mode;
mod plan;
mod ports;
mod process;
mod ready;

use std::env;
use std::path::{Path, PathBuf};

use self::container::Container;
use self::mode::Mode;
use self::plan::Plan;
use self::process::Process;
pub use self::ready::{eventually, request};

/// Dropping it removes the nodes, their data and their network, also during a panic.
pub struct Brokers {
    // First, so that the nodes are gone before their ports are released.
    nodes: Vec<Node>,
    plan: Plan,
}

enum Node {
    Container(Box<Container>),
    Process(Box<Process>),
}

impl Brokers {
    pub async fn single() -> Self {
        Self::launch(1).await
    }

    /// Three nodes that have elected a leader and can place a stream with three replicas.
    pub async fn cluster() -> Self {
        let brokers = Self::launch(3).await;
        brokers.wait_for("a working cluster", ready::cluster(&brokers.urls(), brokers.len())).await;
        brokers
    }

    async fn launch(size: usize) -> Self {
        let mode = Mode::get().await;
        let mut brokers = Self { nodes: Vec::new(), plan: Plan::new(size) };
        for node in 0..size {
            brokers.nodes.push(match mode {
                Mode::Containers(image) => {
                    Node::Container(Box::new(Container::launch(image, &brokers.plan, node).await))
                }
                Mode::Processes(binary) => {
                    Node::Process(Box::new(Process::launch(binary, &brokers.plan, node).await))
                }
            });
        }
        for node in 0..size {
            brokers.wait_for_node(node).await;
        }
        brokers
    }

    /// `nats://user:password@127.0.0.1:port` for each node in order, separated by commas.
    /// They stay the same across restarts, and the nodes advertise no others.
    pub fn urls(&self) -> String {
        (0..self.len()).map(|node| self.plan.url(node)).collect::<Vec<_>>().join(",")
    }

    /// `http://127.0.0.1:port`, to which a path such as `/jsz` is added. Its server's name is `n<node>`.
    pub fn monitor_url(&self, node: usize) -> String {
        self.plan.monitor_url(node)
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// The name of the Docker network, if the nodes are containers.
    pub fn network(&self) -> Option<&str> {
        matches!(self.nodes[0], Node::Container(_)).then_some(&self.plan.name)
    }

    /// Sends SIGKILL and returns when the node is gone.
    pub async fn kill(&self, node: usize) {
        match &self.nodes[node] {
            Node::Container(container) => container.kill().await,
            Node::Process(process) => process.kill().await,
        }
    }

    /// Starts a killed node with its data and ports, and returns when it accepts clients.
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

    async fn wait_for_node(&self, node: usize) {
        self.wait_for(&format!("node {node}"), ready::node(&self.monitor_url(node))).await;
    }

    async fn wait_for(&self, what: &str, ready: impl Future<Output = anyhow::Result<()>>) {
        let Err(error) = ready.await else { return };
        for (index, node) in self.nodes.iter().enumerate() {
            let log = match node {
                Node::Container(container) => container.log().await,
                Node::Process(process) => process.log(),
            };
            eprintln!("--- log of node {index} ---\n{log}");
        }
        panic!("gave up waiting for {what}: {error:#}");
    }
}

async fn binary() -> PathBuf {
    let explicit = env::var_os("EVERTURN_NATS_SERVER");
    let located = everturn_local_broker::locate(explicit.as_deref().map(Path::new)).await;
    located.unwrap_or_else(|error| panic!("{error}"))
}
