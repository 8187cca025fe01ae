//! The names, ports and configuration of a set of nodes.

use super::ports::Port;

const USER: &str = "test";

pub struct Plan {
    /// A name that is unique on this machine. It is also the password, so that a stray client of another test is
    /// refused.
    pub name: String,
    pub nodes: Vec<Ports>,
    /// Containers reach each other on a network that their clients are not on.
    pub has_peer_network: bool,
    /// This is added to each node's configuration. If it defines accounts, `LOGIN` stands for the tests' user.
    pub settings: String,
}

/// The ports of one node. A container uses the same numbers inside as outside.
pub struct Ports {
    pub client: Port,
    pub monitor: Port,
    route: Port,
}

/// How a node's surroundings differ between containers and processes.
pub struct Site {
    pub listen: &'static str,
    pub store: &'static str,
    pub host_of: fn(usize) -> String,
}

pub fn node_name(node: usize) -> String {
    format!("n{node}")
}

/// Returns the name that a node has only on the peers' network.
pub fn peer_name(node: usize) -> String {
    format!("peer{node}")
}

impl Plan {
    pub fn new(size: usize) -> Self {
        let nodes: Vec<_> = (0..size)
            .map(|_| Ports { client: Port::reserve(), monitor: Port::reserve(), route: Port::reserve() })
            .collect();
        let name = format!("everturn-test-{}-{}", std::process::id(), nodes[0].client.number);
        Self { name, nodes, has_peer_network: false, settings: String::new() }
    }

    pub fn url(&self, node: usize, host: &str) -> String {
        format!("nats://{USER}:{}@{host}:{}", self.name, self.nodes[node].client.number)
    }

    pub fn monitor_url(&self, node: usize) -> String {
        format!("http://127.0.0.1:{}", self.nodes[node].monitor.number)
    }

    pub fn config(&self, node: usize, site: &Site) -> String {
        let Site { listen, store, host_of } = site;
        let Ports { client, monitor, route } = &self.nodes[node];
        let (client, monitor, route) = (client.number, monitor.number, route.number);
        let (name, server) = (&self.name, node_name(node));
        let login = format!(r#"user: "{USER}", password: "{name}""#);
        let settings = self.settings.replace("LOGIN", &format!("{{ {login} }}"));
        let login = if settings == self.settings { format!("{login}, ") } else { String::new() };
        // The default two seconds to log in are too few on a busy machine.
        let mut config = format!(
            r#"server_name: "{server}"
listen: "{listen}:{client}"
http: "{listen}:{monitor}"
authorization {{ {login}timeout: 30 }}
{settings}
jetstream {{ store_dir: "{store}", sync_interval: always, max_file_store: 64GB, max_memory_store: 4GB }}
"#
        );
        if self.nodes.len() > 1 {
            let routes: Vec<_> = (self.nodes.iter().enumerate())
                .map(|(peer, ports)| format!(r#""nats://{}:{}""#, host_of(peer), ports.route.number))
                .collect();
            let routes = routes.join(", ");
            config += &format!(
                r#"cluster {{ name: "{name}", listen: "{listen}:{route}", no_advertise: true, routes: [{routes}] }}
"#
            );
        }
        config
    }
}
