//! The Bot API's methods, and what they refuse.

use std::{future::pending, time::Duration};

use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::{BOT_ID, BOT_NAME, BOT_TOKEN, Bot, Call, Fault, Message, State, envelope, html};

const MESSAGE_UNITS: usize = 4096;
const CAPTION_UNITS: usize = 1024;
const BUTTON_DATA_BYTES: usize = 64;
const UPDATES_AT_ONCE: usize = 100;
/// This limit is for one chat. Telegram states it for groups, and tolerates short bursts anywhere.
const MESSAGES_A_MINUTE: usize = 20;
const MINUTE: Duration = Duration::from_secs(60);

type Answer = (u16, Value);

fn refusal(code: u16, description: &str) -> Answer {
    (code, json!({"ok": false, "error_code": code, "description": description}))
}

fn bad(reason: &str) -> Answer {
    refusal(400, &format!("Bad Request: {reason}"))
}

fn too_many(seconds: u64) -> Answer {
    let (code, mut body) = refusal(429, &format!("Too Many Requests: retry after {seconds}"));
    body["parameters"] = json!({"retry_after": seconds});
    (code, body)
}

impl Bot {
    pub async fn call(&self, path: &str, arguments: &Value) -> Answer {
        let Some((token, method)) = path.strip_prefix("/bot").and_then(|rest| rest.split_once('/')) else {
            return refusal(404, "Not Found");
        };
        let fault = self.state.lock().note(method, arguments);
        let result = match fault {
            _ if token != BOT_TOKEN => Err(refusal(401, "Unauthorized")),
            Some(Fault::RateLimited(seconds)) => Err(self.state.lock().pause(arguments, seconds)),
            Some(Fault::Error(code, description)) => Err(refusal(code, description)),
            Some(Fault::Status(status)) => Err((status, Value::Null)),
            Some(Fault::Hang) => pending().await,
            _ if method == "getUpdates" => self.poll(arguments).await,
            _ => self.state.lock().act(method, arguments),
        };
        if let Some(Fault::ActThenHang) = fault {
            pending::<()>().await;
        }
        result.map_or_else(|refusal| refusal, |result| (200, json!({"ok": true, "result": result})))
    }

    pub fn file(&self, path: &str) -> Option<Vec<u8>> {
        self.state.lock().files.get(path.strip_prefix(&format!("/file/bot{BOT_TOKEN}/files/"))?).cloned()
    }

    async fn poll(&self, arguments: &Value) -> Result<Value, Answer> {
        let deadline = Instant::now() + Duration::from_secs(arguments["timeout"].as_u64().unwrap_or(0));
        let number = {
            let mut state = self.state.lock();
            state.pending.retain(|update| update["update_id"].as_i64() >= arguments["offset"].as_i64());
            state.polls += 1;
            state.polls
        };
        self.news.notify_waiters();
        loop {
            let news = self.news.notified();
            {
                let mut state = self.state.lock();
                if state.polls != number {
                    state.conflicts += 1;
                    return Err(refusal(409, "Conflict: terminated by other getUpdates request"));
                }
                if !state.pending.is_empty() {
                    return Ok(state.pending.iter().take(UPDATES_AT_ONCE).cloned().collect());
                }
            }
            if timeout_at(deadline, news).await.is_err() {
                return Ok(json!([]));
            }
        }
    }
}

impl State {
    fn note(&mut self, method: &str, arguments: &Value) -> Option<Fault> {
        self.calls.push(Call { method: method.to_owned(), arguments: arguments.clone() });
        let next = self.next_faults.get_mut(method).and_then(|faults| faults.pop_front());
        next.or(self.lasting_faults.get(method).copied())
    }

    fn pause(&mut self, arguments: &Value, seconds: u64) -> Answer {
        let chat = arguments["chat_id"].as_i64().unwrap_or_default();
        self.paused_until.insert(chat, Instant::now() + Duration::from_secs(seconds));
        too_many(seconds)
    }

