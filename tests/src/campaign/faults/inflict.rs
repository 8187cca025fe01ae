//! Causes a fault, and undoes it.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::future::{join, join_all};
use tokio::time::sleep;

use super::{Fault, Kind, Target};
use crate::campaign::topology::{Replica, Topology, node_in_role};
use crate::support::brokers::{Brokers, Container, eventually};

pub async fn inflict(topology: &Topology, fault: &Fault) -> Result<()> {
    sleep(fault.delay).await;
    match fault.target {
        Target::Replica(service, index) => {
            let mut replicas = topology.replicas_of(service);
            replicas.rotate_left(index);
            on_replicas(&replicas, fault).await
        }
        Target::Broker(role) => {
            on_broker(topology, node_in_role(&topology.brokers, role).await?, fault).await
        }
        Target::AllBrokers => fill_disks(&topology.brokers, 0..topology.brokers.len(), fault.length).await,
        Target::Everything => {
            let (replicas, brokers) = (&topology.replicas, &topology.brokers);
            let nodes = || 0..brokers.len();
            join(
                join_all(replicas.iter().map(Replica::kill)),
                join_all(nodes().map(|node| brokers.kill(node))),
            )
            .await;
            sleep(fault.length).await;
            join(
                join_all(replicas.iter().map(Replica::start)),
                join_all(nodes().map(|node| brokers.start(node))),
            )
            .await;
            Ok(())
        }
    }
}

async fn on_replicas(replicas: &[&Replica], &Fault { kind, length, .. }: &Fault) -> Result<()> {
    let first = replicas[0];
    match kind {
        Kind::Kill => between(first.kill(), length, first.start()).await,
        Kind::ShortPause | Kind::LongPause => between(first.pause(), length, first.resume()).await,
        Kind::Cut => cut(first.container(), length).await?,
        Kind::RollingRestart => {
            for replica in replicas {
                replica.drain().await?;
                sleep(length).await;
                replica.start().await;
                replica.ready().await?;
            }
        }
        Kind::Parting | Kind::FullDisk => bail!("only brokers have peers and disks"),
    }
    Ok(())
}

async fn on_broker(topology: &Topology, node: usize, &Fault { kind, length, .. }: &Fault) -> Result<()> {
    let brokers = &topology.brokers;
    match kind {
        Kind::Kill => between(brokers.kill(node), length, brokers.start(node)).await,
        Kind::ShortPause | Kind::LongPause => {
            between(brokers.pause(node), length, brokers.resume(node)).await
        }
        Kind::Cut => cut(brokers.container(node), length).await?,
        Kind::Parting => {
            let container = brokers.container(node).context("only a container can be parted")?;
            between(container.part(), length, container.rejoin()).await;
        }
        Kind::RollingRestart => {
            for node in (0..brokers.len()).map(|step| (node + step) % brokers.len()) {
                between(brokers.terminate(node), length, brokers.start(node)).await;
                topology.brokers_healthy().await?;
            }
        }
        Kind::FullDisk => fill_disks(brokers, node..node + 1, length).await?,
    }
    Ok(())
}

async fn between(harm: impl Future<Output = ()>, length: Duration, heal: impl Future<Output = ()>) {
    harm.await;
    sleep(length).await;
    heal.await;
}

async fn cut(container: Option<&Container>, length: Duration) -> Result<()> {
    let container = container.context("only a container can be cut off")?;
    between(container.cut(), length, container.reconnect()).await;
    Ok(())
}

async fn fill_disks(brokers: &Brokers, nodes: Range<usize>, length: Duration) -> Result<()> {
    let disks: Option<Vec<_>> = nodes.clone().map(|node| brokers.disk(node)).collect();
    let disks = disks.context("only a container has a disk of its own")?;
    let refusals = async || {
        let logs = join_all(nodes.clone().map(|node| brokers.log(node))).await;
        logs.concat().matches("no space left on device").count()
    };
    let before = refusals().await;
    let refused = eventually(|| async {
        join_all(disks.iter().map(|disk| disk.fill())).await;
        ensure!(refusals().await > before, "no broker ran into its full disk");
        Ok(())
    });
    refused.await?;
    sleep(length).await;
    join_all(disks.iter().map(|disk| disk.free())).await;
    // A server does not write again by itself after a failed write, so an operator restarts it.
    join_all(nodes.map(|node| between(brokers.kill(node), Duration::ZERO, brokers.start(node)))).await;
    Ok(())
}
