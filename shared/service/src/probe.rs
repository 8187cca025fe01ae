//! The health check for a container that has no shell and no HTTP client.

use std::{
    io::{Read, Write},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream},
    time::Duration,
};

use anyhow::{Context, Result, ensure};

const PATIENCE: Duration = Duration::from_secs(30);
const READY: &[u8; 4] = b" 200";

/// Succeeds if the service that serves its probes on this address is ready.
pub(crate) fn ask(ops_listen: Option<SocketAddr>) -> Result<()> {
    let mut address = ops_listen.context("--probe needs EVERTURN_OPS_LISTEN, as the service has it")?;
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    let status = status(address).with_context(|| format!("no service answers on {address}"))?;
    ensure!(status.ends_with(READY), "the service is not ready; its log says what it waits for");
    Ok(())
}

/// Returns the answer's first line as far as its code, such as `HTTP/1.1 200`.
fn status(address: SocketAddr) -> std::io::Result<[u8; 12]> {
    let mut connection = TcpStream::connect_timeout(&address, PATIENCE)?;
    connection.set_read_timeout(Some(PATIENCE))?;
    connection.write_all(b"GET /readyz HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n")?;
    let mut status = [0; 12];
    connection.read_exact(&mut status)?;
    Ok(status)
}

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader},
        net::TcpListener,
    };

    use super::*;

    fn probe_a_service_that_answers(answer: &'static str) -> Result<()> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        std::thread::spawn(move || {
            let (connection, _) = listener.accept().unwrap();
            let lines = BufReader::new(&connection).lines().map(Result::unwrap);
            let request = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            assert_eq!(request[0], "GET /readyz HTTP/1.1");
            (&connection).write_all(answer.as_bytes()).unwrap();
        });
        ask(Some((Ipv4Addr::UNSPECIFIED, port).into()))
    }

    #[test]
    fn only_a_ready_service_passes() {
        probe_a_service_that_answers("HTTP/1.1 200 OK\r\n\r\n").unwrap();
        let unready = probe_a_service_that_answers("HTTP/1.1 503 Service Unavailable\r\n\r\n");
        assert!(unready.unwrap_err().to_string().contains("not ready"));
        assert!(probe_a_service_that_answers("").unwrap_err().to_string().contains("no service answers"));
        assert!(ask(None).unwrap_err().to_string().contains("EVERTURN_OPS_LISTEN"));
    }
}