    fn act(&mut self, method: &str, arguments: &Value) -> Result<Value, Answer> {
        if let Some(to) = arguments["chat_id"].as_i64().and_then(|chat| self.migrated.get(&chat)) {
            let (code, mut body) = bad("group chat was upgraded to a supergroup chat");
            body["parameters"] = json!({"migrate_to_chat_id": to});
            return Err((code, body));
        }
        match method {
            "getMe" => Ok(json!({"id": BOT_ID, "is_bot": true, "first_name": "Bot", "username": BOT_NAME})),
            "getFile" => match arguments["file_id"].as_str().filter(|id| self.files.contains_key(*id)) {
                Some(id) => Ok(json!({"file_id": id, "file_path": format!("files/{id}")})),
                None => Err(bad("invalid file_id")),
            },
            "sendMessage" | "sendPhoto" | "sendDocument" => {
                let message = read(self.next_id(), arguments)?;
                self.admit(message.chat)?;
                let sent = envelope(message.id, message.chat, message.topic);
                self.messages.push(message);
                Ok(sent)
            }
            "editMessageText" => {
                let edit = read(arguments["message_id"].as_i64().unwrap_or_default(), arguments)?;
                let message = self.messages.iter_mut().find(|it| (it.chat, it.id) == (edit.chat, edit.id));
                let message = message.ok_or_else(|| bad("message to edit not found"))?;
                let edit = Message { topic: message.topic, ..edit };
                if std::mem::replace(message, edit) == *message {
                    return Err(bad("message is not modified"));
                }
                Ok(envelope(message.id, message.chat, message.topic))
            }
            "editMessageReplyMarkup" => {
                let is_meant =
                    |it: &&mut Message| arguments["chat_id"] == it.chat && arguments["message_id"] == it.id;
                let message = self
                    .messages
                    .iter_mut()
                    .find(is_meant)
                    .ok_or_else(|| bad("message to edit not found"))?;
                message.buttons = buttons(arguments)?;
                Ok(envelope(message.id, message.chat, message.topic))
            }
            "sendChatAction" | "answerCallbackQuery" => Ok(true.into()),
            _ => Err(refusal(404, "Not Found")),
        }
    }

    fn admit(&mut self, chat: i64) -> Result<(), Answer> {
        let (now, sent) = (Instant::now(), self.sent_at.entry(chat).or_default());
        sent.retain(|time| now < *time + MINUTE);
        let full_until =
            sent.first().filter(|_| sent.len() >= MESSAGES_A_MINUTE).map(|first| *first + MINUTE);
        if let Some(until) =
            full_until.max(self.paused_until.get(&chat).copied()).filter(|until| now < *until)
        {
            return Err(too_many((until - now).as_secs() + 1));
        }
        sent.push(now);
        Ok(())
    }
}

fn string(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn read(id: i64, arguments: &Value) -> Result<Message, Answer> {
    let chat = arguments["chat_id"].as_i64().ok_or_else(|| bad("chat not found"))?;
    let file = arguments.get("photo").or(arguments.get("document"));
    let file = file.map(|file| (string(&file["name"]), string(&file["content"])));
    if file.as_ref().is_some_and(|(_, content)| content.is_empty()) {
        return Err(bad("file must be non-empty"));
    }
    let (field, units) = if file.is_some() { ("caption", CAPTION_UNITS) } else { ("text", MESSAGE_UNITS) };
    let markup = string(&arguments[field]);
    let text = match arguments["parse_mode"].as_str() {
        Some("HTML") => html::text_of(&markup).ok_or_else(|| bad("can't parse entities"))?,
        Some(_) => return Err(bad("unsupported parse_mode")),
        None => markup.clone(),
    };
    if text.trim().is_empty() && file.is_none() {
        return Err(bad("message text is empty"));
    }
    if text.encode_utf16().count() > units {
        return Err(bad("message is too long"));
    }
    let (topic, buttons) = (arguments["message_thread_id"].as_i64(), buttons(arguments)?);
    Ok(Message { id, chat, topic, markup, text, buttons, file })
}

fn buttons(arguments: &Value) -> Result<Vec<(String, String)>, Answer> {
    let rows = arguments["reply_markup"]["inline_keyboard"].as_array().into_iter().flatten();
    let buttons = rows.filter_map(Value::as_array).flatten();
    let buttons: Vec<_> = buttons.map(|it| (string(&it["text"]), string(&it["callback_data"]))).collect();
    if buttons.iter().any(|(_, data)| !(1..=BUTTON_DATA_BYTES).contains(&data.len())) {
        return Err(bad("BUTTON_DATA_INVALID"));
    }
    Ok(buttons)
}
