//! The responder sends each conversation's replies to the vendor.

use everturn_channel::{Outbox, Outgoing, Post, Posted, PostsLapsed, ThreadBound, open_connection};
use everturn_contracts::conversation;
use everturn_sdk::{
    http::{Client, Limits, Peer, Request, SendError, StatusCode},
    prelude::*,
};
use everturn_secrets::Keyring;
use serde_json::json;

use crate::{SMS, webhook::API_KEY};

const VENDOR: Peer = Peer {
    name: "the SMS vendor",
    not_sent: "sms_unreachable",
    interrupted: "sms_silent",
    timed_out: "sms_silent",
};
const LIMITS: Limits = Limits { time: Duration::from_secs(30), body_bytes: 64 * 1024 };

pub struct Responder {
    pub keyring: Keyring,
    pub client: Client,
}

events! {
    pub enum Emitted { Post(Post), PostsLapsed(PostsLapsed) }
}

impl Processor for Responder {
    const NAME: &'static str = "responder";
    const STREAMS: Streams = Streams::Under(conversation::KIND, SMS);
    const BIRTH: Option<&'static str> = Some(ThreadBound::TYPE);

    type State = Outbox;
    type Emits = Emitted;
    type Performs = (Post,);

    fn reconcile(&self, outbox: &Outbox, plan: &mut Plan<Self>) {
        outbox.plan(plan);
    }
}

impl Performs<Post> for Responder {
    /// Sending again is safe, because the vendor drops a request whose idempotency key it has seen.
    fn terms(&self, post: &Post) -> Terms {
        post.terms(Recovery::Repeat)
    }

    async fn perform(&self, attempt: &Attempt<Self, Post>) -> Result<Posted, Failure> {
        let text = match attempt.state.next().map(|next| next.outgoing) {
            Some(Outgoing::Ask(_)) => Some("I am waiting for an approval.".to_owned()),
            // A question's choices become a list, and a file becomes a note.
            outgoing => outgoing.and_then(Outgoing::as_markdown),
        };
        // A text message cannot be edited, so this channel has no drafts, no progress and no buttons to close.
        let Some(text) = text else { return Ok(Posted::default()) };
        let (name, to) = attempt.state.thread.address::<String>()?;
        let connected =
            open_connection(attempt.store(), &self.keyring, SMS, attempt.stream().project(), name).await?;
        // The project has declared `api_url`, so it may be private only if the operator allows that.
        let client =
            everturn_sdk::addresses::guarded(&self.client, attempt.store().raw(), &connected.project);
        let sending = async {
            let request = Request::post(&format!("{}/messages", connected.api_url("https://sms.example")))?
                .bearer(connected.credential(API_KEY).unwrap_or_default())?
                .header("idempotency-key", &attempt.idempotency_key())?
                .json(&json!({"to": to, "text": text}));
            client.send(request, LIMITS).await
        };
        let response = sending.await.map_err(|error: SendError| error.into_failure(&VENDOR))?;
        match response.status {
            status if status.is_success() => {
                Ok(Posted { reference: response.json()["id"].as_str().map(str::to_owned), has_more: false })
            }
            status if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                Err(Failure::transient("sms_busy", status))
            }
            status => Err(Failure::permanent("sms_refused", status)),
        }
    }
}
