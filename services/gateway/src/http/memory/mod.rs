//! Keeps every request within the process's budget of memory.
//!
//! [`everturn_journal::memory`] counts what a request takes. This module opens its account, bounds how many requests
//! one caller has in progress, and drops the clients that hold memory against others.

mod exchange;
mod seats;
mod spool;

use std::sync::{Arc, atomic::Ordering::Relaxed};

use axum::{
    extract::{Request, State},
    http::{HeaderValue, header::CONNECTION},
    middleware::Next,
    response::{IntoResponse, Response},
};
use everturn_base::Host;
use everturn_contracts::limits;

pub(crate) use self::exchange::{Exchange, Resources};

/// Returns how many connections the process has memory for.
pub(crate) fn most_connections(host: &Host) -> u32 {
    const MORE_THAN_ANY_MACHINE_TAKES: u64 = 1 << 24;
    (host.budget().total() / limits::HTTP_CONNECTION_BYTES as u64).min(MORE_THAN_ANY_MACHINE_TAKES) as u32
}

/// Runs a request and sends its response on the account of the project in its path. Nothing is counted before the
/// token is checked, so nobody can spend another project's share.
pub(crate) async fn within_budget(
    State(resources): State<Arc<Resources>>,
    mut request: Request,
    next: Next,
) -> Response {
    let hangup = request.extensions().get().cloned().unwrap_or_default();
    let mut segments = request.uri().path().split('/').skip(1);
    let decoded = |project| percent_encoding::percent_decode_str(project).decode_utf8_lossy();
    let exchange = match [segments.next(), segments.next(), segments.next()] {
        [Some("v1"), Some("projects"), Some(project)] => Exchange::new(resources, &decoded(project), hangup),
        // Anybody can send to these routes, so they have a share of their own beside the project's.
        [Some("hooks" | "callbacks"), Some(project), _] => {
            let exchange = Exchange::new(resources, &format!("{}/without a token", decoded(project)), hangup);
            if let Err(problem) = exchange.admit_stranger() {
                return problem.into_response();
            }
            exchange
        }
        _ => Exchange::new(resources, "", hangup),
    };
    request.extensions_mut().insert(exchange.clone());
    let mut response = tokio::select! {
        biased;
        response = exchange.account.scope(next.run(request)) => response,
        problem = exchange.evicted() => return problem.into_response(),
    };
    // A connection keeps the large buffer that a body has given it, and memory is short.
    if exchange.has_waited.load(Relaxed) {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    spool::send(exchange, response)
}
