//! A proxy in front of a broker, which can close the broker's side of each connection and leave the client's open.

use everturn_base::Signal;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

pub struct Relay {
    /// Clients connect here, in place of the broker's own address.
    pub url: String,
    is_severed: Signal<bool>,
    _accepting: JoinSet<()>,
}

impl Relay {
    pub async fn before(broker_url: &str) -> Self {
        let (login, broker) = broker_url.split_once('@').unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("{login}@{}", listener.local_addr().unwrap());
        let (is_severed, broker) = (Signal::new(false), broker.to_owned());
        let (mut accepting, shared) = (JoinSet::new(), is_severed.clone());
        accepting.spawn(async move {
            let mut relays = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                relays.spawn(relay(client, broker.clone(), shared.clone()));
            }
        });
        Self { url, is_severed, _accepting: accepting }
    }

    /// Hangs up on the broker. The clients are not told, and nothing that they send is answered.
    pub fn sever(&self) {
        self.is_severed.set(true);
    }

    pub fn mend(&self) {
        self.is_severed.set(false);
    }
}

async fn relay(mut client: TcpStream, broker: String, is_severed: Signal<bool>) {
    let copying = async { copy_bidirectional(&mut client, &mut TcpStream::connect(broker).await?).await };
    tokio::select! {
        biased;
        () = is_severed.wait_for(|is_severed| is_severed) => {}
        _ = copying => return,
    }
    is_severed.wait_for(|is_severed| !is_severed).await;
}
