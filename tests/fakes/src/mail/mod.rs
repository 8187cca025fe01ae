//! A mail provider with one account: an SMTP server and an IMAP server, with no TLS.

mod imap;
mod oauth;
mod smtp;

use std::{
    collections::{HashMap, VecDeque},
    io,
    sync::Arc,
};

use everturn_base::{Host, Timestamp};
use mail_parser::{Message, MessageParser, MimeHeaders};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, DuplexStream},
    net::TcpListener,
    sync::watch,
};

pub use self::oauth::REFRESH_TOKEN;

pub const ADDRESS: &str = "agent@desk.test";
pub const PASSWORD: &str = "fake mail \"password\"";
pub const WEBHOOK_SECRET: &str = "fake-webhook-secret";
const AUTHSERV_ID: &str = "mx.desk.test";

#[derive(Clone)]
pub struct FakeMail {
    host: Host,
    smtp_port: u16,
    imap_port: u16,
    state: Arc<Mutex<State>>,
    /// This wakes the sessions when the mailbox changes.
    changes: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    sent: Vec<Sent>,
    faults: VecDeque<Fault>,
    commands: Vec<String>,
    /// A mail's UID is its place here, after `first_uid`.
    inbox: Vec<(Timestamp, Vec<u8>)>,
    first_uid: usize,
    validity: u32,
    sessions: usize,
    /// The IMAP server refuses the mail at each of these places.
    refusals: HashMap<usize, Refusal>,
    hides_uidnext: bool,
    grants: oauth::Grants,
}

/// How the IMAP server refuses a mail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    /// It answers NO, unless only the headers are asked for.
    Body,
    /// It hangs up, unless only the headers are asked for.
    HangUp,
    Everything,
}

/// What the SMTP server does at the end of a mail.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Refuse(u16),
    TakeThenHang,
}

#[derive(Clone, Debug)]
pub struct Sent {
    pub recipients: Vec<String>,
    pub raw: String,
}

impl Sent {
    fn parsed(&self) -> Message<'_> {
        MessageParser::new().parse(&self.raw).unwrap_or_default()
    }

    /// Returns a header's unfolded value, or an empty string if there is none.
    pub fn header(&self, name: &'static str) -> String {
        self.parsed().header_raw(name).unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    pub fn subject(&self) -> String {
        self.parsed().subject().unwrap_or_default().to_owned()
    }

    pub fn text(&self) -> String {
        self.parsed().body_text(0).unwrap_or_default().replace("\r\n", "\n")
    }

    /// Returns each attachment's name, type and content.
    pub fn files(&self) -> Vec<(String, String, Vec<u8>)> {
        let parsed = self.parsed();
        let files = parsed.attachments().map(|part| {
            let kind =
                part.content_type().map(|it| format!("{}/{}", it.ctype(), it.subtype().unwrap_or_default()));
            (
                part.attachment_name().unwrap_or_default().to_owned(),
                kind.unwrap_or_default(),
                part.contents().to_vec(),
            )
        });
        files.collect()
    }

    pub fn html(&self) -> String {
        self.parsed().body_html(0).unwrap_or_default().replace("\r\n", "\n")
    }
}

/// Returns a mail as the provider stores it after it has verified the sender's domain. `rest` is its other
/// headers, a blank line and its body.
pub fn proven(from: &str, rest: &str) -> String {
    let domain = from.rsplit('@').next().unwrap_or_default();
    let results = format!("Authentication-Results: {AUTHSERV_ID}; dmarc=pass header.from={domain}");
    format!("{results}\nFrom: {from}\n{rest}\n").replace('\n', "\r\n")
}

impl FakeMail {
    /// Makes a fake with no network, which is reached through [`FakeMail::dial`].
    pub fn offline(host: Host) -> Self {
        let state = Arc::new(Mutex::new(State { first_uid: 100, validity: 1, ..State::default() }));
        Self { host, smtp_port: 587, imap_port: 143, state, changes: watch::Sender::new(()) }
    }

