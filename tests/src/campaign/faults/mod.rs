//! The kinds of fault that the campaign can cause, and their targets.

mod inflict;
mod schedule;

use std::fmt;
use std::time::Duration;

pub use self::inflict::inflict;
pub use self::schedule::schedule;
use super::topology::{Role, Service};

/// Faults that overlap in time, at most one for the brokers and one for each service.
pub type Round = Vec<Fault>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: Kind,
    pub target: Target,
    /// How long after the start of its round the fault begins.
    pub delay: Duration,
    pub length: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Kill,
    /// A pause that is shorter than a lease.
    ShortPause,
    /// A pause that is longer than a lease.
    LongPause,
    Cut,
    /// A broker loses its peers, while clients still reach it.
    Parting,
    RollingRestart,
    FullDisk,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// One replica of a service. A rolling restart begins with this one and goes through them all.
    Replica(Service, usize),
    Broker(Role),
    /// Every broker. This is used only for a full disk: replicas hold the same data, so their disks tend to fill
    /// together.
    AllBrokers,
    Everything,
}

impl Kind {
    fn is_only_for_brokers(self) -> bool {
        matches!(self, Self::Parting | Self::FullDisk)
    }

    fn needs_containers(self) -> bool {
        matches!(self, Self::Cut | Self::Parting | Self::FullDisk)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Kill => "kill -9",
            Self::ShortPause => "short pause",
            Self::LongPause => "long pause",
            Self::Cut => "network cut",
            Self::Parting => "parting",
            Self::RollingRestart => "rolling restart",
            Self::FullDisk => "full disk",
        })
    }
}

impl Target {
    pub fn name(self) -> &'static str {
        match self {
            Self::Replica(service, _) => service.program().trim_start_matches("everturn-"),
            Self::Broker(Role::FleetLeader) => "fleet leader",
            Self::Broker(Role::ShardLeader(_)) => "shard leader",
            Self::Broker(Role::MetaLeader) => "meta leader",
            Self::Broker(Role::Node(_)) => "broker",
            Self::AllBrokers => "all brokers",
            Self::Everything => "everything",
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} of {}", self.kind, self.target.name())?;
        if let Target::Replica(_, index) | Target::Broker(Role::Node(index) | Role::ShardLeader(index)) =
            self.target
        {
            write!(out, " {index}")?;
        }
        write!(out, " for {:.1} s", self.length.as_secs_f64())
    }
}
