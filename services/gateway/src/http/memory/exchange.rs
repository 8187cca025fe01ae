//! One request with its response, and the rule by which its client is dropped.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use everturn_base::Host;
use everturn_contracts::limits;
use everturn_descriptor::api;
use everturn_journal::memory::{Account, RequestMemory};
use everturn_service::Hangup;
use everturn_telemetry::{Metric, MetricList};
use parking_lot::Mutex;

use super::{
    seats::{Seat, Seats},
    spool::Copies,
};
use crate::http::problem::{Code, Problem, Result};

/// While memory is short, a client's progress is measured this often.
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// A client that sends or reads too slowly is dropped at this many checks in a row.
const SLOW_CHECKS: u32 = 2;
/// A reader that keeps a long reply while it waits for more is not at fault, so it is dropped only after this many.
const PARKED_CHECKS: u32 = 10;
/// With this much of a response unsent, the gateway is waiting for the client.
pub(super) const SMALL_BACKLOG_BYTES: usize = 16 * limits::KIB;
/// A connection whose body waits for room has filled its buffer, and has handed over one piece of that size.
const WAITING_BODY_BYTES: u64 = 64 * limits::KIB as u64;

const DROPPED: &str = "everturn_http_clients_dropped_total";
const METRICS: &[Metric] =
    &[Metric::counter(DROPPED, "Slow clients that were dropped because memory was short")];
everturn_descriptor::submit!(MetricList(METRICS));

/// What all requests share.
pub(crate) struct Resources {
    pub(super) host: Host,
    pub(super) memory: RequestMemory,
    pub(super) copies: Copies,
    connections: u32,
    projects: Seats,
    chat_tokens: Seats,
}

impl Resources {
    pub fn new(host: &Host) -> Arc<Self> {
        metrics::counter!(DROPPED).increment(0);
        Arc::new(Self {
            host: host.clone(),
            memory: RequestMemory::new(host),
            copies: Copies::default(),
            connections: super::most_connections(host),
            projects: Seats::default(),
            chat_tokens: Seats::default(),
        })
    }
}

/// A request, from its headers until the end of its response.
pub(crate) struct Exchange {
    pub account: Account,
    pub(super) resources: Arc<Resources>,
    pub(super) hangup: Hangup,
    /// The bytes of the response that are ready and have not been sent.
    pub(super) backlog: AtomicUsize,
    /// The request's body has had to wait for room.
    pub(super) has_waited: AtomicBool,
    is_receiving: AtomicBool,
    /// The bytes that were received or sent since the last check.
    moved: AtomicUsize,
    seats: Mutex<Vec<Seat>>,
}

impl Exchange {
    pub(super) fn new(resources: Arc<Resources>, project: &str, hangup: Hangup) -> Arc<Self> {
        Arc::new(Self {
            account: resources.memory.account(project),
            resources,
            hangup,
            backlog: AtomicUsize::new(0),
            has_waited: AtomicBool::new(false),
            is_receiving: AtomicBool::new(false),
            moved: AtomicUsize::new(0),
            seats: Mutex::default(),
        })
    }

    /// Counts the request among its project's, and among its token's if that is a chat token with this id. A project
    /// may take three quarters of the connections.
    pub fn admit(&self, chat_token: Option<&str>) -> Result<()> {
        if let Some(id) = chat_token {
            let most = limits::CHAT_TOKEN_REQUESTS;
            let seat = self.resources.chat_tokens.take(id, most).ok_or_else(|| {
                let detail = format!(
                    "this chat token has {most} requests in progress, which is the limit `CHAT_TOKEN_REQUESTS`. \
                    Nobody can raise it; close a stream that is no longer read"
                );
                api::Problem::new(Code::RATE_LIMITED, detail).retry_after(CHECK_EVERY)
            })?;
            self.seats.lock().push(seat);
        }
        self.take_project_seat(self.resources.connections / 4 * 3)
    }

    /// Counts a request that has no token. Those for one project may take an eighth of the connections.
    pub(super) fn admit_stranger(&self) -> Result<()> {
        self.take_project_seat(self.resources.connections / 8)
    }

    fn take_project_seat(&self, most: u32) -> Result<()> {
        let seat = self.resources.projects.take(self.account.project(), most);
        let seat = seat.ok_or_else(|| busy(&format!("this project has {most} requests in progress here")))?;
        self.seats.lock().push(seat);
        Ok(())
    }

    /// Waits for room for a body of this size. Thousands of connections may wait here with full buffers, so those are
    /// counted meanwhile, and idle streams leave memory for them.
    pub async fn hold_body(&self, bytes: u64) {
        let mut holding = std::pin::pin!(self.account.hold(bytes));
        if futures::poll!(holding.as_mut()).is_pending() {
            self.has_waited.store(true, Relaxed);
            let mut buffers = self.resources.host.budget().resident(self.account.project());
            buffers.resize(WAITING_BODY_BYTES);
            holding.await;
        }
    }

    /// Notes whether the gateway is holding memory for a body that it waits for.
    pub fn set_receiving(&self, is_receiving: bool) {
        self.is_receiving.store(is_receiving, Relaxed);
    }

    /// Notes bytes that were received or sent.
    pub fn note_progress(&self, bytes: usize) {
        self.moved.fetch_add(bytes, Relaxed);
    }

    /// Waits until the request must end, because it has held memory without progress while its project crowded the
    /// budget. It takes no processor time while there is room.
    pub(super) async fn evicted(&self) -> Problem {
        let mut slow_checks = 0;
        loop {
            if slow_checks == 0 {
                self.resources.memory.crowded().await;
            }
            let was_in_the_way = self.checks_allowed().is_some();
            self.moved.store(0, Relaxed);
            tokio::time::sleep(CHECK_EVERY).await;
            let is_slow = was_in_the_way && self.moved.load(Relaxed) < limits::LEAST_BYTES_A_SECOND;
            match self.checks_allowed().filter(|_| is_slow) {
                Some(allowed) if slow_checks + 1 >= allowed => break,
                Some(_) => slow_checks += 1,
                None => slow_checks = 0,
            }
        }
        metrics::counter!(DROPPED).increment(1);
        if self.is_receiving.load(Relaxed) {
            let detail = "the body arrived too slowly while other requests waited for memory";
            return Problem::new(Code::REQUEST_TIMEOUT, detail).field("body");
        }
        busy("this request held memory that others waited for; its work goes on")
    }

    /// Returns how many slow checks in a row end the request, or `None` if it is in nobody's way.
    fn checks_allowed(&self) -> Option<u32> {
        let allowed = if self.is_receiving.load(Relaxed) || self.backlog.load(Relaxed) > SMALL_BACKLOG_BYTES {
            Some(SLOW_CHECKS)
        } else {
            self.account.is_parked().then_some(PARKED_CHECKS)
        };
        allowed.filter(|_| self.account.is_crowding())
    }
}

fn busy(cause: &str) -> Problem {
    let remedy = "The operator can add gateways, or raise their EVERTURN_MEMORY_MIB";
    Problem::new(Code::GATEWAY_BUSY, format!("{cause}. {remedy}"))
}
