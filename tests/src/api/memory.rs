//! Loads that are large in bytes, on a gateway with the least budget. `everturn bench memory` has them at full size.

use std::net::SocketAddr;

use everturn_contracts::limits::{CHAT_TOKEN_REQUESTS, HTTP_CONNECTION_BYTES, MIB};
use everturn_fakes::FakeModel;
use futures::{StreamExt, future::join_all};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
};

use super::desk::{holding, text};
use crate::{
    observability::scrape::{scrape, shows, value},
    support::{
        api::{Api, answer},
        brokers::Brokers,
        installation::Installation,
        program::Program,
        until,
    },
};

const BUDGET_MIB: usize = 64;
const WORK_HELD: &str = r#"memory_held_bytes pool="work""#;
const DROPPED: &str = "http_clients_dropped_total";
const NEIGHBOUR: &str = "/v1/projects/neighbour";

struct Small {
    api: Api,
    gateway: Program,
    _site: Installation,
}

impl Small {
    async fn start() -> Self {
        let site = Installation { brokers: Brokers::single().await, model: FakeModel::start().await };
        let mut command = site.command("everturn-gateway");
        command.env("EVERTURN_MEMORY_MIB", BUDGET_MIB.to_string()).env("EVERTURN_OPS_LISTEN", "127.0.0.1:0");
        let (gateway, api) = Installation::serve(&mut command).await;
        let http = everturn_http::client_builder().no_proxy();
        // On a loaded machine, a body can wait for room for longer than this client usually lets one stay unread.
        #[cfg(target_os = "linux")]
        let http = http.tcp_user_timeout(None);
        Self { api: Api { http: http.build().unwrap(), ..api }, gateway, _site: site }
    }

    /// Sends the beginning of a request, on a connection that takes little of an answer that is not read.
    async fn begin(&self, method: &str, path: &str, rest: &str) -> TcpStream {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(16 * 1024).unwrap();
        let address: SocketAddr = self.api.url.trim_start_matches("http://").parse().unwrap();
        let mut connection = socket.connect(address).await.unwrap();
        let token = &self.api.token;
        let head = format!("{method} /v1/projects/default/{path} HTTP/1.1\r\nAuthorization: Bearer {token}");
        connection.write_all(format!("{head}\r\nConnection: close\r\n{rest}").as_bytes()).await.unwrap();
        connection
    }

    /// Starts a turn that the test answers itself, and returns its path.
    async fn external_turn(&self, conversation: &str) -> String {
        let (path, message) =
            (format!("conversations/{conversation}"), json!({"text": "hi", "policy": "external"}));
        let turn = self.api.done(Method::POST, &format!("{path}/messages"), message).await;
        format!("{path}/turns/{}", text(&turn["id"]))
    }

    /// Sends a message that is too large to pass without room in the budget, as another project.
    async fn neighbour_writes(&self) {
        self.api.put(NEIGHBOUR, json!({})).await;
        let message = json!({"text": "x".repeat(100_000)});
        self.api.done(Method::POST, &format!("{NEIGHBOUR}/conversations/c/messages"), message).await;
    }

    /// Returns the most memory that the gateway has had, apart from its program, which is large in a debug build.
    #[cfg(target_os = "linux")]
    fn peak_mib(&self) -> usize {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.gateway.pid().as_raw_pid())).unwrap();
        let kib = |name| {
            let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
            line.trim().trim_end_matches(" kB").parse::<usize>().unwrap()
        };
        (kib("VmHWM:") - kib("RssFile:")) / 1024
    }
}

