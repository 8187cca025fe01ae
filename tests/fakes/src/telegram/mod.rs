//! One Telegram bot: the Bot API with its limits, its files, and the updates that people cause.

mod form;
mod html;
mod methods;
mod server;

use std::{
    collections::{HashMap, VecDeque},
    net::Ipv4Addr,
    sync::Arc,
};

use everturn_base::{Host, Task};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::Notify, time::Instant};

pub use self::form::arguments_of;

pub const BOT_ID: i64 = 4242;
pub const BOT_NAME: &str = "everturn_bot";
pub const BOT_TOKEN: &str = "4242:fake-bot-secret";
pub const SECRET_TOKEN: &str = "fake-secret-token";

/// A message from the bot.
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub id: i64,
    pub chat: i64,
    pub topic: Option<i64>,
    /// The text with its markup, as it was sent.
    pub markup: String,
    /// The text as people read it.
    pub text: String,
    /// The label and the data of each button.
    pub buttons: Vec<(String, String)>,
    /// The name and the content of a photo or a document, whose caption is then the text.
    pub file: Option<(String, String)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub method: String,
    pub arguments: Value,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// The server answers 429, and does so again for that chat until these seconds are over.
    RateLimited(u64),
    /// The server answers `ok: false` with this code and description.
    Error(u16, &'static str),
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
    last_id: i64,
    /// The updates that no poll has confirmed.
    pending: Vec<Value>,
    polls: u64,
    conflicts: usize,
    files: HashMap<String, Vec<u8>>,
    next_faults: HashMap<String, VecDeque<Fault>>,
    lasting_faults: HashMap<String, Fault>,
    /// The times at which each chat was sent messages.
    sent_at: HashMap<i64, Vec<Instant>>,
    paused_until: HashMap<i64, Instant>,
    /// The supergroup that each of these groups has become.
    migrated: HashMap<i64, i64>,
}

#[derive(Default)]
struct Bot {
    state: Mutex<State>,
    /// This wakes a poll that is waiting for updates.
    news: Notify,
}

/// The server listens until the last clone of this value is dropped.
#[derive(Clone)]
pub struct FakeTelegram {
    bot: Arc<Bot>,
    url: String,
    _server: Option<Arc<Task>>,
}

impl FakeTelegram {
    pub async fn start() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("a port is free");
        let url = format!("http://{}", listener.local_addr().expect("a bound socket has an address"));
        let bot = Arc::<Bot>::default();
        let server = Host::system().spawn(server::serve(listener, bot.clone()));
        Self { bot, url, _server: Some(server.into()) }
    }

    /// Makes a fake with no network, which a simulation reaches through [`Self::call`] and
    /// [`Self::download`].
    pub fn offline() -> Self {
        Self { bot: Arc::default(), url: "http://telegram.test".to_owned(), _server: None }
    }

    /// Returns the settings of a connection by webhook, which lets nobody talk yet.
    pub fn connection(&self) -> Value {
        json!({"kind": "telegram", "api_url": self.url, "bot_token": BOT_TOKEN, "secret_token": SECRET_TOKEN})
    }

    /// Answers one call with a status and a body, which may be null.
    pub async fn call(&self, url: &str, arguments: &Value) -> (u16, Value) {
        self.bot.call(url.trim_start_matches(&self.url), arguments).await
    }

    pub fn download(&self, url: &str) -> Option<Vec<u8>> {
        self.bot.file(url.trim_start_matches(&self.url))
    }

    /// Returns the update for a person's message. A group's `chat` is negative.
    pub fn say(&self, chat: i64, user: i64, text: &str) -> Value {
        let id = self.bot.state.lock().next_id();
        let mut message = envelope(id, chat, None);
        (message["from"], message["text"]) = (person(user), text.into());
        json!({"update_id": id, "message": message})
    }

    /// Returns the update for an edit of the message in `original`.
    pub fn edit(&self, original: &Value, text: &str) -> Value {
        let mut message = original["message"].clone();
        message["text"] = text.into();
        json!({"update_id": self.bot.state.lock().next_id(), "edited_message": message})
    }

    /// Returns the update for a press of a button.
    pub fn click(&self, message: &Message, label: &str, user: i64) -> Value {
        let (_, data) = message.buttons.iter().find(|(text, _)| text == label).expect("it has this button");
        let (id, message) =
            (self.bot.state.lock().next_id(), envelope(message.id, message.chat, message.topic));
        let click = json!({"id": id.to_string(), "from": person(user), "message": message, "data": data});
        json!({"update_id": id, "callback_query": click})
    }

    /// Makes a group a supergroup, and returns the updates that say so in the old chat and in the new one.
    pub fn migrate(&self, from: i64, to: i64, user: i64) -> [Value; 2] {
        self.bot.state.lock().migrated.insert(from, to);
        [(from, "migrate_to_chat_id", to), (to, "migrate_from_chat_id", from)].map(|(chat, field, other)| {
            let id = self.bot.state.lock().next_id();
            let mut message = envelope(id, chat, None);
            (message["from"], message[field]) = (person(user), other.into());
            json!({"update_id": id, "message": message})
        })
    }

    /// Stores a file, and returns it as a `document` or as one size of a `photo`.
    pub fn upload(&self, id: &str, content: &str) -> Value {
        self.bot.state.lock().files.insert(id.to_owned(), content.into());
        json!({"file_id": id, "file_size": content.len()})
    }

    /// Keeps an update for `getUpdates`, until that confirms it.
    pub fn push(&self, update: &Value) {
        self.bot.state.lock().pending.push(update.clone());
        self.bot.news.notify_waiters();
    }

    pub fn unconfirmed(&self) -> usize {
        self.bot.state.lock().pending.len()
    }

    /// Returns how many polls were ended by another.
    pub fn conflicts(&self) -> usize {
        self.bot.state.lock().conflicts
    }

    pub fn fail_next(&self, method: &str, fault: Fault) {
        self.bot.state.lock().next_faults.entry(method.to_owned()).or_default().push_back(fault);
    }

    /// Applies a fault to every matching call, until this is called again with `None`.
    pub fn fail_always(&self, method: &str, fault: Option<Fault>) {
        let faults = &mut self.bot.state.lock().lasting_faults;
        match fault {
            Some(fault) => faults.insert(method.to_owned(), fault),
            None => faults.remove(method),
        };
    }

    /// Returns the bot's messages as they are now, oldest first.
    pub fn posts(&self) -> Vec<Message> {
        self.bot.state.lock().messages.clone()
    }

    /// Returns the calls so far whose method begins with this.
    pub fn calls(&self, method: &str) -> Vec<Call> {
        self.bot.state.lock().calls.iter().filter(|call| call.method.starts_with(method)).cloned().collect()
    }
}

impl State {
    fn next_id(&mut self) -> i64 {
        self.last_id += 1;
        self.last_id
    }
}

fn person(id: i64) -> Value {
    json!({"id": id, "is_bot": false, "first_name": "Pat"})
}

fn envelope(id: i64, chat: i64, topic: Option<i64>) -> Value {
    let kind = if chat > 0 { "private" } else { "supergroup" };
    let mut message = json!({"message_id": id, "date": 1, "chat": {"id": chat, "type": kind}});
    if let Some(topic) = topic {
        (message["message_thread_id"], message["is_topic_message"]) = (topic.into(), true.into());
    }
    message
}
