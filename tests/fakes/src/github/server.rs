//! Handles one request, with whatever fault the test has planned for it.

use std::{io, sync::Arc};

use axum::{Router, body::Body, extract::Request};
use bytes::Bytes;
use http::Response;
use serde_json::json;
use tokio::net::TcpListener;

use super::{Answer, Broken, Call, Fault, Hub, ParsedRequest, ROUTES, State, git};

pub(super) async fn serve(listener: TcpListener, hub: Arc<Hub>) {
    let routes = Router::new().fallback(async move |request: Request| {
        let (head, body) = request.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
        if !head.headers.contains_key("user-agent") {
            return Answer::error(403, "Request forbidden by administrative rules").0.map(Body::from);
        }
        match hub.call(http::Request::from_parts(head, body)).await {
            Ok(response) => response.map(Body::from),
            // A body that fails makes the server hang up.
            Err(_) => {
                let failing = futures::stream::iter([Err::<Bytes, _>(io::Error::other("dropped"))]);
                Response::new(Body::from_stream(failing))
            }
        }
    });
    axum::serve(listener, routes).await.expect("serving never ends");
}

impl Hub {
    pub(super) async fn call(
        self: &Arc<Self>,
        request: http::Request<Bytes>,
    ) -> Result<Response<Bytes>, Broken> {
        let asked = ParsedRequest::new(&request, self.host.now());
        let fault = self.state.lock().note(&asked);
        let answer = match fault {
            None => self.answer(asked),
            Some(Fault::Refuse) => return Err(Broken::Refused),
            Some(Fault::Drop) => return Err(Broken::Dropped),
            Some(Fault::ActThenDrop) => {
                self.answer(asked);
                return Err(Broken::Dropped);
            }
            Some(Fault::DropThenAct(delay)) => {
                let hub = self.clone();
                let acting = async move {
                    tokio::time::sleep(delay).await;
                    hub.answer(asked);
                };
                self.host.spawn(acting).detach();
                return Err(Broken::Dropped);
            }
            Some(Fault::Hang) => std::future::pending().await,
            Some(Fault::ActThenHold(gate)) => {
                let answer = self.answer(asked);
                gate.opened().await;
                answer
            }
            Some(Fault::Status(status)) => Answer::error(status, "Planned by the test"),
            Some(Fault::Invalid(error)) => {
                Answer::json(422, json!({"message": "Validation Failed", "errors": [error]}))
            }
            Some(Fault::Moved(url)) => Answer::error(307, "Moved Permanently").with("location", url),
            Some(Fault::Limited(seconds)) => self.state.lock().limits.begin_pause(asked.now, seconds),
        };
        Ok(answer.0)
    }

    fn answer(&self, mut asked: ParsedRequest) -> Answer {
        let state = &mut *self.state.lock();
        if let Some(request) = &asked.for_git {
            return git::answer(state, &asked, request);
        }
        match state.access.admit(&asked) {
            Ok(caller) => asked.caller = caller,
            Err(refusal) => return refusal,
        }
        if let Some(refusal) = state.limits.charge(&asked) {
            return refusal;
        }
        let answer = ROUTES.iter().find_map(|route| route(state, &asked));
        state.limits.stamp(answer.unwrap_or_else(Answer::not_found))
    }
}

impl State {
    fn note(&mut self, asked: &ParsedRequest) -> Option<Fault> {
        let line = format!("{} {}", asked.method, asked.path);
        let next = self.next_faults.iter().position(|(part, _)| line.contains(part));
        let lasting =
            self.lasting_faults.iter().filter(|(part, _)| line.contains(*part)).max_by_key(|(part, _)| *part);
        let fault = next.and_then(|index| self.next_faults.remove(index)).map(|(_, fault)| fault);
        self.calls.push(Call { line, body: asked.body.clone(), at: asked.now });
        fault.or_else(|| lasting.map(|(_, fault)| fault.clone()))
    }
}