/// Reads to the end of the connection, or to its reset.
async fn rest_of(mut connection: TcpStream) -> String {
    let mut bytes = Vec::new();
    let _reset = connection.read_to_end(&mut bytes).await;
    String::from_utf8(bytes).unwrap()
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn large_messages_at_once_and_a_search_over_them_stay_within_the_budget() {
    const MESSAGES: usize = 40;
    let small = Small::start().await;
    let body = bytes::Bytes::from(json!({"text": "x".repeat(600_000) + " needle"}).to_string());
    let send = |number| {
        answer(
            small.api.request(Method::POST, &format!("conversations/{number}/messages")).body(body.clone()),
        )
    };
    for (status, turn) in join_all((0..MESSAGES).map(send)).await {
        assert_eq!(status, 202, "{turn}");
    }
    assert_eq!(small.api.each("conversations?search=needle", "excerpt").await.len(), MESSAGES);

    assert!(small.peak_mib() <= BUDGET_MIB, "the gateway took {} MiB", small.peak_mib());
    shows(&small.gateway, WORK_HELD, |held| held == 0.0).await;
}

#[tokio::test]
async fn a_flood_of_messages_leaves_no_more_tails_than_there_is_room_for() {
    const MESSAGES: usize = 130;
    let small = Small::start().await;
    let body = json!({"text": "x".repeat(100_000)}).to_string();
    let send = |number| {
        answer(
            small.api.request(Method::POST, &format!("conversations/{number}/messages")).body(body.clone()),
        )
    };
    let answers: Vec<_> = futures::stream::iter(0..MESSAGES).map(send).buffered(50).collect().await;
    assert!(answers.iter().all(|(status, _)| *status == 202));

    let page = scrape(&small.gateway).await;
    let [held, room] =
        ["held", "capacity"].map(|it| value(&page, &format!(r#"memory_{it}_bytes pool="streams""#)));
    assert!(room < (MESSAGES * body.len()) as f64);
    assert!(0.0 < held && held < room + MIB as f64, "{held} of {room}");
    let first = format!("conversations/0/turns/{}", text(&answers[0].1["id"]));
    assert_eq!(small.api.get(&first).await["status"], "queued");
}

#[tokio::test]
async fn a_body_that_waits_for_room_has_its_buffers_counted_and_its_connection_closed_afterwards() {
    const STREAMS_HELD: &str = r#"memory_held_bytes pool="streams""#;
    let small = Small::start().await;
    let finish = tokio::sync::watch::Sender::new(false);
    // A body of only spaces is read to its end, and then refused.
    let post = || {
        let mut finish = finish.subscribe();
        let rest = futures::stream::once(async move {
            finish.wait_for(|may| *may).await.unwrap();
            vec![b' '; 95_000]
        });
        let pieces = futures::stream::iter([vec![b' '; 5000]]).chain(rest).map(std::io::Result::Ok);
        let request = small.api.request(Method::POST, "conversations/c/messages");
        request.header("content-length", 100_000).body(reqwest::Body::wrap_stream(pieces)).send()
    };
    let is_closed = |response: &reqwest::Response| {
        response.status() == 400 && response.headers().get("connection").is_some_and(|it| it == "close")
    };
    let finish_when_counted = async {
        shows(&small.gateway, STREAMS_HELD, |held| held > MIB as f64).await;
        finish.send_replace(true);
    };
    let (responses, ()) = tokio::join!(join_all((0..200).map(|_| post())), finish_when_counted);
    assert!(responses.iter().flatten().any(is_closed));
    shows(&small.gateway, STREAMS_HELD, |held| held < MIB as f64).await;
    assert!(!is_closed(&post().await.unwrap()));
}

#[tokio::test]
async fn stalled_readers_share_one_copy_of_a_reply_and_each_gets_all_of_it() {
    const REPLY_BYTES: usize = 200_000;
    let small = Small::start().await;
    let turn = small.external_turn("c").await;
    small.api.done(Method::POST, &format!("{turn}/end"), json!({"text": "~".repeat(REPLY_BYTES)})).await;
    let path = format!("{turn}/stream");
    let mut readers = join_all((0..30).map(|_| small.begin("GET", &path, "\r\n"))).await;
    for reader in &mut readers {
        while reader.read_u8().await.unwrap() != b'~' {}
    }

    // The text is in two events, the delta and the ended turn.
    let copies = (REPLY_BYTES as f64)..(3 * REPLY_BYTES) as f64;
    shows(&small.gateway, WORK_HELD, |held| copies.contains(&held)).await;
    for rest in join_all(readers.into_iter().map(rest_of)).await {
        assert_eq!(1 + rest.matches('~').count(), 2 * REPLY_BYTES);
    }
    shows(&small.gateway, WORK_HELD, |held| held == 0.0).await;
}

#[tokio::test]
async fn bodies_that_stall_are_dropped_once_others_wait_for_their_room() {
    let small = Small::start().await;
    let declared = format!("Content-Length: {}\r\n\r\n", MIB);
    let _silent = join_all((0..20).map(|_| small.begin("POST", "conversations/c/messages", &declared))).await;
    small.neighbour_writes().await;
    shows(&small.gateway, WORK_HELD, |held| held == 0.0).await;

    let begun = declared + &" ".repeat(8000);
    let stalled = join_all((0..6).map(|_| small.begin("POST", "conversations/c/messages", &begun))).await;
    shows(&small.gateway, WORK_HELD, |held| held >= (3 * MIB) as f64).await;
    small.neighbour_writes().await;
    let (first, ..) = futures::future::select_all(stalled.into_iter().map(|it| Box::pin(rest_of(it)))).await;
    assert!(first.starts_with("HTTP/1.1 408") && first.contains("waited for memory"), "{first}");
}

#[tokio::test]
async fn downloads_that_stall_are_dropped_once_they_fill_the_budget() {
    let small = Small::start().await;
    let mut downloads = Vec::new();
    for (name, byte) in [("a", b'a'), ("b", b'b')] {
        let path = format!("conversations/c/files/{name}");
        let (status, file) = answer(small.api.request(Method::PUT, &path).body(vec![byte; 3 * MIB])).await;
        assert_eq!(status, 200, "{file}");
        downloads.push(small.begin("GET", &path, "\r\n").await);
    }
    shows(&small.gateway, DROPPED, |dropped| dropped > 0.0).await;
    small.neighbour_writes().await;
    let lengths = join_all(downloads.into_iter().map(async |it| rest_of(it).await.len())).await;
    assert!(lengths.iter().any(|length| *length < 3 * MIB), "{lengths:?}");
    shows(&small.gateway, WORK_HELD, |held| held == 0.0).await;
}

#[tokio::test]
async fn a_chat_token_has_only_so_many_readers_and_takes_none_from_others() {
    let small = Small::start().await;
    let turn = small.external_turn("c").await;
    let issue = async || {
        let token =
            small.api.done(Method::POST, "tokens", json!({"scope": "chat", "conversation": "c"})).await;
        holding(&small.api, &token)
    };
    let (greedy, other) = (issue().await, issue().await);
    let mut readers = join_all((0..CHAT_TOKEN_REQUESTS).map(|_| greedy.watch(&turn))).await;
    assert_eq!(greedy.refused(Method::GET, &format!("{turn}/stream"), Value::Null).await, "rate_limited");
    assert_eq!(other.get(&turn).await["status"], "running");

    readers.pop();
    let is_answered = async || (answer(greedy.request(Method::GET, &turn)).await.0 == 200).then_some(());
    until("the reader's place to be free", is_answered).await;
}

#[tokio::test]
async fn connections_that_never_finish_their_headers_are_closed_and_keep_nobody_out() {
    everturn_service::allow_many_connections();
    let small = Small::start().await;
    let probes = small.gateway.word_after("serving probes address=").await;
    // This is more than the gateway has room for.
    let mut unfinished = join_all((0..800).map(|_| small.begin("GET", "conversations", ""))).await;
    unfinished.push(TcpStream::connect(probes).await.unwrap());

    assert_eq!(Api::new(small.api.url.clone()).probe("/healthz").await, 200);
    let closing = join_all(unfinished.into_iter().map(rest_of));
    let answers = tokio::time::timeout(std::time::Duration::from_secs(100), closing).await.unwrap();
    assert!(answers.iter().all(String::is_empty));
}

#[tokio::test]
async fn a_project_with_three_quarters_of_the_connections_is_told_that_the_gateway_is_busy() {
    everturn_service::allow_many_connections();
    let small = Small::start().await;
    let turn = small.external_turn("c").await;
    let seats = BUDGET_MIB * MIB / HTTP_CONNECTION_BYTES / 4 * 3;
    let (path, mut readers) = (format!("{turn}/stream"), Vec::new());
    for _ in 0..seats {
        let mut reader = small.begin("GET", &path, "\r\n").await;
        let mut status = [0; 12];
        reader.read_exact(&mut status).await.unwrap();
        assert_eq!(&status, b"HTTP/1.1 200");
        readers.push(reader);
    }
    let (status, problem) = small.api.call(Method::GET, &turn, Value::Null).await;
    assert_eq!((status, &problem["code"]), (503, &json!("gateway_busy")), "{problem}");
    small.api.put(NEIGHBOUR, json!({})).await;
    assert!(small.api.each(&format!("{NEIGHBOUR}/conversations"), "id").await.is_empty());

    readers.pop();
    let is_answered = async || (answer(small.api.request(Method::GET, &turn)).await.0 == 200).then_some(());
    until("the reader's place to be free", is_answered).await;
}
