//! Room for thousands of connections: each streaming turn holds one in the agent, and one in a gateway.

use std::{io, net::SocketAddr};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};

/// Readers come back together when a gateway restarts, and one that finds no room waits a second.
const BACKLOG: u32 = 4096;
/// The most that macOS grants, where no hard limit is set.
const UNLIMITED_FILES: u64 = 10_240;

/// Raises the soft limit of open files, often 1,024, to the hard one.
pub fn allow_many_connections() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.map(|current| current.max(maximum.unwrap_or(UNLIMITED_FILES)));
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current, maximum }) {
        tracing::warn!(%error, "the limit of open files stays as it is");
    }
}

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}
