//! Every limit that a user can meet. `docs/limits.md` states each one.

use std::time::Duration;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// The body of one HTTP request.
pub const REQUEST_BYTES: usize = 4 * MIB;
/// How long a client may take to send that body.
pub const REQUEST_BODY_TIME: Duration = Duration::from_secs(30);
/// Arrays and objects inside one another, in a request.
pub const JSON_DEPTH: usize = 64;
/// An id, a name, a path segment, an event type or a client's idempotency key.
pub const ID_BYTES: usize = 256;
/// A stream's whole path. Escaped, it must fit the broker's 4 KiB protocol line.
pub const PATH_BYTES: usize = 768;
pub const EVENTS_PER_COMMIT: usize = 1000;
/// One broker message. The events of a larger commit go to a blob first.
pub const COMMIT_BYTES: usize = 512 * KIB;
/// All payloads of one append.
pub const APPEND_BYTES: usize = 16 * MIB;
/// One line of an exported stream: an event, or a blob in base64.
pub const IMPORT_LINE_BYTES: usize = 64 * MIB;
pub const PAGE_ITEMS_DEFAULT: usize = 100;
pub const PAGE_ITEMS: usize = 1000;
/// A page of events ends early once it holds this much.
pub const PAGE_BYTES: usize = 8 * MIB;
/// From this share of the storage on, new work is refused. The rest is for settlements and removals.
pub const STORAGE_PERCENT: u64 = 90;

/// The text that one attempt may stream.
pub const OUTPUT_BYTES: usize = 2 * MIB;
/// The most history that a conversation keeps for its model.
pub const WINDOW_BYTES: usize = 4 * MIB;
/// Waiting messages are answered together up to this size, so one that is too large fails alone.
pub const BATCH_BYTES: usize = 16 * KIB;
pub const BATCH_MESSAGES: usize = 100;
pub const DEBOUNCE: Duration = Duration::from_secs(60);
pub const FALLBACK_MODELS: usize = 8;
pub const TURN_DEADLINE: Duration = Duration::from_secs(24 * 60 * 60);

pub const ATTACHMENTS: usize = 16;
/// Model calls for one turn, those of its tasks included, with no word from a person.
pub const STEPS: u32 = 100;
/// Tries to make room in a context that is exhausted.
pub const RECOVERY_ATTEMPTS: u32 = 3;
/// Agents that hand a task to one another.
pub const TASK_DEPTH: u32 = 3;

/// The shortest that providers allow.
pub const TOOL_NAME_BYTES: usize = 64;
/// That one agent or script names, that one conversation mounts, and that one model request offers.
pub const TOOLS: usize = 128;
/// A tool's or a reply's JSON Schema.
pub const SCHEMA_BYTES: usize = 64 * KIB;
/// Tool calls in one reply. Further ones are refused.
pub const CALLS_PER_STEP: usize = 32;
pub const RESULT_BYTES: usize = 16 * MIB;
/// What the journal and the model get of a result. The whole of a larger one is a blob.
pub const EXCERPT_BYTES: usize = 16 * KIB;
/// A tool's time-outs, and an approval's life.
pub const TOOL_WAIT: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// Tries of a repeatable tool.
pub const TOOL_ATTEMPTS: u32 = 5;
pub const EGRESS_RULES: usize = 256;
pub const REDIRECTS: usize = 5;
/// What a model is shown of a tool's error.
pub const TOOL_ERROR_BYTES: usize = 4 * KIB;
/// Open at once in one worker.
pub const MCP_SESSIONS: usize = 256;
/// Of one server's list of functions.
pub const MCP_PAGES: usize = 32;
pub const MCP_LISTING_BYTES: usize = MIB;
/// For one run of a script's code. Waiting for its calls does not count.
pub const SCRIPT_TIME: Duration = Duration::from_secs(5);
pub const SCRIPT_MEMORY_BYTES: usize = 128 * MIB;
pub const SCRIPT_STACK_BYTES: usize = MIB;
/// A script's result and the arguments of its calls, together.
pub const SCRIPT_OUTPUT_BYTES: usize = 2 * MIB;
pub const SCRIPT_CALLS: usize = 100;
/// Scripts that one worker runs at once. Others wait.
pub const SCRIPT_ENGINES: usize = 4;
pub const SECRET_BYTES: usize = 16 * KIB;
pub const SECRET_ORIGINS: usize = 64;

pub const PROJECT_NAME_BYTES: usize = 64;
pub const CHAT_TOKEN_LIFE: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// What a person writes with a verdict.
pub const COMMENT_BYTES: usize = 4 * KIB;