    pub async fn start() -> Self {
        let bind = async || {
            let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
            (listener.local_addr().expect("an address").port(), listener)
        };
        let (smtp, imap) = (bind().await, bind().await);
        let fake = Self { smtp_port: smtp.0, imap_port: imap.0, ..Self::offline(Host::system()) };
        for (port, listener) in [smtp, imap] {
            let fake = fake.clone();
            tokio::spawn(async move {
                while let Ok((socket, _)) = listener.accept().await {
                    fake.serve(port, socket);
                }
            });
        }
        fake
    }

    pub fn dial(&self, port: u16) -> DuplexStream {
        let (client, server) = tokio::io::duplex(1 << 16);
        self.serve(port, server);
        client
    }

    /// Returns the fields of a connection that takes webhooks from anybody at `home.test`.
    pub fn connection(&self) -> Value {
        json!({
            "kind": "email",
            "address": ADDRESS,
            "smtp_url": format!("smtp+plain://127.0.0.1:{}", self.smtp_port),
            "password": PASSWORD,
            "webhook_secret": WEBHOOK_SECRET,
            "authserv_id": AUTHSERV_ID,
            "allowed_senders": ["@home.test"],
        })
    }

    pub fn imap_url(&self) -> String {
        format!("imap+plain://127.0.0.1:{}", self.imap_port)
    }

    /// Puts a mail in the inbox.
    pub fn receive(&self, raw: impl Into<Vec<u8>>) {
        self.state.lock().inbox.push((self.host.now(), raw.into()));
        self.changes.send_replace(());
    }

    /// Puts a mail in the inbox that the IMAP server lists and does not hand over.
    pub fn receive_refused(&self, raw: impl Into<Vec<u8>>, refusal: Refusal) {
        let (place, _) = self.extent();
        self.state.lock().refusals.insert(place, refusal);
        self.receive(raw);
    }

    pub fn stop_refusing(&self) {
        self.state.lock().refusals.clear();
    }

    pub fn hide_uidnext(&self) {
        self.state.lock().hides_uidnext = true;
    }

    /// Puts a mail in the inbox that came an hour ago.
    pub fn hold_old(&self, raw: impl Into<Vec<u8>>) {
        let arrived_at = Timestamp::from_micros(self.host.now().as_micros() - 3_600_000_000);
        self.state.lock().inbox.push((arrived_at, raw.into()));
    }

    /// Gives every mail a lower UID, and ends the sessions, as after a migration.
    pub fn renumber(&self) {
        let state = &mut *self.state.lock();
        (state.first_uid, state.validity) = (1, state.validity + 1);
        self.changes.send_replace(());
    }

    pub fn fail_next(&self, fault: Fault) {
        self.state.lock().faults.push_back(fault);
    }

    pub fn sent(&self) -> Vec<Sent> {
        self.state.lock().sent.clone()
    }

    /// Returns how many of the lines that either server received hold this text.
    pub fn commands(&self, text: &str) -> usize {
        self.state.lock().commands.iter().filter(|command| command.contains(text)).count()
    }

    /// Returns how many IMAP sessions are open.
    pub fn sessions(&self) -> usize {
        self.state.lock().sessions
    }

    fn serve(&self, port: u16, socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        let (fake, mut wire) = (self.clone(), Wire(BufReader::new(socket)));
        tokio::spawn(async move {
            if port == fake.smtp_port {
                let _hung_up = smtp::serve(&fake, &mut wire).await;
            } else {
                fake.state.lock().sessions += 1;
                let _hung_up = imap::serve(&fake, &mut wire).await;
                fake.state.lock().sessions -= 1;
            }
        });
    }
}

struct Wire<S>(BufReader<S>);

impl<S: AsyncRead + AsyncWrite + Unpin> Wire<S> {
    /// Reads a line, including its line ending.
    async fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        match self.0.read_line(&mut line).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(line),
        }
    }

    async fn say(&mut self, line: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.write_all(&[line.as_ref(), b"\r\n"].concat()).await
    }
}
