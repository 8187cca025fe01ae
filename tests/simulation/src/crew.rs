//! One domain's workers, and what befalls them.

use everturn_processor::Mode;
use tokio::{task::JoinSet, time::sleep};

use super::cluster::Cluster;

const MOST_WORKERS: usize = 4;

pub struct Crew<S> {
    /// Starts one more worker, and returns its node.
    start: S,
    live: Vec<usize>,
    /// There are only planned moves.
    is_gentle: bool,
}

impl<S: Fn(&mut Cluster) -> usize> Crew<S> {
    pub fn new(cluster: &mut Cluster, is_gentle: bool, start: S) -> Self {
        Self { live: vec![start(cluster), start(cluster)], start, is_gentle }
    }

    pub async fn disturb(&mut self, cluster: &mut Cluster, chores: &mut JoinSet<()>) {
        let (Self { start, live, is_gentle }, weather) = (self, cluster.weather.clone());
        let chosen = weather.below(live.len().max(1) as u64) as usize;
        match (weather.below(20), live.get(chosen).map(|node| &cluster.nodes[*node])) {
            (0..=2, _) | (_, None) if live.len() < MOST_WORKERS => live.push(start(cluster)),
            (3 | 4, Some(node)) => {
                node.worker.set_mode(Mode::Draining);
                live.remove(chosen);
            }
            (5, Some(node)) => node.worker.set_mode(Mode::Standby),
            (6, Some(node)) => node.worker.set_mode(Mode::Active),
            (7, Some(node)) if !*is_gentle && !node.host.is_frozen() => {
                node.host.freeze();
                // The broker sees the connection close unless the whole machine has died.
                node.wire.set_hung_up(weather.below(2) == 0);
                live.remove(chosen);
            }
            (8 | 9, Some(node)) if !*is_gentle && !node.host.is_frozen() => {
                let (host, pause) = (node.host.clone(), weather.millis(7000));
                host.freeze();
                chores.spawn(async move {
                    sleep(pause).await;
                    host.thaw();
                });
            }
            (10, Some(_)) if !*is_gentle => cluster.mark_dead_unnoticed(live[chosen]).await,
            // Its connection closes, and it does not know.
            (11, Some(node)) if !*is_gentle => {
                let (wire, span) = (node.wire.clone(), weather.millis(4000));
                wire.set_hung_up(true);
                wire.deafen(span);
                chores.spawn(async move {
                    sleep(span).await;
                    wire.set_hung_up(false);
                });
            }
            _ => {}
        }
    }

    /// Drains these workers, as the end of a rolling deploy does.
    pub fn retire(&mut self, cluster: &Cluster, nodes: &[usize]) {
        self.live.retain(|node| !nodes.contains(node));
        for node in nodes {
            cluster.nodes[*node].worker.set_mode(Mode::Draining);
        }
    }

    /// Leaves at least one worker, and all of them active.
    pub fn calm(&mut self, cluster: &mut Cluster) {
        if self.live.is_empty() {
            self.live.push((self.start)(cluster));
        }
        self.live.iter().for_each(|node| cluster.nodes[*node].worker.set_mode(Mode::Active));
    }
}
