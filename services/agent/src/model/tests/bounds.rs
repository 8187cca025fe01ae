use everturn_sdk::limits::OUTPUT_BYTES;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use super::*;

#[tokio::test]
async fn arguments_or_thinking_past_the_limit_fail_for_good() {
    let rig = Rig::start().await;
    let large = "x".repeat(OUTPUT_BYTES / 2 + 1);
    for format in Format::ALL {
        // It never ends, so only the limit can stop it.
        let reply = Reply::stream().thought(&large).call("f", json!({ "a": large })).hang();
        assert_eq!(verdict(&rig.fail(format, reply).await), "permanent output_too_long", "{format:?}");
    }
}

#[tokio::test]
async fn a_body_that_never_ends_is_not_read_for_ever() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let rig = Rig::with(|settings| settings.openai_base_url = Some(url)).await;
    let call = r#"data: {"choices":[{"delta":{"tool_calls":[{"function":{"name":"f","arguments":"{}"}}]}}]}"#;
    for (status, repeated, expected) in [
        (500, "x".repeat(4096), "transient model_unavailable"),
        (200, "x".repeat(4096), "permanent output_too_long"),
        (200, format!("data: {}\n", "x".repeat(4096)), "permanent output_too_long"),
        (200, format!("{call}\n\n"), "permanent output_too_long"),
    ] {
        let serving = async {
            let (mut socket, _) = listener.accept().await.unwrap();
            assert!(socket.read(&mut [0; 4096]).await.unwrap() > 0);
            socket.write_all(format!("HTTP/1.1 {status} X\r\n\r\n").as_bytes()).await.unwrap();
            while socket.write_all(repeated.as_bytes()).await.is_ok() {}
        };
        let prompt = prompt(Format::OpenAi);
        let ((_, outcome), ()) = tokio::join!(rig.ask(&prompt), serving);
        assert_eq!(verdict(&outcome.unwrap_err()), expected);
    }
}

#[tokio::test]
async fn a_key_that_the_cut_of_an_error_body_falls_in_is_not_shown() {
    let body = " ".repeat(64 * 1024 - 12) + Format::OpenAi.key();
    let error = Rig::start().await.fail(Format::OpenAi, Reply::raw(500, [body])).await;
    assert!(!error.to_string().contains("fake-"), "{error}");
}

#[tokio::test]
async fn an_event_too_deep_to_be_stored_is_refused() {
    let signature = (0..100).fold(json!(1), |inner, _| json!([inner]));
    let call = json!({ "function": { "name": "f" }, "extra_content": signature });
    let reply =
        events([json!({ "choices": [{ "delta": { "tool_calls": [call] }, "finish_reason": "stop" }] })]);
    assert_eq!(
        verdict(&Rig::start().await.fail(Format::OpenAi, reply).await),
        "transient model_bad_response"
    );
}
