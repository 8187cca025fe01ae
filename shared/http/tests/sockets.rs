//! Tests the real transport against servers that the tests start on this machine.

#![allow(clippy::unwrap_used)]

use std::time::Duration;

use everturn_http::{Client, Limits, Peer, Reach, Request, Response, SendError, parse_retry_after};
use everturn_processor::Failure;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpSocket, TcpStream},
};

const SECRET: &str = "hunter2";
const LIMITS: Limits = Limits { time: Duration::from_secs(60), body_bytes: 64 * 1024 };
const BRIEF: Limits = Limits { time: Duration::from_millis(300), ..LIMITS };
const BANK: Peer = Peer { name: "the bank", not_sent: "unsent", interrupted: "cut", timed_out: "late" };

fn request(host: &str, port: u16) -> Request {
    Request::post(&format!("http://user:{SECRET}@{host}:{port}/bot{SECRET}?key={SECRET}")).unwrap()
}

async fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

/// Sends one request to a server that reads it and then runs `serve`. Fails if a second request follows.
async fn exchange(limits: Limits, serve: impl AsyncFnOnce(TcpStream)) -> Result<Response, SendError> {
    let ((listener, port), client) = (listen().await, Client::network().unwrap());
    let serving = async {
        let (mut socket, _) = listener.accept().await.unwrap();
        assert!(socket.read(&mut [0; 4096]).await.unwrap() > 0);
        serve(socket).await;
        listener.accept().await.unwrap();
    };
    tokio::select! {
        result = client.send(request("127.0.0.1", port), limits) => result,
        () = serving => panic!("the client sent a second request"),
    }
}

async fn answered_with(response: &str) -> Result<Response, SendError> {
    exchange(LIMITS, async |mut socket| socket.write_all(response.as_bytes()).await.unwrap()).await
}

async fn endless(status: u16, piece: &[u8], pause: Duration, limits: Limits) -> Result<Response, SendError> {
    exchange(limits, async |mut socket| {
        socket.write_all(format!("HTTP/1.1 {status} X\r\n\r\n").as_bytes()).await.unwrap();
        while socket.write_all(piece).await.is_ok() {
            tokio::time::sleep(pause).await;
        }
    })
    .await
}

