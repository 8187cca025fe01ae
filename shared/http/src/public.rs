//! Keeps an address that a tenant, a model, a script or a redirect chose away from private networks.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use reqwest::{
    ClientBuilder,
    dns::{Addrs, Name, Resolve, Resolving},
};
use url::{Host, Url};

use crate::SendError;

/// These are IANA's special-purpose blocks, with multicast and the reserved space above it.
const SPECIAL_V4: [([u8; 4], u32); 14] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    // Azure's platform address looks public, but it reaches the machine's own host.
    ([168, 63, 129, 16], 32),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([224, 0, 0, 0], 3),
];

/// The addresses that a request may be sent to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Any address is allowed. This suits one that an operator declared.
    Any,
    /// Private networks are refused. This suits an address that a tenant, a model, a script or a redirect chose.
    PublicOnly,
}

impl Reach {
    /// Returns the reach that allows only what both allow.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        if self == Self::Any { other } else { self }
    }

    /// Fails if the URL's host is written as numbers that are out of reach. A name is checked when it is resolved.
    pub fn check_url(self, url: &Url) -> Result<(), SendError> {
        match self {
            Self::Any => Ok(()),
            Self::PublicOnly => check_literal(url),
        }
    }

    /// Makes a plain client refuse the names that are out of reach. No resolver sees a host that is written as
    /// numbers, so each of the client's URLs must also pass [`Reach::check_url`].
    pub fn restrict(self, builder: ClientBuilder) -> ClientBuilder {
        match self {
            Self::Any => builder,
            // A proxy would resolve the name itself, and its addresses would not be checked.
            Self::PublicOnly => builder.no_proxy().dns_resolver(PublicResolver),
        }
    }

    /// Returns a host's addresses, unless one is out of reach. Connect to these and not to the name, which may
    /// resolve to others the next time.
    pub async fn resolve(self, host: &str, port: u16) -> Result<Vec<SocketAddr>, SendError> {
        let found = tokio::net::lookup_host((host.trim_matches(['[', ']']), port)).await;
        let found = found.map_err(|error| SendError::NotSent(error.to_string()))?.collect();
        match self {
            Self::Any => Ok(found),
            Self::PublicOnly => all_public(found),
        }
    }
}

/// Refuses a name that has a private address.
///
/// The connection uses the very addresses that were checked, so a name cannot change in between.
struct PublicResolver;

impl Resolve for PublicResolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            Ok(Box::new(all_public(found)?.into_iter()) as Addrs)
        })
    }
}

fn all_public(addresses: Vec<SocketAddr>) -> Result<Vec<SocketAddr>, SendError> {
    if addresses.iter().all(|address| is_public(address.ip())) {
        Ok(addresses)
    } else {
        Err(SendError::Forbidden)
    }
}

/// Checks an address that is written as numbers, which no resolver sees.
fn check_literal(url: &Url) -> Result<(), SendError> {
    // The host is parsed again, because under a scheme such as `smtp` even numbers are kept as a name.
    let is_allowed = match url.host_str().and_then(|host| Host::parse(host).ok()) {
        Some(Host::Domain(_)) => true,
        Some(Host::Ipv4(address)) => is_public_v4(address),
        Some(Host::Ipv6(address)) => is_public_v6(address),
        None => false,
    };
    if is_allowed { Ok(()) } else { Err(SendError::Forbidden) }
}

fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    SPECIAL_V4
        .iter()
        .all(|(block, bits)| (address.to_bits() ^ u32::from_be_bytes(*block)) >> (32 - bits) != 0)
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    let wrapped =
        |high: u16, low: u16| is_public_v4(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)));
    match address.segments() {
        // Mapped, NAT64, 6to4 and ISATAP addresses each wrap an IPv4 address.
        [0, 0, 0, 0, 0, 0xffff, high, low] | [0x64, 0xff9b, 0, 0, 0, 0, high, low] => wrapped(high, low),
        [0x2002, high, low, ..] => wrapped(high, low),
        [_, _, _, _, 0 | 0x200, 0x5efe, ..] => false,
        // These blocks are for Teredo, other protocols and documentation.
        [0x2001, 0..0x200 | 0xdb8, ..] | [0x3fff, 0..0x1000, ..] => false,
        [first, ..] => (0x2000..0x4000).contains(&first),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(host: &str) -> bool {
        let [http, smtp] = ["http", "smtp"]
            .map(|scheme| check_literal(&Url::parse(&format!("{scheme}://{host}/")).unwrap()).is_ok());
        assert_eq!(http, smtp, "{host}");
        http
    }

    #[test]
    fn no_spelling_of_a_private_address_is_public() {
        let hosts =
            "127.0.0.1 127.1 2130706433 0x7f.1 0177.0.0.1 0.0.0.0 10.255.255.255 172.16.0.1 172.31.9.9
            192.168.1.1 169.254.1.1 100.64.0.1 100.127.255.255 224.0.0.1 255.255.255.255 [::] [::1] [fe80::1]
            [fd00::1] [fec0::1] [ff02::1] [::ffff:127.0.0.1] [::10.0.0.1] [64:ff9b::10.0.0.1] [64:ff9b:1::1]
            [2002:c0a8:101::1] [2001::1] [2600::5efe:10.0.0.1]";
        assert_eq!(hosts.split_whitespace().filter(|host| allows(host)).collect::<Vec<_>>(), [""; 0]);
    }

    #[test]
    fn the_neighbours_of_private_blocks_are_public() {
        let hosts =
            "9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 223.255.255.255
            [2600::1] [::ffff:11.0.0.1] [64:ff9b::11.0.0.1]";
        assert_eq!(hosts.split_whitespace().filter(|host| !allows(host)).collect::<Vec<_>>(), [""; 0]);
    }

    #[test]
    fn one_private_answer_spoils_a_name() {
        let [public, private] = ["11.0.0.1:0", "10.0.0.1:0"].map(|address| address.parse().unwrap());
        assert!(all_public(vec![public]).is_ok());
        assert!(all_public(vec![public, private]).is_err());
    }
}
