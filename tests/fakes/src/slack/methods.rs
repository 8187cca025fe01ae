//! The Web API's methods.

use std::collections::VecDeque;

use serde_json::{Value, json};

use super::{
    APP_TOKEN, Answer, BOT_ID, BOT_TOKEN, BOT_USER, CLOSED_CHANNEL, Call, Fault, Message, State, TEAM,
    Workspace, rules,
};

/// Pages are this short, because Slack may give fewer messages than were asked for.
const PAGE: usize = 15;

pub(super) type Done = Result<Value, &'static str>;

impl Workspace {
    pub async fn call(&self, token: &str, method: &str, arguments: &Value) -> Answer {
        let answer = self.answer(token, method, arguments);
        let body = answer.as_ref().map(|answer| answer.body.clone()).unwrap_or_default();
        self.state.lock().calls.push(Call {
            method: method.to_owned(),
            arguments: arguments.clone(),
            answer: body,
        });
        match answer {
            Some(answer) => answer,
            None => std::future::pending().await,
        }
    }

    fn answer(&self, token: &str, method: &str, arguments: &Value) -> Option<Answer> {
        let state = &mut *self.state.lock();
        let next = state.next_faults.get_mut(method).and_then(VecDeque::pop_front);
        let fault = next.or(state.lasting_faults.get(method).copied());
        let pause = if let Some(Fault::RateLimited(seconds)) = fault { Some(seconds) } else { None };
        if let Err(seconds) = state.limits.admit(method, arguments, pause) {
            return Some(Answer {
                status: 429,
                retry_after: Some(seconds),
                body: json!({"ok": false, "error": "ratelimited"}),
            });
        }
        let done = match fault {
            Some(Fault::Hang) => return None,
            Some(Fault::Status(status)) => {
                return Some(Answer { status, retry_after: None, body: Value::Null });
            }
            Some(Fault::Error(error)) => Err(error),
            _ if token != if method.starts_with("apps.") { APP_TOKEN } else { BOT_TOKEN } => {
                Err("invalid_auth")
            }
            _ => self.act(state, method, arguments),
        };
        let mut body = done.clone().unwrap_or_else(|error| json!({"error": error}));
        body["ok"] = done.is_ok().into();
        (!matches!(fault, Some(Fault::ActThenHang))).then_some(Answer {
            status: 200,
            retry_after: None,
            body,
        })
    }

