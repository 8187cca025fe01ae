//! Serves HTTP/1.1, with a bound on how many connections there are and on how long one may do nothing.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    io::{self, IoSlice},
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::ConnectInfo,
    serve::Listener,
};
use everturn_base::limits;
use hyper::{
    Request,
    body::{Frame, Incoming, SizeHint},
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

/// A connection is not closed to make room until it has been unused this long, since its request may be on its way.
const LEAST_UNUSED: Duration = Duration::from_secs(1);
const ROOM_CHECK: Duration = Duration::from_millis(50);

/// What a server allows its connections.
#[derive(Clone, Copy, Debug)]
pub struct ServerLimits {
    /// The most connections at once. The one that has been unused longest makes room for a new one.
    pub connections: u32,
    /// How long a request's headers may take to arrive.
    pub head_time: Duration,
    /// How long a connection stays open between requests.
    pub idle_time: Duration,
    /// How long a client may take none of its response.
    pub write_time: Duration,
}

impl ServerLimits {
    /// Returns the usual times, with this many connections.
    pub fn new(connections: u32) -> Self {
        Self {
            connections,
            head_time: limits::HEADER_TIME,
            idle_time: limits::KEEP_ALIVE_TIME,
            write_time: limits::STALLED_WRITE_TIME,
        }
    }
}

/// Closes the connection that a request came on. Each request has one among its extensions.
#[derive(Clone, Default)]
pub struct Hangup(CancellationToken);

impl Hangup {
    /// Closes the connection, without sending the rest of the response.
    pub fn close(&self) {
        self.0.cancel();
    }
}

struct Server {
    routes: TowerToHyperService<Router>,
    limits: ServerLimits,
    draining: CancellationToken,
    /// The connections with no request in progress, by the time since which they have had none and by their number.
    unused: Mutex<BTreeMap<(Instant, u64), Hangup>>,
}

/// Serves until `draining` completes, and returns once the requests in progress have been answered.
pub async fn serve_http(
    mut listener: TcpListener,
    routes: Router,
    limits: ServerLimits,
    draining: impl Future<Output = ()>,
) {
    // Without `with_state`, axum would build each route again for each request.
    let routes = TowerToHyperService::new(routes.with_state(()));
    let server =
        Arc::new(Server { routes, limits, draining: CancellationToken::new(), unused: Mutex::default() });
    let slots = Arc::new(Semaphore::new(limits.connections as usize));
    let accepting = async {
        for number in 0.. {
            let (socket, peer) = Listener::accept(&mut listener).await;
            let (slot, server) = (server.make_room(&slots).await, server.clone());
            tokio::spawn(async move {
                server.serve_connection(socket, peer, number).await;
                drop(slot);
            });
        }
    };
    tokio::select! {
        () = accepting => {}
        () = draining => {}
    }
    drop(listener);
    server.draining.cancel();
    let _all_closed = slots.acquire_many(limits.connections).await;
}

impl Server {
    async fn make_room(&self, slots: &Arc<Semaphore>) -> OwnedSemaphorePermit {
        loop {
            if slots.available_permits() == 0
                && let Some(oldest) = self.unused.lock().first_entry()
                && oldest.key().0.elapsed() >= LEAST_UNUSED
            {
                oldest.remove().close();
            }
            if let Ok(Ok(slot)) = tokio::time::timeout(ROOM_CHECK, slots.clone().acquire_owned()).await {
                return slot;
            }
        }
    }

    async fn serve_connection(&self, socket: TcpStream, peer: std::net::SocketAddr, number: u64) {
        crate::sockets::tune(&socket);
        let (activity, hangup) = (Arc::new(Mutex::new(Activity::new())), Hangup::default());
        let service = service_fn(|mut request: Request<Incoming>| {
            request.extensions_mut().insert(hangup.clone());
            request.extensions_mut().insert(ConnectInfo(peer));
            let (in_progress, answering) = (InProgress::begin(&activity), self.routes.call(request));
            async move {
                answering.await.map(|response| response.map(|body| Answer { body, _request: in_progress }))
            }
        });
        // Hyper's own time limit for headers also runs between requests, so it cannot be short.
        let connection = http1::Builder::new()
            .header_read_timeout(None)
            .max_buf_size(limits::HEADER_BYTES)
            .serve_connection(TokioIo::new(Watched { socket, activity: activity.clone() }), service);
        let mut connection = pin!(connection);
        let (mut draining, mut closed) = (pin!(self.draining.cancelled()), pin!(hangup.0.cancelled()));
        let mut timer = pin!(tokio::time::sleep(self.limits.head_time));
        let (mut is_draining, mut listed_since) = (false, None);
        // The activity changes only while the connection is polled, so the timer can be set right after that.
        poll_fn(|context| {
            if !is_draining && draining.as_mut().poll(context).is_ready() {
                is_draining = true;
                connection.as_mut().graceful_shutdown();
            }
            if connection.as_mut().poll(context).is_ready() || closed.as_mut().poll(context).is_ready() {
                return Poll::Ready(());
            }
            let Activity { unused_since, .. } = *activity.lock();
            if unused_since != listed_since {
                self.relist(
                    number,
                    std::mem::replace(&mut listed_since, unused_since),
                    unused_since,
                    &hangup,
                );
            }
            let Some(deadline) = activity.lock().deadline(&self.limits) else { return Poll::Pending };
            if timer.deadline() != deadline {
                timer.as_mut().reset(deadline);
            }
            timer.as_mut().poll(context)
        })
        .await;
        self.relist(number, listed_since, None, &hangup);
    }

    fn relist(&self, number: u64, before: Option<Instant>, after: Option<Instant>, hangup: &Hangup) {
        let mut unused = self.unused.lock();
        if let Some(since) = before {
            unused.remove(&(since, number));
        }
        unused.extend(after.map(|since| ((since, number), hangup.clone())));
    }
}

/// What a connection is waiting for.
struct Activity {
    /// This is `None` while a request is in progress.
    unused_since: Option<Instant>,
    /// When the next request's headers began to arrive. For the first request, it is when the client connected.
    head_since: Option<Instant>,
    /// Since when the client has taken nothing of what there is to send.
    stalled_since: Option<Instant>,
}

impl Activity {
    fn new() -> Self {
        let now = Some(Instant::now());
        Self { unused_since: now, head_since: now, stalled_since: None }
    }

    fn deadline(&self, limits: &ServerLimits) -> Option<Instant> {
        match (self.stalled_since, self.head_since) {
            (Some(since), _) => Some(since + limits.write_time),
            (None, Some(since)) => Some(since + limits.head_time),
            (None, None) => self.unused_since.map(|since| since + limits.idle_time),
        }
    }
}

/// Marks a connection as used, from a request's headers to the end of its response.
struct InProgress(Arc<Mutex<Activity>>);

impl InProgress {
    fn begin(activity: &Arc<Mutex<Activity>>) -> Self {
        let mut now = activity.lock();
        (now.unused_since, now.head_since) = (None, None);
        Self(activity.clone())
    }
}

impl Drop for InProgress {
    fn drop(&mut self) {
        self.0.lock().unused_since = Some(Instant::now());
    }
}

struct Answer {
    body: Body,
    _request: InProgress,
}

impl hyper::body::Body for Answer {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// A socket that notes its reads and writes in an [`Activity`].
struct Watched {
    socket: TcpStream,
    activity: Arc<Mutex<Activity>>,
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.socket).poll_read(context, buffer);
        let mut activity = self.activity.lock();
        if read.is_ready() && activity.unused_since.is_some() {
            activity.head_since.get_or_insert_with(Instant::now);
        }
        read
    }
}

impl AsyncWrite for Watched {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.socket).poll_write_vectored(context, slices);
        let stalled_since = &mut self.activity.lock().stalled_since;
        *stalled_since = written.is_pending().then(|| stalled_since.unwrap_or_else(Instant::now));
        written
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
