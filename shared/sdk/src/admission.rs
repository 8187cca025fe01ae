//! Holds the work that a processor starts in a conversation to the limits that the API applies to messages.
//!
//! Over the rate of the project or the tenant, these functions return a [`Failure::Transient`], so the attempt is
//! repeated when there is room. A conversation that is full gives a [`Failure::Permanent`], with the code
//! [`QUEUE_FULL`] or `storage_limit_reached`.

use std::time::Duration;

pub use everturn_descriptor::admission::{Admission, Sent};
use everturn_descriptor::{
    admission::{Demand, admit},
    api::Code,
};
use everturn_processor::{Failure, StreamHandle};

/// The code of a refusal because too many messages wait in the conversation.
pub const QUEUE_FULL: &str = Code::QUEUE_FULL.name;

/// Admits a message that will be appended under `key`. Hold the result until the message is written. It is `None` if
/// an earlier attempt has stored the message, which must not be refused now.
pub async fn admit_message(
    target: &StreamHandle,
    key: &str,
    message: Sent,
) -> Result<Option<Admission>, Failure> {
    match admit_one(target, message.tenant.clone(), &[message]).await {
        Ok(admission) => Ok(Some(admission)),
        Err(refusal) => target.event_with_key(key).await?.map(|_| None).ok_or(refusal),
    }
}

/// Counts other work as one message against the rates.
pub async fn admit_work(target: &StreamHandle, tenant: Option<String>) -> Result<(), Failure> {
    admit_one(target, tenant, &[]).await.map(drop)
}

async fn admit_one(
    target: &StreamHandle,
    tenant: Option<String>,
    messages: &[Sent],
) -> Result<Admission, Failure> {
    let demand = Demand { tenants: [(tenant, 1)].into(), messages, is_from_chat: false };
    admit(target.raw(), demand).await.map_err(|problem| {
        let fault = crate::Fault::new(problem.code().name, problem.detail());
        if [Code::QUEUE_FULL, Code::STORAGE_LIMIT_REACHED].contains(&problem.code()) {
            return Failure::Permanent(fault);
        }
        Failure::Transient {
            fault,
            retry_after: problem.document().retry_after_seconds.map(Duration::from_secs),
        }
    })
}
