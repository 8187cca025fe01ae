//! Makes room for thousands of connections. Each streaming turn holds one in the agent, and one in a gateway.

use std::{io, net::SocketAddr};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

/// The length of the queue of new connections. Readers all reconnect when a gateway restarts, and one that finds the
/// queue full waits a second.
const BACKLOG: u32 = 4096;
/// The limit to ask for when no hard limit is set. It is the most that macOS grants.
const UNLIMITED_FILES: u64 = 10_240;

/// Raises the soft limit of open files, often 1,024, to the hard one.
pub fn allow_many_connections() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.map(|current| current.max(maximum.unwrap_or(UNLIMITED_FILES)));
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current, maximum }) {
        tracing::warn!(%error, "the limit of open files stays as it is");
    }
}

/// Sets the options of a connection that was accepted. It works without them, so a failure is ignored.
pub(crate) fn tune(socket: &TcpStream) {
    // Without this, a small delta would wait for the acknowledgement of the one before.
    let _best_effort = socket.set_nodelay(true);
    // The kernel would take megabytes for a client that does not read, and count them against the container.
    #[cfg(target_os = "linux")]
    let _best_effort = socket2::SockRef::from(socket).set_tcp_notsent_lowat(16 * 1024);
}

/// Listens on an address, with room for many connections that come at once.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}
