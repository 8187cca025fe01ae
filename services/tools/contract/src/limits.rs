//! The limits of MCP servers, OpenAPI documents, redirects and scripts. The manual's page on limits states each one.

use std::time::Duration;

pub use everturn_contracts::limits::*;

pub const REDIRECTS: usize = 5;
/// The most calls that wait for one account of one user.
pub const CALLS_WAITING_FOR_ACCOUNT: usize = 200;
/// How long a link that a backend has asked for stays open.
pub const LINK_LIFE: Duration = Duration::from_secs(60 * 60);
pub const OAUTH_REQUEST_TIME: Duration = Duration::from_secs(15);
/// How long discovery and registration may take together, and how long the exchange of a code may.
pub const SIGN_IN_STEP_TIME: Duration = Duration::from_secs(25);
/// The most sessions with MCP servers at a URL that one worker keeps open at once.
pub const MCP_SESSIONS: usize = 1024;
/// The most MCP servers that one worker runs as programs at once.
pub const MCP_PROGRAMS: usize = 32;
/// How much of one MCP server's instructions a model is shown.
pub const MCP_INSTRUCTIONS_BYTES: usize = 16 * KIB;
/// The most pages that are read of one server's list of functions.
pub const MCP_PAGES: usize = 1000;
pub const MCP_LISTING_BYTES: usize = 8 * MIB;
/// The most questions that an MCP server may put to the user in one call.
pub const MCP_QUESTIONS: usize = 10;
/// How long a question stays open that a server asked in the middle of a request, since it holds an attempt meanwhile.
pub const MCP_HELD_QUESTION_TIME: Duration = Duration::from_secs(60 * 60);
/// The largest size of a server's requests for input, together with their answers and the state that it wants back.
pub const MCP_ROUND_BYTES: usize = 128 * KIB;
/// Every listing records its reasons for leaving functions out, so there must not be thousands.
pub const LEFT_OUT_REASONS: usize = 100;
/// The largest OpenAPI document at a URL.
pub const DOCUMENT_BYTES: usize = 16 * MIB;
pub const DOCUMENT_VALUES: usize = 1_000_000;
/// How long fetching an OpenAPI document may take.
pub const DOCUMENT_TIME: Duration = Duration::from_secs(10);
pub const OPERATION_PARAMETERS: usize = 256;
pub const OPERATION_PATH_BYTES: usize = 2 * KIB;
/// The processor time that one run of a script's code may take. Waiting for its calls does not count.
pub const SCRIPT_TIME: Duration = Duration::from_secs(5);
pub const SCRIPT_MEMORY_BYTES: usize = 128 * MIB;
pub const SCRIPT_STACK_BYTES: usize = MIB;
/// The largest size of a script's result and the arguments of its calls, taken together.
pub const SCRIPT_OUTPUT_BYTES: usize = 2 * MIB;
pub const SCRIPT_CALLS: usize = 100;
/// The most scripts that one worker runs at once. Others wait.
pub const SCRIPT_ENGINES: usize = 4;
