//! Puts a distance between a client and a broker.

use std::time::Duration;

use anyhow::{Context, Result};
use everturn_base::{Host, Task};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::mpsc,
    time::{Instant, sleep_until},
};

const PIECE_BYTES: usize = 64 * 1024;
const PIECES_IN_FLIGHT: usize = 1024;

/// A proxy that delays what passes it, and does not limit its rate.
pub struct Delayed {
    pub url: String,
    _accepting: Task,
}

impl Delayed {
    /// `url` is a local broker's, with its password.
    pub async fn to(url: &str, round_trip: Duration) -> Result<Self> {
        let (login, address) = url.rsplit_once('@').context("the broker's address has no password")?;
        let (listener, address) = (TcpListener::bind("127.0.0.1:0").await?, address.to_owned());
        let url = format!("{login}@{}", listener.local_addr()?);
        let accepting = Host::system().spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, address.clone(), round_trip / 2));
            }
        });
        Ok(Self { url, _accepting: accepting })
    }
}

async fn relay(client: TcpStream, address: String, delay: Duration) -> std::io::Result<()> {
    let server = TcpStream::connect(address).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.into_split(), server.into_split());
    tokio::try_join!(carry(from_client, to_server, delay), carry(from_server, to_client, delay)).map(drop)
}

async fn carry(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, delay: Duration) -> std::io::Result<()> {
    let (sender, mut pieces) = mpsc::channel(PIECES_IN_FLIGHT);
    let reading = async move {
        loop {
            let mut piece = Vec::with_capacity(PIECE_BYTES);
            if from.read_buf(&mut piece).await? == 0
                || sender.send((Instant::now() + delay, piece)).await.is_err()
            {
                return Ok::<_, std::io::Error>(());
            }
        }
    };
    let writing = async move {
        while let Some((due, piece)) = pieces.recv().await {
            sleep_until(due).await;
            to.write_all(&piece).await?;
        }
        Ok::<_, std::io::Error>(())
    };
    tokio::try_join!(reading, writing).map(drop)
}
