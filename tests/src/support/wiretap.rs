//! A proxy in front of a broker, which records the messages that the broker sends through it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    task::JoinSet,
};

pub struct Wiretap {
    /// Services connect here, in place of the broker's own address.
    pub url: String,
    record: Arc<Mutex<Record>>,
    _accepting: JoinSet<()>,
}

#[derive(Default)]
struct Record {
    /// This holds the subject and the body of each request, by the subject that its answers go to.
    requests: HashMap<String, String>,
    sent: Vec<String>,
}

impl Record {
    fn note(&mut self, words: &[&str], body: &[u8]) {
        match words {
            ["PUB", subject, reply, _] | ["HPUB", subject, reply, _, _] => {
                let query = if subject.starts_with("$JS.API.") { body } else { b"" };
                self.requests
                    .insert((*reply).to_owned(), format!("{subject} {}", String::from_utf8_lossy(query)));
            }
            ["MSG" | "HMSG", subject, ..] => {
                let what = self.requests.get(*subject).map_or(*subject, String::as_str);
                // Leases and feeds' heartbeats flow at a fixed rate, whatever the load.
                if !what.contains("_fleet.worker.") && !what.starts_with("$JS.API.CONSUMER.MSG.NEXT.") {
                    self.sent.push(what.to_owned());
                }
            }
            _ => {}
        }
    }
}

impl Wiretap {
    pub async fn before(broker_url: &str) -> Self {
        let (login, broker) = broker_url.split_once('@').unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("{login}@{}", listener.local_addr().unwrap());
        let (record, broker) = (Arc::<Mutex<Record>>::default(), broker.to_owned());
        let (mut accepting, shared) = (JoinSet::new(), record.clone());
        accepting.spawn(async move {
            let mut relays = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                let server = TcpStream::connect(&broker).await.unwrap();
                let [(from_client, to_client), (from_server, to_server)] = [client, server].map(|socket| {
                    socket.set_nodelay(true).unwrap();
                    socket.into_split()
                });
                relays.spawn(relay(from_client, to_server, shared.clone()));
                relays.spawn(relay(from_server, to_client, shared.clone()));
            }
        });
        Self { url, record, _accepting: accepting }
    }

    /// Waits until the broker falls silent, and returns what it has sent since the last call. An answer is
    /// described by its request, and any other message by its subject.
    pub async fn take(&self) -> Vec<String> {
        loop {
            let before = self.record.lock().sent.len();
            tokio::time::sleep(Duration::from_millis(1200)).await;
            let sent = &mut self.record.lock().sent;
            if sent.len() == before {
                return std::mem::take(sent);
            }
        }
    }
}

async fn relay(
    from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    record: Arc<Mutex<Record>>,
) -> std::io::Result<()> {
    let mut from = BufReader::new(from);
    loop {
        let mut line = String::new();
        from.read_line(&mut line).await?;
        let words = Vec::from_iter(line.split_whitespace());
        let mut body = match words[..] {
            [] => return Ok(()),
            ["PUB" | "HPUB" | "MSG" | "HMSG", .., bytes] => vec![0; bytes.parse::<usize>().unwrap() + 2],
            _ => Vec::new(),
        };
        from.read_exact(&mut body).await?;
        record.lock().note(&words, body.trim_ascii_end());
        to.write_all(&[line.as_bytes(), &body].concat()).await?;
    }
}
