use super::*;

#[tokio::test]
async fn silence_before_or_after_the_headers_is_a_stall() {
    for format in Format::ALL {
        for reply in [Reply::silence(), Reply::stream().hang(), Reply::stream().delta("a").hang()] {
            let rig = Rig::start().await;
            rig.fake.script(reply);
            let (_, outcome) =
                rig.ask(&Prompt { stall_timeout: Duration::from_millis(50), ..prompt(format) }).await;
            assert_eq!(verdict(&outcome.unwrap_err()), "transient model_stalled");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn reasoning_for_longer_than_the_stall_timeout_is_not_a_stall() {
    // A paused clock jumps whenever the runtime waits for a socket, unless a blocking task is running.
    let (_release, held) = std::sync::mpsc::channel::<()>();
    tokio::task::spawn_blocking(move || held.recv());

    let rig = Rig::start().await;
    for (earlier, format) in Format::ALL.into_iter().enumerate() {
        let gates: Vec<_> = (0..100).map(|_| Gate::new()).collect();
        let thinking = gates.iter().fold(Reply::stream(), |reply, gate| reply.wait(gate).thought("hmm"));
        let clock = async {
            rig.fake.wait_for_requests(earlier + 1).await;
            for gate in &gates {
                gate.open();
                tokio::time::advance(prompt(format).stall_timeout / 25).await;
            }
        };
        let ((text, outcome), ()) = tokio::join!(rig.play(format, thinking.delta("a").finish()), clock);
        assert_eq!((text.as_str(), outcome.unwrap().finish), ("a", Finish::Stop));
    }
}

#[tokio::test(start_paused = true)]
async fn pings_while_an_argument_is_held_back_are_waited_for() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    // A paused clock jumps whenever the runtime waits for a socket, unless a blocking task is running.
    let (_release, held) = std::sync::mpsc::channel::<()>();
    tokio::task::spawn_blocking(move || held.recv());

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let rig = Rig::with(|settings| settings.anthropic_base_url = Some(url)).await;
    let (prompt, mut heard) = (with_tools(Format::Anthropic), Heard::default());
    let has_text = heard.gate.clone();
    let serving = async {
        let (mut socket, _) = listener.accept().await.unwrap();
        assert!(socket.read(&mut [0; 65536]).await.unwrap() > 0);
        let start = |index, block| {
            format!(
                "data: {}\n\n",
                json!({"type": "content_block_start", "index": index, "content_block": block})
            )
        };
        let text = start(0, json!({"type": "text", "text": "Writing."}));
        let call = start(1, json!({"type": "tool_use", "id": "a", "name": "get_time", "input": {}}));
        socket.write_all(format!("HTTP/1.1 200 OK\r\n\r\n{text}{call}").as_bytes()).await.unwrap();
        has_text.opened().await;
        for _ in 0..100 {
            socket.write_all(b"event: ping\ndata: {}\n\n").await.unwrap();
            tokio::time::advance(prompt.stall_timeout / 25).await;
        }
        let end = json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}});
        socket.write_all(format!("data: {end}\n\n").as_bytes()).await.unwrap();
    };
    let (outcome, ()) = tokio::join!(rig.stream(&prompt, &mut heard), serving);
    assert_eq!(outcome.unwrap().calls.len(), 1);
}

#[tokio::test]
async fn keep_alives_neither_hold_a_finished_reply_nor_hide_a_stall() {
    let (listener, chunk) = (
        tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(),
        r#"{"choices":[{"delta":{"content":"a"}"#,
    );
    let url = format!("http://{}", listener.local_addr().unwrap());
    let rig = Rig::with(|settings| settings.openai_base_url = Some(url)).await;
    for (ending, stall_timeout, expected) in
        [(r#","finish_reason":"stop"}]}"#, 3600, None), ("}]}", 1, Some("transient model_stalled"))]
    {
        // After its one event it sends keep-alive comments for ever, which are no progress.
        let serving = async {
            use tokio::io::{AsyncReadExt, AsyncWriteExt};
            let (mut socket, _) = listener.accept().await.unwrap();
            assert!(socket.read(&mut [0; 65536]).await.unwrap() > 0);
            let mut next = format!("HTTP/1.1 200 OK\r\n\r\ndata: {chunk}{ending}\n\n");
            while socket.write_all(next.as_bytes()).await.is_ok() {
                next = ": keep-alive\n\n".to_owned();
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        let prompt = Prompt { stall_timeout: Duration::from_secs(stall_timeout), ..prompt(Format::OpenAi) };
        let ((_, outcome), ()) = tokio::join!(rig.ask(&prompt), serving);
        assert_eq!(outcome.err().map(|error| verdict(&error)).as_deref(), expected);
    }
}
