//! Loopback ports that stay free while the node that uses them is down.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use tokio::net::TcpSocket;

/// These ports are below those that the kernel hands out, so no outgoing connection or `bind` to 0 takes one.
const RANGE: Range<u32> = 20_000..30_000;

pub struct Port {
    pub number: u16,
    /// Holding the UDP port of the same number reserves it against tests in any process.
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        // Moving on, rather than reusing, keeps a finished test's clients away from a new broker.
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let start = std::process::id().wrapping_mul(97);
        let next = || start.wrapping_add(NEXT.fetch_add(1, Ordering::Relaxed)) % (RANGE.end - RANGE.start);
        RANGE.into_iter().find_map(|_| Self::claim((RANGE.start + next()) as u16)).expect("a free port")
    }

    fn claim(number: u16) -> Option<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let claim = UdpSocket::bind(address).ok()?;
        // The probe never listens, so a copy of it in a child being forked cannot keep the broker from binding.
        let probe = TcpSocket::new_v4().unwrap();
        probe.set_reuseaddr(true).unwrap();
        probe.bind(address).ok()?;
        Some(Self { number, _claim: claim })
    }
}
