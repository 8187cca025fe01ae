//! The calls that are under way in one session. It finds the call to which a server's question or report belongs.

use std::sync::Arc;

use everturn_sdk::{StreamId, host::Reporter};
use everturn_secrets::Scrubber;
use rmcp::{
    RoleClient, ServiceError,
    model::{ProgressNotificationParam, ProgressToken, RequestId},
    service::{InboundStreamOrigin, RequestHandle},
};
use serde_json::Value;
use tokio::sync::{Mutex, mpsc, oneshot};

use crate::room::Pauses;

/// A server's request for input, with the way to answer it.
pub(super) type Inquiry = (Value, oneshot::Sender<Value>);

/// How a session reaches one call.
#[derive(Clone)]
pub(super) struct Caller {
    pub conversation: StreamId,
    /// It is closed once the call has ended.
    pub inquiries: mpsc::Sender<Inquiry>,
    /// The time for which the server has waited for the user.
    pub asking: Pauses,
    pub progress: Reporter,
    pub scrubber: Scrubber,
}

struct Registered {
    request: RequestId,
    progress_token: ProgressToken,
    caller: Arc<Caller>,
}

#[derive(Default)]
pub(super) struct Callers(Mutex<Vec<Registered>>);

impl Callers {
    /// Sends a call's request. The lock is held meanwhile, so that nothing can arrive about it before it is known here.
    pub async fn register(
        &self,
        caller: &Caller,
        sending: impl Future<Output = Result<RequestHandle<RoleClient>, ServiceError>>,
    ) -> Result<RequestHandle<RoleClient>, ServiceError> {
        let mut calls = self.0.lock().await;
        calls.retain(|call| !call.caller.inquiries.is_closed());
        let sent = sending.await?;
        let (request, progress_token) = (sent.id.clone(), sent.progress_token.clone());
        calls.push(Registered { request, progress_token, caller: Arc::new(caller.clone()) });
        Ok(sent)
    }

    pub async fn report(&self, report: ProgressNotificationParam) {
        if let Some(call) =
            self.0.lock().await.iter().find(|call| call.progress_token == report.progress_token)
        {
            let fraction = report.total.filter(|total| *total > 0.0).map(|total| report.progress / total);
            call.caller
                .progress
                .report(&call.caller.scrubber.scrub(&report.message.unwrap_or_default()), fraction);
        }
    }

    /// Has a call's user answer a request for input. Returns `None` if there is nobody to ask.
    ///
    /// A program's request does not say which call it is for. It is put only if all calls under way are of one
    /// conversation, because otherwise the wrong user could read it.
    pub async fn ask(&self, origin: Option<&InboundStreamOrigin>, request: Value) -> Option<Value> {
        let may_be_meant = |call: &&Registered| match origin {
            _ if call.caller.inquiries.is_closed() => false,
            Some(InboundStreamOrigin::OutboundRequest(id)) => call.request == *id,
            _ => true,
        };
        let callers: Vec<_> =
            self.0.lock().await.iter().filter(may_be_meant).map(|it| it.caller.clone()).collect();
        if callers.windows(2).any(|pair| pair[0].conversation != pair[1].conversation) {
            return None;
        }
        let _pauses = Vec::from_iter(callers.iter().map(|caller| caller.asking.begin()));
        for caller in &callers {
            let (answer, answered) = oneshot::channel();
            // If this call ends first, the request was another's.
            if caller.inquiries.send((request.clone(), answer)).await.is_ok()
                && let Ok(answer) = answered.await
            {
                return Some(answer);
            }
        }
        None
    }
}
