//! The codes by which clients tell errors apart.

use http::StatusCode;
use serde::{Serialize, Serializer};
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{ObjectBuilder, RefOr, Schema, Type},
};

use crate::resource::ResourceKind;

/// An error's name and HTTP status. A kind of resource may define codes of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code {
    /// The name that clients see, such as `agent_not_found`.
    pub name: &'static str,
    /// The status of the response.
    pub status: StatusCode,
}

macro_rules! common_codes {
    ($($constant:ident = $name:literal, $status:ident;)+) => {
        impl Code {
            $(
                #[doc = concat!("The code `", $name, "`.")]
                pub const $constant: Self = Self::new($name, StatusCode::$status);
            )+
            const COMMON: &[Self] = &[$(Self::$constant),+];
        }
    };
}

common_codes! {
    INVALID_REQUEST = "invalid_request", BAD_REQUEST;
    CONTEXT_LENGTH_EXCEEDED = "context_length_exceeded", BAD_REQUEST;
    WORKER_INCOMPATIBLE = "worker_incompatible", BAD_REQUEST;
    UNAUTHORIZED = "unauthorized", UNAUTHORIZED;
    BUDGET_EXCEEDED = "budget_exceeded", PAYMENT_REQUIRED;
    PROJECT_SUSPENDED = "project_suspended", PAYMENT_REQUIRED;
    FORBIDDEN = "forbidden", FORBIDDEN;
    TOKENS_HELD = "tokens_held", FORBIDDEN;
    NOT_ALLOWED = "not_allowed", FORBIDDEN;
    NOT_PUBLIC = "not_public", FORBIDDEN;
    NOT_FOUND = "not_found", NOT_FOUND;
    PROJECT_NOT_FOUND = "project_not_found", NOT_FOUND;
    CONVERSATION_NOT_FOUND = "conversation_not_found", NOT_FOUND;
    TURN_NOT_FOUND = "turn_not_found", NOT_FOUND;
    AGENT_NOT_FOUND = "agent_not_found", NOT_FOUND;
    TOOL_NOT_FOUND = "tool_not_found", NOT_FOUND;
    TOKEN_NOT_FOUND = "token_not_found", NOT_FOUND;
    SECRET_NOT_FOUND = "secret_not_found", NOT_FOUND;
    CONNECTION_NOT_FOUND = "connection_not_found", NOT_FOUND;
    NOTIFICATION_NOT_FOUND = "notification_not_found", NOT_FOUND;
    APPROVAL_NOT_FOUND = "approval_not_found", NOT_FOUND;
    DATASET_NOT_FOUND = "dataset_not_found", NOT_FOUND;
    CASE_NOT_FOUND = "case_not_found", NOT_FOUND;
    EVALUATION_NOT_FOUND = "evaluation_not_found", NOT_FOUND;
    CALL_NOT_FOUND = "call_not_found", NOT_FOUND;
    UPLOAD_NOT_FOUND = "upload_not_found", NOT_FOUND;
    PROCESSOR_NOT_FOUND = "processor_not_found", NOT_FOUND;
    FILE_NOT_FOUND = "file_not_found", NOT_FOUND;
    FOLDER_NOT_FOUND = "folder_not_found", NOT_FOUND;
    SANDBOX_NOT_FOUND = "sandbox_not_found", NOT_FOUND;
    METHOD_NOT_ALLOWED = "method_not_allowed", METHOD_NOT_ALLOWED;
    REQUEST_TIMEOUT = "request_timeout", REQUEST_TIMEOUT;
    IDEMPOTENCY_CONFLICT = "idempotency_conflict", CONFLICT;
    OFFSET_CONFLICT = "offset_conflict", CONFLICT;
    TURN_NOT_FAILED = "turn_not_failed", CONFLICT;
    TURN_NOT_ENDED = "turn_not_ended", CONFLICT;
    TURN_NOT_RUNNING = "turn_not_running", CONFLICT;
    CONVERSATION_EXISTS = "conversation_exists", CONFLICT;
    PRINCIPAL_CONFLICT = "principal_conflict", CONFLICT;
    APPROVAL_CLOSED = "approval_closed", CONFLICT;
    QUESTION_CLOSED = "question_closed", CONFLICT;
    CALL_NOT_RUNNING = "call_not_running", CONFLICT;
    CALL_NOT_UNCERTAIN = "call_not_uncertain", CONFLICT;
    CALL_HAS_NO_RESULT = "call_has_no_result", CONFLICT;
    LEASE_LOST = "lease_lost", CONFLICT;
    STEP_CHANGED = "step_changed", CONFLICT;
    NAME_TAKEN = "name_taken", CONFLICT;
    PROJECT_BEING_REMOVED = "project_being_removed", CONFLICT;
    ERASURES_RUNNING = "erasures_running", CONFLICT;
    READ_ONLY = "read_only", CONFLICT;
    FILE_CONFLICT = "file_conflict", CONFLICT;
    QUOTA_EXCEEDED = "quota_exceeded", CONFLICT;
    ACCOUNT_NOT_CONNECTED = "account_not_connected", BAD_GATEWAY;
    THREAD_NOT_OPENED = "thread_not_opened", BAD_GATEWAY;
    REDELIVERY_FAILED = "redelivery_failed", BAD_GATEWAY;
    TURN_FAILED = "turn_failed", BAD_GATEWAY;
    REPLY_RESTARTED = "reply_restarted", BAD_GATEWAY;
    REQUEST_TOO_LARGE = "request_too_large", PAYLOAD_TOO_LARGE;
    RATE_LIMITED = "rate_limited", TOO_MANY_REQUESTS;
    QUEUE_FULL = "queue_full", TOO_MANY_REQUESTS;
    JOURNAL_UNREADABLE = "journal_unreadable", INTERNAL_SERVER_ERROR;
    STATE_UNREADABLE = "state_unreadable", INTERNAL_SERVER_ERROR;
    BROKER_UNAVAILABLE = "broker_unavailable", SERVICE_UNAVAILABLE;
    GATEWAY_BUSY = "gateway_busy", SERVICE_UNAVAILABLE;
    PROCESSOR_UNAVAILABLE = "processor_unavailable", SERVICE_UNAVAILABLE;
    SEARCH_UNAVAILABLE = "search_unavailable", SERVICE_UNAVAILABLE;
    SIGN_ON_UNAVAILABLE = "sign_on_unavailable", SERVICE_UNAVAILABLE;
    UPGRADE_NEEDED = "upgrade_needed", SERVICE_UNAVAILABLE;
    SECRET_KEY_UNUSABLE = "secret_key_unusable", SERVICE_UNAVAILABLE;
    STORAGE_FULL = "storage_full", INSUFFICIENT_STORAGE;
    STORAGE_LIMIT_REACHED = "storage_limit_reached", INSUFFICIENT_STORAGE;
}

impl Code {
    /// Defines a code.
    pub const fn new(name: &'static str, status: StatusCode) -> Self {
        Self { name, status }
    }

    /// Defines a code with the status 404.
    pub const fn not_found(name: &'static str) -> Self {
        Self::new(name, StatusCode::NOT_FOUND)
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}

impl PartialSchema for Code {
    fn schema() -> RefOr<Schema> {
        let own = ResourceKind::all()
            .into_iter()
            .flat_map(|kind| kind.about.other_codes.iter().chain([&kind.about.not_found]));
        let mut codes = Vec::from_iter(Self::COMMON.iter().chain(own));
        codes.sort_by_key(|code| (code.status, code.name));
        codes.dedup();
        ObjectBuilder::new()
            .schema_type(Type::String)
            .enum_values(Some(codes.iter().map(|code| code.name)))
            .into()
    }
}

impl ToSchema for Code {}
