//! One Slack workspace with one app in it: the Web API, signed events, files and Socket Mode.

mod files;
mod methods;
mod rules;
mod server;
mod socket;

use std::{
    collections::{HashMap, VecDeque},
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
};

use aws_lc_rs::hmac;
use everturn_base::{Host, Task};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;

pub use self::files::Download;

pub const BOT_TOKEN: &str = "xoxb-fake-bot-token";
pub const APP_TOKEN: &str = "xapp-fake-app-token";
pub const SIGNING_SECRET: &str = "fake-signing-secret";
pub const TEAM: &str = "THOME";
pub const APP: &str = "AAPP";
pub const BOT_USER: &str = "UBOT";
pub const BOT_ID: &str = "BBOT";
/// The one channel that the bot is not in.
pub const CLOSED_CHANNEL: &str = "CCLOSED";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    pub channel: String,
    pub ts: String,
    pub thread_ts: Option<String>,
    pub user: String,
    pub text: String,
    pub blocks: Value,
    pub metadata: Value,
    /// Further members of the message's JSON, such as `attachments` or `files`.
    pub extra: Value,
    pub reactions: Vec<String>,
    /// The message's earlier texts, oldest first.
    pub earlier: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub method: String,
    pub arguments: Value,
    /// The answer, which is null while the call hangs.
    pub answer: Value,
}

pub struct Answer {
    pub status: u16,
    pub retry_after: Option<u64>,
    pub body: Value,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// The server answers 429, and does so again until these seconds are over.
    RateLimited(u64),
    /// The server answers `ok: false` with this error.
    Error(&'static str),
    /// The server answers with this status, and with no JSON.
    Status(u16),
    /// The server does nothing and never answers.
    Hang,
    /// The server acts, and never answers.
    ActThenHang,
}

#[derive(Default)]
struct State {
    messages: Vec<Message>,
    calls: Vec<Call>,
    last_micros: i64,
    events: u64,
    statuses: HashMap<(String, String), String>,
    files: files::Files,
    /// The answers of `users.info` and `conversations.info`, by id.
    directory: HashMap<String, Value>,
    next_faults: HashMap<String, VecDeque<Fault>>,
    lasting_faults: HashMap<String, Fault>,
    limits: rules::Limits,
    sockets: socket::Sockets,
}

/// The server listens until the last clone of this value is dropped.
#[derive(Clone)]
pub struct FakeSlack {
    workspace: Workspace,
    url: String,
    _servers: Arc<Vec<Task>>,
}

#[derive(Clone)]
struct Workspace {
    host: Host,
    state: Arc<Mutex<State>>,
}

impl FakeSlack {
    pub async fn start() -> Self {
        Self::start_on(Ipv4Addr::LOCALHOST.into()).await
    }

    /// Starts on the given address, for clients that cannot reach loopback, such as containers.
    pub async fn start_on(ip: IpAddr) -> Self {
        let bind = async || TcpListener::bind((ip, 0)).await.expect("a port is free");
        let (api, sockets) = (bind().await, bind().await);
        let address = |listener: &TcpListener| listener.local_addr().expect("a bound socket has an address");
        let (url, Self { workspace, .. }) =
            (format!("http://{}", address(&api)), Self::offline(Host::system()));
        workspace.state.lock().files.origin.clone_from(&url);
        workspace.state.lock().sockets.url = format!("ws://{}/link?ticket=fake-ticket", address(&sockets));
        let servers = vec![
            workspace.host.spawn(server::serve(api, workspace.clone())),
            workspace.host.spawn(socket::serve(sockets, workspace.clone())),
        ];
        Self { workspace, url, _servers: servers.into() }
    }

    /// Makes a fake with no network, which a simulation reaches through [`FakeSlack::call`].
    pub fn offline(host: Host) -> Self {
        let workspace = Workspace { host, state: Arc::default() };
        "https://files.slack.com".clone_into(&mut workspace.state.lock().files.origin);
        Self { workspace, url: "http://slack.test".to_owned(), _servers: Arc::default() }
    }

    /// Returns the fewest settings that a connection to this fake needs.
    pub fn connection(&self) -> Value {
        json!({"kind": "slack", "api_url": format!("{}/api", self.url), "bot_token": BOT_TOKEN, "signing_secret": SIGNING_SECRET})
    }

    pub async fn call(&self, token: &str, method: &str, arguments: &Value) -> Answer {
        self.workspace.call(token, method, arguments).await
    }

    /// A member writes a message. Returns the `message` event for it, which the test delivers.
    pub fn say(&self, channel: &str, thread_ts: Option<&str>, user: &str, text: &str) -> Value {
        self.say_with(channel, thread_ts, user, text, Value::Null)
    }

    /// Does the same as [`FakeSlack::say`] for a message with further members, such as `attachments`.
    pub fn say_with(
        &self,
        channel: &str,
        thread_ts: Option<&str>,
        user: &str,
        text: &str,
        extra: Value,
    ) -> Value {
        let state = &mut *self.workspace.state.lock();
        let (ts, thread_ts) = (state.next_ts(&self.workspace.host), thread_ts.map(str::to_owned));
        let (channel, user, text) = (channel.to_owned(), user.to_owned(), text.to_owned());
        let message = Message { channel, ts, thread_ts, user, text, extra, ..Message::default() };
        state.messages.push(message.clone());
        state.event_of(&message)
    }

    /// Returns the event that Slack sends for a message, the bot's own included.
    pub fn event_of(&self, message: &Message) -> Value {
        self.workspace.state.lock().event_of(message)
    }

