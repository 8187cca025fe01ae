//! The server under every service's routes, with its limits made small.

use std::{convert::Infallible, net::SocketAddr, time::Duration};

use axum::{Router, body::Body, routing::get};
use everturn_service::{ServerLimits, serve_http};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

const BRIEF: Duration = Duration::from_millis(100);
const HANG: Duration = Duration::from_secs(100);
const PATIENT: ServerLimits = ServerLimits {
    connections: 10,
    head_time: Duration::from_secs(3600),
    idle_time: Duration::from_secs(3600),
    write_time: Duration::from_secs(3600),
};

fn serve(limits: ServerLimits) -> SocketAddr {
    let listener = everturn_service::listen(([127, 0, 0, 1], 0).into()).unwrap();
    let address = listener.local_addr().unwrap();
    let endless = async || Body::from_stream(futures::stream::repeat(Ok::<_, Infallible>(&[0_u8; 8192][..])));
    let routes = Router::new().route("/", get(async || "!")).route("/endless", get(endless));
    tokio::spawn(serve_http(listener, routes, limits, std::future::pending()));
    address
}

/// Makes a request, and waits for its answer.
async fn ask(connection: &mut TcpStream) {
    connection.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
    while tokio::time::timeout(HANG, connection.read_u8()).await.unwrap().unwrap() != b'!' {}
}

async fn used(address: SocketAddr) -> TcpStream {
    let mut connection = TcpStream::connect(address).await.unwrap();
    ask(&mut connection).await;
    connection
}

async fn is_closed(mut connection: TcpStream) -> bool {
    tokio::time::timeout(HANG, connection.read_u8()).await.unwrap().is_err()
}

#[tokio::test]
async fn an_idle_connection_outlasts_the_time_for_headers_until_it_begins_some() {
    let address = serve(ServerLimits { head_time: 10 * BRIEF, ..PATIENT });
    let mut idle = used(address).await;
    assert!(is_closed(TcpStream::connect(address).await.unwrap()).await);
    ask(&mut idle).await;
    idle.write_all(b"GET / HTT").await.unwrap();
    assert!(is_closed(idle).await);
}

#[tokio::test]
async fn an_idle_connection_is_closed_in_the_end() {
    assert!(is_closed(used(serve(ServerLimits { idle_time: BRIEF, ..PATIENT })).await).await);
}

#[tokio::test]
async fn the_connection_that_was_unused_longest_makes_room() {
    let address = serve(ServerLimits { connections: 2, ..PATIENT });
    let (mut first, second) = (used(address).await, used(address).await);
    ask(&mut first).await;
    let _third = used(address).await;
    assert!(is_closed(second).await);
    ask(&mut first).await;
}

#[tokio::test]
async fn a_client_that_reads_nothing_loses_its_connection() {
    let address = serve(ServerLimits { connections: 1, write_time: BRIEF, ..PATIENT });
    let mut stalled = TcpStream::connect(address).await.unwrap();
    stalled.write_all(b"GET /endless HTTP/1.1\r\n\r\n").await.unwrap();
    stalled.read_u8().await.unwrap();
    // A connection with a request in progress never makes room, so only its end lets this one in.
    used(address).await;
}