    fn act(&self, state: &mut State, method: &str, arguments: &Value) -> Done {
        let text = |field: &str| arguments[field].as_str().map(str::to_owned).ok_or("invalid_arguments");
        if arguments["channel"] == CLOSED_CHANNEL {
            return Err("not_in_channel");
        }
        match method {
            "auth.test" => return Ok(json!({"team_id": TEAM, "user_id": BOT_USER, "bot_id": BOT_ID})),
            "apps.connections.open" => return Ok(json!({"url": state.sockets.url})),
            "conversations.history" | "conversations.replies" => return state.read(method, arguments),
            "users.info" => {
                return Ok(json!({"user": state.directory.get(&text("user")?).ok_or("user_not_found")?}));
            }
            "conversations.info" => {
                return Ok(
                    json!({"channel": state.directory.get(&text("channel")?).ok_or("channel_not_found")?}),
                );
            }
            "files.info" => return state.files.info(&text("file")?),
            "files.getUploadURLExternal" => {
                return state.files.begin_upload(text("filename")?, &text("length")?);
            }
            "files.completeUploadExternal" => {
                let extra = json!({"files": state.files.complete_upload(&arguments["files"])?});
                let (channel, ts, thread_ts) =
                    (text("channel_id")?, state.next_ts(&self.host), text("thread_ts").ok());
                let user = BOT_USER.to_owned();
                state.messages.push(Message {
                    channel,
                    ts,
                    thread_ts,
                    user,
                    extra: extra.clone(),
                    ..Message::default()
                });
                return Ok(extra);
            }
            "chat.postMessage" => {
                rules::check_message(arguments)?;
                let (channel, ts, thread_ts) =
                    (text("channel")?, state.next_ts(&self.host), text("thread_ts").ok());
                state.statuses.remove(&(channel.clone(), thread_ts.clone().unwrap_or_default()));
                let posted = json!({"channel": channel, "ts": ts});
                let (blocks, metadata) = (arguments["blocks"].clone(), rules::metadata(arguments));
                let (user, text) = (BOT_USER.to_owned(), text("text").unwrap_or_default());
                state.messages.push(Message {
                    channel,
                    ts,
                    thread_ts,
                    user,
                    text,
                    blocks,
                    metadata,
                    ..Message::default()
                });
                return Ok(posted);
            }
            "chat.update" => {
                rules::check_message(arguments)?;
                rules::check_edit(arguments)?;
                let message = state.own(arguments, "cant_update_message")?;
                message.earlier.push(std::mem::replace(&mut message.text, text("text").unwrap_or_default()));
                message.blocks = arguments["blocks"].clone();
                if arguments.get("metadata").is_some() {
                    message.metadata = rules::metadata(arguments);
                }
            }
            "chat.delete" => {
                let gone = state.own(arguments, "cant_delete_message")?.clone();
                state.messages.retain(|message| *message != gone);
            }
            "reactions.add" => {
                let (name, message) = (text("name")?, state.find(arguments, "timestamp")?);
                if message.reactions.contains(&name) {
                    return Err("already_reacted");
                }
                message.reactions.push(name);
            }
            "assistant.threads.setStatus" => {
                state.statuses.insert((text("channel_id")?, text("thread_ts")?), text("status")?);
            }
            "assistant.threads.setTitle" => {
                for required in ["channel_id", "thread_ts", "title"] {
                    text(required)?;
                }
            }
            "chat.postEphemeral" => {
                for required in ["channel", "user", "text"] {
                    text(required)?;
                }
            }
            _ => return Err("unknown_method"),
        }
        Ok(json!({}))
    }
}

impl State {
    pub(super) fn find(&mut self, arguments: &Value, ts: &str) -> Result<&mut Message, &'static str> {
        let is_meant =
            |message: &&mut Message| arguments["channel"] == message.channel && arguments[ts] == message.ts;
        self.messages.iter_mut().find(is_meant).ok_or("message_not_found")
    }

    fn own(&mut self, arguments: &Value, refusal: &'static str) -> Result<&mut Message, &'static str> {
        Some(self.find(arguments, "ts")?).filter(|message| message.user == BOT_USER).ok_or(refusal)
    }

    /// Reads a thread, oldest first, or a channel, newest first.
    fn read(&mut self, method: &str, arguments: &Value) -> Done {
        // Over HTTP, each argument is text.
        let text =
            |field: &str| arguments.get(field).map(|value| value.to_string().trim_matches('"').to_owned());
        let is_thread = method == "conversations.replies";
        if is_thread {
            self.find(arguments, "ts").map_err(|_| "thread_not_found")?;
        }
        let is_within = |message: &&Message| {
            let is_placed = if is_thread {
                arguments["ts"] == *message.thread_ts.as_ref().unwrap_or(&message.ts)
            } else {
                message.thread_ts.is_none()
            };
            arguments["channel"] == message.channel
                && is_placed
                && text("latest").is_none_or(|latest| message.ts < latest)
        };
        let mut found: Vec<_> = self.messages.iter().filter(is_within).collect();
        if !is_thread {
            found.reverse();
        }
        let number = |field| text(field).and_then(|number| number.parse().ok());
        let (start, limit) = (number("cursor").unwrap_or(0), number("limit").unwrap_or(PAGE).min(PAGE));
        let with_metadata = matches!(text("include_all_metadata").as_deref(), Some("true" | "1"));
        // Every page of a thread begins with its first message.
        let head = found.first().filter(|_| is_thread && start > 0);
        let page: Vec<_> = head
            .into_iter()
            .chain(found.iter().skip(start).take(limit))
            .map(|message| message.json(with_metadata))
            .collect();
        let next = if start + limit < found.len() { (start + limit).to_string() } else { String::new() };
        Ok(
            json!({"messages": page, "has_more": !next.is_empty(), "response_metadata": {"next_cursor": next}}),
        )
    }
}
