//! The limits that several domains share. The manual's page on limits states each one.

use std::time::Duration;

pub use everturn_base::limits::*;

/// The largest body of one HTTP request.
pub const REQUEST_BYTES: usize = 4 * MIB;
/// How long a client may take to send that body.
pub const REQUEST_BODY_TIME: Duration = Duration::from_secs(30);
/// How long a client may take to send an upload. It is long enough for a photo on a slow mobile link.
pub const UPLOAD_BODY_TIME: Duration = Duration::from_secs(5 * 60);
/// While others wait for memory, a client that holds some must send or read at least this much each second.
pub const LEAST_BYTES_A_SECOND: usize = 512 * KIB;
/// A gateway takes one connection for each this many bytes of its memory.
pub const HTTP_CONNECTION_BYTES: usize = 96 * KIB;
/// The most requests, open streams included, that one chat token may have in progress at one gateway.
pub const CHAT_TOKEN_REQUESTS: u32 = 32;
/// The largest size of the last message in an AI SDK request, with its files in base64.
pub const UI_MESSAGE_BYTES: usize = 16 * MIB;
/// The largest whole body of an AI SDK request. Its earlier messages are thrown away as they arrive.
pub const UI_HISTORY_BYTES: usize = 1024 * MIB;
/// How long a web page may take to send the body of an AI SDK request.
pub const UI_HISTORY_TIME: Duration = Duration::from_secs(10 * 60);
/// The most texts in an OpenAI request's `stop`.
pub const STOP_TEXTS: usize = 16;
/// The longest line of an exported stream. A line holds an event, or a blob in base64.
pub const IMPORT_LINE_BYTES: usize = 64 * MIB;
pub const PAGE_ITEMS_DEFAULT: usize = 100;
pub const DEBOUNCE: Duration = Duration::from_secs(60);
/// The most folders that an agent may name as its knowledge, and the most that it may name as its skills.
pub const AGENT_FOLDERS: usize = 8;
/// The longest instructions of one conversation.
pub const CONVERSATION_INSTRUCTIONS_BYTES: usize = 64 * KIB;
pub const FALLBACK_MODELS: usize = 8;
pub const PROVIDER_NAME_BYTES: usize = 64;
/// The largest declaration of a provider, including its credentials.
pub const PROVIDER_BYTES: usize = 128 * KIB;
pub const PROVIDER_HEADERS: usize = 32;
pub const TURN_DEADLINE: Duration = Duration::from_secs(24 * 60 * 60);

pub const ATTACHMENTS: usize = 16;
/// The largest image that a model is sent. It is the lowest of the providers' limits, which is 5 MiB of base64.
pub const IMAGE_BYTES: usize = 5 * MIB / 4 * 3;
/// The longest side of an image that a model is sent.
pub const IMAGE_SIDE_PIXELS: u32 = 2000;
/// The most pixels of an image that is decoded in order to scale it.
pub const IMAGE_PIXELS: u64 = 120_000_000;
/// The most model calls that one turn and its tasks may make since a person last approved or resumed it.
pub const STEPS: u32 = 100;
/// How deeply tasks may be nested, when agents hand tasks to one another.
pub const TASK_DEPTH: u32 = 3;

/// The most agents that one agent may hand a conversation to.
pub const HANDOFFS: usize = 32;
pub const GUARDS: usize = 16;
/// The longest question to a user, together with its choices.
pub const QUESTION_BYTES: usize = 8 * KIB;
pub const CHOICES: usize = 24;
/// The longest text in a report of a call's progress.
pub const PROGRESS_BYTES: usize = 512;
/// A call's progress is recorded at most once in this time.
pub const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// The most calls that one conversation may have running in the background.
pub const BACKGROUND_CALLS: usize = 16;

/// The most that the recorded calls of one case or one fork may hold, with their results.
pub const RECORDING_BYTES: usize = 2 * MIB;

/// The longest name of a tool. It is the lowest of the providers' own limits.
pub const TOOL_NAME_BYTES: usize = 64;
/// The most tools that one conversation may mount, and that one model request may offer.
pub const TOOLS: usize = 128;
/// The most tools that one agent or script may name, and the most functions that one MCP server may offer.
pub const NAMED_TOOLS: usize = 10_000;
/// The largest JSON Schema for a tool's arguments or for a reply.
pub const SCHEMA_BYTES: usize = 64 * KIB;
/// The most times that a value may be read while it is checked against a schema.
pub const SCHEMA_STEPS: usize = 32_000_000;
/// The most tool calls in one reply. Further ones are refused.
pub const CALLS_PER_STEP: usize = 32;
pub const RESULT_BYTES: usize = 16 * MIB;
/// The most files in one tool's result. Together they may be as large as a result's text may be.
pub const RESULT_FILES: usize = 32;
/// How much of a result is stored in its event and shown to the model. A larger result is stored whole as a blob.
pub const EXCERPT_BYTES: usize = 16 * KIB;
/// The longest that a tool's time-outs, or the wait for an approval, may be.
pub const TOOL_WAIT: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// The most attempts at one call to a repeatable tool.
pub const TOOL_ATTEMPTS: u32 = 5;
pub const EGRESS_RULES: usize = 256;
/// How much of a tool's error a model is shown.
pub const TOOL_ERROR_BYTES: usize = 4 * KIB;
pub const SECRET_BYTES: usize = 16 * KIB;
pub const SECRET_ORIGINS: usize = 64;

pub const PROJECT_NAME_BYTES: usize = 64;
pub const CHAT_TOKEN_LIFE: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// The most conversations that one user's chat tokens may create in any 24 hours.
pub const USER_CONVERSATIONS_A_DAY: usize = 100;
/// The most conversations in a user's list. Older ones can still be reached by their ids.
pub const USER_CONVERSATIONS_LISTED: usize = 10_000;
/// The longest comment that a person may give with a verdict.
pub const COMMENT_BYTES: usize = 4 * KIB;

/// The longest name of a connection. The name becomes part of its conversations' ids.
pub const CONNECTION_NAME_BYTES: usize = 128;
/// The largest size of a connection's fields, apart from its credentials.
pub const CONNECTION_BYTES: usize = 64 * KIB;
/// How long a vendor's delivery may wait for its domain to route it.
pub const DELIVERY_LIFE: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// A reply that has not reached its channel within this time is dropped.
pub const REPLY_LIFE: Duration = Duration::from_secs(24 * 60 * 60);
/// The largest file that may come through a channel.
pub const CHANNEL_FILE_BYTES: usize = 10 * MIB;
/// The most messages from bots that are answered in a thread with no message from a person between them.
pub const BOT_MESSAGES: u32 = 5;
/// How long an app may push nothing to a turn that it answers. A silent turn fails within 1.5 times this long.
pub const APP_SILENCE: Duration = Duration::from_secs(60);
/// How long a worker may take to answer a request for a processor's state, or for what a model was sent.
pub const STATE_TIME: Duration = Duration::from_secs(30);

/// How much of a prompt, a reply, or a tool's arguments or result is recorded in a span, when spans may hold content.
pub const SPAN_CONTENT_BYTES: usize = 64 * 1024;

/// The most ratings that are given in one conversation, including those that were replaced.
pub const RATINGS: usize = 1000;