/// Returns the kind and the code of the failure, after checking that the URL's secret is not in it.
fn verdict(result: Result<Response, SendError>) -> String {
    let error = result.unwrap_err();
    let failure = error.clone().into_failure(&BANK);
    let shown = format!("{error} {error:?} {failure:?}");
    assert!(!shown.contains(SECRET), "{shown}");
    match failure {
        Failure::Transient { fault, .. } => format!("transient {}", fault.code),
        Failure::Permanent(fault) => format!("permanent {}", fault.code),
        Failure::Unknown(fault) => format!("unknown {}", fault.code),
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_refused_connection_means_that_nothing_was_sent() {
    // A socket that is bound and does not listen refuses connections, and keeps its port from other programs.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let request = request("127.0.0.1", socket.local_addr().unwrap().port());
    let result = Client::network().unwrap().send(request, LIMITS).await;
    assert!(matches!(&result, Err(SendError::NotSent(cause)) if cause.contains("refused")), "{result:?}");
    assert_eq!(verdict(result), "transient unsent");
}

#[tokio::test]
async fn a_malformed_request_is_not_sent_and_shows_no_secret() {
    let good = request("127.0.0.1", 1);
    assert_eq!(format!("{good:?}"), "POST http://127.0.0.1:1");
    for bad in [Request::get(&format!("bot{SECRET}")), good.bearer(&format!("{SECRET}\n{SECRET}"))] {
        assert_eq!(verdict(Err(bad.unwrap_err())), "transient unsent");
    }
    let not_http = Request::get(&format!("data:{SECRET}")).unwrap();
    assert_eq!(verdict(Client::network().unwrap().send(not_http, LIMITS).await), "transient unsent");
}

#[tokio::test]
async fn a_reset_or_a_close_after_the_request_means_that_it_may_have_happened() {
    let reset = exchange(LIMITS, async |socket| socket.set_zero_linger().unwrap()).await;
    assert_eq!(verdict(reset), "unknown cut");
    for response in ["", "not HTTP\r\n\r\n", "HTTP/1.1 200 OK\r\ncontent-length: 10\r\n\r\nhalf"] {
        assert_eq!(verdict(answered_with(response).await), "unknown cut", "{response:?}");
    }
}

#[tokio::test]
async fn silence_or_a_slow_body_runs_out_of_time() {
    let silence = exchange(BRIEF, async |_socket| std::future::pending().await).await;
    let slow = endless(200, b"x", Duration::from_millis(20), BRIEF).await;
    for result in [silence, slow] {
        assert_eq!(result.as_ref().unwrap_err(), &SendError::TimedOut(BRIEF.time));
        assert_eq!(verdict(result), "unknown late");
    }
}

#[tokio::test]
async fn an_endless_body_is_read_only_up_to_the_limit() {
    let result = endless(200, &[b'x'; 8192], Duration::ZERO, LIMITS).await;
    assert_eq!(result.as_ref().unwrap_err(), &SendError::TooLarge(LIMITS.body_bytes));
    assert_eq!(verdict(result), "unknown cut");

    let largest = format!("HTTP/1.1 200 OK\r\n\r\n{}", "x".repeat(LIMITS.body_bytes));
    assert_eq!(answered_with(&largest).await.unwrap().body.len(), LIMITS.body_bytes);
}

#[tokio::test]
async fn a_refusal_keeps_its_status_when_its_body_is_endless_or_cut_off() {
    let cut_off = answered_with("HTTP/1.1 429 X\r\ncontent-length: 10\r\n\r\nhalf").await;
    for result in [cut_off, endless(429, &[b'x'; 8192], Duration::ZERO, LIMITS).await] {
        let response = result.unwrap();
        assert_eq!((response.status.as_u16(), response.body.len()), (429, 0));
    }
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let response = answered_with("HTTP/1.1 307 X\r\nlocation: /other\r\nconnection: close\r\n\r\n").await;
    assert_eq!(response.unwrap().status, 307);
}

#[tokio::test]
async fn retry_after_is_read_as_seconds_or_as_a_date_on_the_servers_clock() {
    let week = 7 * 24 * 60 * 60 * 1000;
    for (value, millis) in [
        ("30", Some(30_000)),
        ("1.5", Some(1_500)),
        ("99999999999999999999999", Some(week)),
        ("Sun, 06 Nov 1994 08:51:37 GMT", Some(120_000)),
        ("Sunday, 06-Nov-94 08:50:37 GMT", Some(60_000)),
        ("Sun, 06 Nov 1994 08:00:00 GMT", Some(0)),
        ("-1", None),
        ("NaN", None),
        ("soon", None),
    ] {
        let head =
            format!("HTTP/1.1 429 X\r\ndate: Sun, 06 Nov 1994 08:49:37 GMT\r\nretry-after: {value}\r\n\r\n");
        let response = answered_with(&head).await.unwrap();
        assert_eq!(response.retry_after(), millis.map(Duration::from_millis), "{value}");
    }
    assert_eq!(parse_retry_after("Sun, 06 Nov 1994 08:51:37 GMT"), Some(Duration::ZERO));
    assert_eq!(parse_retry_after("Fri, 31 Dec 9999 23:59:59 GMT"), Some(Duration::from_millis(week)));
}

#[tokio::test]
async fn a_request_for_public_addresses_does_not_reach_a_local_server() {
    let ((listener, port), client) = (listen().await, Client::network().unwrap());
    for host in ["127.0.0.1", "localhost"] {
        let request = Request { reach: Reach::PublicOnly, ..request(host, port) };
        tokio::select! {
            result = client.send(request, LIMITS) => assert_eq!(verdict(result), "permanent address_forbidden"),
            _ = listener.accept() => panic!("{host} was reached"),
        }
    }
}