/// A connection's name is part of its conversations' ids.
pub const CONNECTION_NAME_BYTES: usize = 128;
/// A connection's fields, apart from its credentials.
pub const CONNECTION_BYTES: usize = 64 * KIB;
/// How long what a vendor has sent waits for its domain.
pub const DELIVERY_LIFE: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// A reply that has not reached its channel by then is dropped.
pub const REPLY_LIFE: Duration = Duration::from_secs(24 * 60 * 60);
/// One file that comes through a channel.
pub const CHANNEL_FILE_BYTES: usize = 10 * MIB;
/// Messages of bots that are answered in a thread with no person between them.
pub const BOT_MESSAGES: u32 = 5;
/// One raw mail.
pub const MAIL_BYTES: usize = 25 * MIB;
pub const MAIL_PARTS: usize = 500;
/// How far back the first login to a mailbox looks for mail that came after it was declared.
pub const MAIL_BACKLOG: u32 = 1000;
/// What the model reads of a mail's body.
pub const MAIL_TEXT_BYTES: usize = 256 * KIB;
/// Mails that are answered in one thread in a day.
pub const MAIL_THREAD_REPLIES: usize = 20;
/// The most that a connection's `replies_per_hour` may be.
pub const MAIL_REPLIES_PER_HOUR: usize = 1000;
/// One of GitHub's webhooks, and one answer of its API.
pub const GITHUB_BODY_BYTES: usize = 25 * MIB;
/// Of one of GitHub's lists.
pub const GITHUB_PAGES: usize = 1000;
/// What the model is shown of an issue's comments with one request.
pub const GITHUB_THREAD_BYTES: usize = 32 * KIB;
/// The same for a pull request's diff.
pub const GITHUB_DIFF_BYTES: usize = 64 * KIB;
/// A reply: characters in a comment, and bytes in a check run.
pub const GITHUB_REPLY_LENGTH: usize = 65_000;
/// Tries of one write to GitHub.
pub const GITHUB_ATTEMPTS: u32 = 8;
/// What git may put on a worker's disk for one import or one pull request.
pub const GIT_SCRATCH_BYTES: usize = 512 * MIB;
/// One run of git.
pub const GIT_TIME: Duration = Duration::from_secs(5 * 60);
/// Imports and pull requests that one worker works on at once.
pub const GIT_JOBS: usize = 2;

/// That one project has enrolled.
pub const DEVICES: usize = 100;
/// A notification's body. Its title is as long as an id at most.
pub const NOTIFICATION_BYTES: usize = 2 * KIB;
/// Of a notification whose source has no expiry of its own.
pub const NOTIFICATION_LIFE: Duration = Duration::from_secs(24 * 60 * 60);
/// Calls to `notify` in one conversation.
pub const NOTIFICATIONS_PER_HOUR: usize = 60;
pub const WEBHOOK_TYPES: usize = 64;
/// Failed tries of one event, after which its webhook is parked.
pub const WEBHOOK_FAILURES: u32 = 20;
/// For the answer of a webhook's receiver, or of the push service.
pub const NOTIFICATION_ANSWER_TIME: Duration = Duration::from_secs(20);

/// A schedule's text, or its script with the arguments.
pub const SCHEDULE_BYTES: usize = 64 * KIB;
pub const CRON_BYTES: usize = 512;
/// The missed times of a cron schedule are counted up to here.
pub const MISSED_COUNTED: u64 = 1000;
/// How long a firing or a trigger that is on record may wait to be carried out.
pub const FIRING_WAIT: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// Triggers of one schedule that wait for the scheduler.
pub const WAITING_TRIGGERS: usize = 100;
/// That the agents of one conversation have set.
pub const OWN_SCHEDULES: usize = 16;
/// By default, the shortest wait and interval that an agent may set.
pub const OWN_SCHEDULE_INTERVAL: Duration = Duration::from_secs(60);

/// One file of a workspace or a folder.
pub const FILE_BYTES: usize = 16 * MIB;
pub const FILE_PATH_BYTES: usize = 1024;
/// What a conversation or a folder holds of its own.
pub const WORKSPACE_FILES: usize = 10_000;
pub const WORKSPACE_BYTES: usize = 128 * MIB;
/// What may be written to it in a burst, and how much more each second allows.
pub const WORKSPACE_BURST_BYTES: usize = 512 * MIB;
pub const WORKSPACE_REFILL_BYTES: usize = KIB;
/// One tree with which a domain fills a folder.
pub const FILLED_FILES: usize = 20_000;
pub const FILLED_BYTES: usize = 256 * MIB;
/// The folders that one conversation mounts.
pub const MOUNTS: usize = 16;
/// The latest attachments and large results that a workspace shows.
pub const RECEIVED_FILES: usize = 256;
pub const RECEIVED_BYTES: usize = 192 * MIB;
pub const COMMAND_BYTES: usize = 64 * KIB;
/// Unless the call says otherwise.
pub const COMMAND_TIME: Duration = Duration::from_secs(120);
pub const COMMAND_OUTPUT_BYTES: usize = MIB;
/// A sandbox's variables, names and values together.
pub const VARIABLES_BYTES: usize = 32 * KIB;
/// A sandbox with no command for this long is stopped.
pub const SANDBOX_IDLE: Duration = Duration::from_secs(5 * 60);
/// How long an app may push nothing to a turn that it answers. The turn fails within half as long again.
pub const APP_SILENCE: Duration = Duration::from_secs(60);
/// A processor's state, as JSON, when a client asks for it.
pub const STATE_BYTES: usize = 16 * MIB;
/// How long a worker may take to fold it.
pub const STATE_TIME: Duration = Duration::from_secs(30);

pub const CROSS_POST_HOPS: usize = 5;
/// Attempts of one obligation whose worker died or panicked.
pub const LOST_ATTEMPTS: u32 = 10;
/// Events that a processor may append to one stream in a burst, with no outside input.
pub const RUNAWAY_BURST: u32 = 1000;
/// What each second, and each event from outside, adds to that allowance.
pub const RUNAWAY_REFILL: u32 = 20;

/// Of a prompt, a reply, or a tool's arguments or result, in a span that may hold them.
pub const SPAN_CONTENT_BYTES: usize = 64 * 1024;
