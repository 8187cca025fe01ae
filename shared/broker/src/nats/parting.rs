//! Leaves a server that is parted from its peers. Such a server answers pings, so the client would otherwise stay
//! with it, and fail, for as long as the parting lasts.

use std::{
    pin::pin,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
    time::Duration,
};

use async_nats::{ReconnectToServer, Server};
use futures::StreamExt;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use super::{NatsBroker, REQUEST_TIMEOUT};
use crate::Broker;

/// A request that takes longer makes the client look for its server's peers.
const SLOW: Duration = Duration::from_millis(500);
/// The peers have this long to answer. With [`SLOW`], it lets a worker reach another server within its lease.
const PEERS_ANSWER_WITHIN: Duration = Duration::from_millis(700);
const BETWEEN_CHECKS: Duration = Duration::from_millis(500);
/// The parted server may be known under several addresses, so a move may lead back to it.
const TRIES_A_MOVE: usize = 3;

#[derive(Default)]
pub(super) struct Parting {
    suspected: Notify,
    is_leaving: AtomicBool,
    next_server: AtomicUsize,
    /// This signals when the client has left a server, whose answers will then never come.
    left: watch::Sender<()>,
}

impl Parting {
    pub fn suspect(&self) {
        self.suspected.notify_one();
    }

    /// Waits for the answer to a request, and returns `None` if it does not come in time.
    pub async fn wait_for<T>(&self, patience: Duration, answer: impl Future<Output = T>) -> Option<T> {
        let (mut answer, mut left) = (pin!(answer), self.left.subscribe());
        if let Ok(answer) = timeout(SLOW, &mut answer).await {
            return Some(answer);
        }
        self.suspect();
        tokio::select! {
            biased;
            answer = timeout(patience.saturating_sub(SLOW), answer) => answer.ok(),
            _ = left.changed() => None,
        }
    }

    /// Picks each server in turn while the client leaves one. By itself it would prefer the server that has never
    /// refused it, which may be the parted one.
    pub fn choose(&self, servers: &[Server]) -> Option<ReconnectToServer> {
        if !self.is_leaving.swap(false, Ordering::Relaxed) {
            return None;
        }
        let index = self.next_server.fetch_add(1, Ordering::Relaxed).checked_rem(servers.len())?;
        Some(ReconnectToServer { addr: servers[index].addr.clone(), delay: None })
    }
}

impl NatsBroker {
    pub(super) async fn leave_parted_servers(self) {
        // Clients start at different servers, so that they do not all move to the same one.
        self.parting.next_server.store(self.host.random::<1>()[0].into(), Ordering::Relaxed);
        loop {
            self.parting.suspected.notified().await;
            if self.server().is_clustered
                && let Some(parted) = self.server_without_peers().await
            {
                tracing::warn!("this broker reaches none of its peers; trying another");
                self.leave(&parted).await;
            }
            sleep(BETWEEN_CHECKS).await;
        }
    }

    /// Returns our server's id if it answers and no other does. In an election they all answer.
    async fn server_without_peers(&self) -> Option<String> {
        let own = self.client.server_info();
        let mut reports = pin!(self.ask_servers(own.client_id, PEERS_ANSWER_WITHIN).await?);
        let mut has_answered = false;
        while let Some(report) = reports.next().await {
            if report.server_id != own.server_id {
                return None;
            }
            has_answered = true;
        }
        has_answered.then_some(own.server_id)
    }

    async fn leave(&self, parted: &str) {
        for _ in 0..TRIES_A_MOVE {
            let mut reconnections = self.disruptions.subscribe();
            self.parting.is_leaving.store(true, Ordering::Relaxed);
            let _client_has_ended = self.client.force_reconnect().await;
            let has_reconnected = timeout(REQUEST_TIMEOUT, reconnections.changed()).await.is_ok();
            if !has_reconnected || self.client.server_info().server_id != parted {
                break;
            }
        }
        self.parting.left.send_replace(());
    }
}
