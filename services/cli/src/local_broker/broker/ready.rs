//! Learns where a starting server listens, and when it is ready.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;

const POLL: Duration = Duration::from_millis(10);

/// Waits, with no time limit, until the server is ready, and returns its address. A lone server greets clients only
/// after it has recovered its streams.
pub(super) async fn address(run_dir: &Path) -> SocketAddr {
    loop {
        if let Some(address) = announced(run_dir)
            && greeting(address).await.is_some_and(|info| info["jetstream"] == true)
        {
            return address;
        }
        tokio::time::sleep(POLL).await;
    }
}

/// Reads the server's address from the file `<executable>_<pid>.ports`, which may be only half written.
fn announced(run_dir: &Path) -> Option<SocketAddr> {
    let mut paths = fs::read_dir(run_dir).ok()?.flatten().map(|entry| entry.path());
    let path = paths.find(|path| path.extension().is_some_and(|extension| extension == "ports"))?;
    let ports: Value = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
    ports["nats"][0].as_str()?.strip_prefix("nats://")?.parse().ok()
}

async fn greeting(address: SocketAddr) -> Option<Value> {
    let mut line = String::new();
    BufReader::new(TcpStream::connect(address).await.ok()?).read_line(&mut line).await.ok()?;
    serde_json::from_str(line.strip_prefix("INFO ")?).ok()
}