    /// Returns the headers of a request with this body, sent `age` seconds ago.
    pub fn sign(&self, body: &[u8], age: i64) -> [(&'static str, String); 2] {
        let sent_at = (self.workspace.host.now().as_micros() / 1_000_000 - age).to_string();
        let key = hmac::Key::new(hmac::HMAC_SHA256, SIGNING_SECRET.as_bytes());
        let tag = hmac::sign(&key, &[b"v0:", sent_at.as_bytes(), b":", body].concat());
        [("x-slack-request-timestamp", sent_at), ("x-slack-signature", format!("v0={}", hex::encode(tag)))]
    }

    /// Returns the payload of a click on the button with this label.
    pub fn click(&self, message: &Message, label: &str, user: &str) -> Value {
        let blocks = message.blocks.as_array().into_iter().flatten();
        let mut buttons = blocks.filter_map(|block| block["elements"].as_array()).flatten();
        let button =
            buttons.find(|button| button["text"]["text"] == label).expect("the message has that button");
        let action_ts = self.workspace.state.lock().next_ts(&self.workspace.host);
        json!({
            "type": "block_actions",
            "api_app_id": APP,
            "user": {"id": user, "team_id": TEAM},
            "channel": {"id": message.channel},
            "message": message.json(false),
            "actions": [{"type": "button", "action_id": button["action_id"], "value": button["value"], "text": button["text"], "action_ts": action_ts}],
        })
    }

    /// The sender edits the message of this event. Returns the `message_changed` event.
    pub fn edit(&self, event: &Value, text: &str) -> Value {
        let state = &mut *self.workspace.state.lock();
        let ts = state.next_ts(&self.workspace.host);
        let message = state.find(&event["event"], "ts").expect("the message exists");
        let previous = message.json(false);
        message.earlier.push(std::mem::replace(&mut message.text, text.to_owned()));
        message.extra["edited"] = json!({"user": message.user, "ts": ts});
        let mut changed = event.clone();
        changed["event"] = json!({
            "type": "message",
            "subtype": "message_changed",
            "hidden": true,
            "ts": ts,
            "channel": message.channel,
            "channel_type": event["event"]["channel_type"],
            "message": message.json(false),
            "previous_message": previous,
        });
        changed
    }

    /// Sets what `users.info` or `conversations.info` says of an id.
    pub fn describe(&self, id: &str, description: Value) {
        self.workspace.state.lock().directory.insert(id.to_owned(), description);
    }

    pub fn fail_next(&self, method: &str, fault: Fault) {
        self.workspace.state.lock().next_faults.entry(method.to_owned()).or_default().push_back(fault);
    }

    /// Applies a fault to every matching call, until this is called again with `None`.
    pub fn fail_always(&self, method: &str, fault: Option<Fault>) {
        let faults = &mut self.workspace.state.lock().lasting_faults;
        faults.remove(method);
        faults.extend(fault.map(|fault| (method.to_owned(), fault)));
    }

    /// Returns all messages that exist now, oldest first.
    pub fn messages(&self) -> Vec<Message> {
        self.workspace.state.lock().messages.clone()
    }

    /// Returns the bot's messages.
    pub fn posts(&self) -> Vec<Message> {
        self.messages().into_iter().filter(|message| message.user == BOT_USER).collect()
    }

    /// Returns the calls so far whose method begins with this.
    pub fn calls(&self, method: &str) -> Vec<Call> {
        self.workspace
            .state
            .lock()
            .calls
            .iter()
            .filter(|call| call.method.starts_with(method))
            .cloned()
            .collect()
    }

    /// Returns the status that a thread shows, or an empty string.
    pub fn status(&self, channel: &str, thread_ts: &str) -> String {
        let thread = (channel.to_owned(), thread_ts.to_owned());
        self.workspace.state.lock().statuses.get(&thread).cloned().unwrap_or_default()
    }
}

impl State {
    fn next_ts(&mut self, host: &Host) -> String {
        self.last_micros = host.now().as_micros().max(self.last_micros + 1);
        format!("{}.{:06}", self.last_micros / 1_000_000, self.last_micros % 1_000_000)
    }

    fn event_of(&mut self, message: &Message) -> Value {
        let mut event = message.json(false);
        event["channel"] = message.channel.as_str().into();
        event["channel_type"] = if message.channel.starts_with('D') { "im" } else { "channel" }.into();
        let is_head =
            |head: &&Message| head.channel == message.channel && Some(&head.ts) == message.thread_ts.as_ref();
        if let Some(head) = self.messages.iter().find(is_head) {
            event["parent_user_id"] = head.user.as_str().into();
        }
        self.events += 1;
        json!({"type": "event_callback", "team_id": TEAM, "api_app_id": APP, "event_id": format!("Ev{}", self.events), "event": event})
    }
}

impl Message {
    fn json(&self, with_metadata: bool) -> Value {
        let mut json =
            json!({"type": "message", "ts": self.ts, "user": self.user, "team": TEAM, "text": self.text});
        if let Some(thread_ts) = &self.thread_ts {
            json["thread_ts"] = thread_ts.as_str().into();
        }
        if self.user == BOT_USER {
            (json["bot_id"], json["app_id"]) = (BOT_ID.into(), APP.into());
        }
        if with_metadata && !self.metadata.is_null() {
            json["metadata"] = self.metadata.clone();
        }
        if self.blocks.is_array() {
            json["blocks"] = self.blocks.clone();
        }
        for (name, member) in self.extra.as_object().into_iter().flatten() {
            json[name] = member.clone();
        }
        json
    }
}
