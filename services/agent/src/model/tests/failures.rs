use std::{
    io::{Read, Seek},
    sync::Arc,
};

use super::*;

fn retry_after(error: ModelError) -> Option<Duration> {
    let ModelError::Transient { retry_after, .. } = error else { panic!("not transient: {error}") };
    retry_after
}

#[tokio::test]
async fn each_status_has_its_verdict_and_is_asked_once() {
    let verdicts: [(&[u16], &str); 7] = [
        (&[408, 409, 500, 502, 503, 504, 529], "transient model_unavailable"),
        (&[429], "transient model_rate_limited"),
        (&[400, 422], "permanent model_rejected"),
        (&[404], "permanent model_not_found"),
        (&[401, 403], "permanent model_unauthorized"),
        (&[402], "permanent model_quota_exhausted"),
        (&[413], "overflow"),
    ];
    for format in Format::ALL {
        for (statuses, expected) in verdicts {
            let rig = Rig::start().await;
            for &status in statuses {
                let error = rig.fail(format, Reply::status(status)).await;
                assert_eq!(verdict(&error), expected, "{format:?} {status}");
                assert!(
                    error.to_string().ends_with(&format!("answered {status}: scripted failure")),
                    "{error}"
                );
            }
            assert_eq!(rig.fake.requests().len(), statuses.len());
        }
    }
}

#[tokio::test]
async fn an_error_in_mid_stream_is_judged_like_its_status() {
    let rig = Rig::start().await;
    for format in Format::ALL {
        for (status, expected) in [
            (529, "transient model_unavailable"),
            (429, "transient model_rate_limited"),
            (400, "permanent model_rejected"),
        ] {
            let error = rig.fail(format, Reply::stream().delta("a").error(status)).await;
            assert_eq!(verdict(&error), expected, "{format:?} {status}");
            assert!(error.to_string().ends_with("scripted failure"), "{error}");
        }
    }
}

#[tokio::test]
async fn a_refused_connection_is_transient() {
    // The socket is bound, so that no other test takes the port, but it does not listen.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let base = format!("http://{}/v1?token=secret", socket.local_addr().unwrap());
    let rig = Rig::with(|settings| settings.openai_base_url = Some(base)).await;

    let error = rig.ask(&prompt(Format::OpenAi)).await.1.unwrap_err();
    assert_eq!(verdict(&error), "transient model_connection_failed");
    assert!(error.to_string().contains("connect") && !error.to_string().contains("secret"), "{error}");
}

#[tokio::test]
async fn the_providers_delay_is_passed_on_in_each_of_its_forms() {
    let rig = Rig::start().await;
    let limited = || Reply::status(429);
    let gemini = r#"[{"error":{"code":429,"details":[{},{"retryDelay":"34s"}]}}]"#;
    for (reply, millis) in [
        (limited(), None),
        (limited().retry_after(7), Some(7000)),
        (limited().retry_after(7).header("retry-after-ms", "250"), Some(250)),
        (limited().header("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT"), Some(0)),
        (limited().header("retry-after", "-1"), None),
        (limited().header("retry-after", "1e400"), None),
        (limited().header("retry-after", "soon"), None),
        (Reply::raw(429, [gemini]), Some(34_000)),
    ] {
        assert_eq!(retry_after(rig.fail(Format::Gemini, reply).await), millis.map(Duration::from_millis));
    }

    let distant = Reply::status(503).header("retry-after", "Fri, 31 Dec 9999 23:59:59 GMT");
    assert!(retry_after(rig.fail(Format::OpenAi, distant).await) > Some(Duration::from_secs(86_400)));
}

#[tokio::test]
async fn an_empty_account_is_permanent_though_its_status_is_429() {
    let body = r#"{"error":{"message":"You exceeded your current quota","type":"insufficient_quota"}}"#;
    let error = Rig::start().await.fail(Format::OpenAi, Reply::raw(429, [body])).await;
    assert_eq!(verdict(&error), "permanent model_quota_exhausted");
}

#[tokio::test]
async fn each_vendors_overflow_is_recognised() {
    let rig = Rig::start().await;
    rig.fake.set_window(2);
    for format in Format::ALL {
        assert_eq!(verdict(&rig.fail(format, Reply::overflow()).await), "overflow");
        let (_, outcome) = rig.ask(&Prompt { messages: vec![user("hi!")], ..prompt(format) }).await;
        assert_eq!(verdict(&outcome.unwrap_err()), "overflow");
    }
}

#[tokio::test]
async fn other_wordings_of_overflow_are_recognised() {
    let rig = Rig::start().await;
    for body in [
        r#"{"error":{"code":400,"message":"request (3032 tokens) exceeds the available context size (2048 tokens), try increasing it","type":"exceed_context_size_error"}}"#,
        r#"{"object":"error","message":"This model's maximum context length is 4096 tokens. However, you requested 5000 tokens.","code":400}"#,
        r#"{"error":{"message":"The decoder prompt (length 5000) is longer than the maximum model length of 4096."}}"#,
        r#"{"type":"error","error":{"message":"input length and `max_tokens` exceed context limit: 199000 + 4096 > 200000"}}"#,
    ] {
        assert_eq!(verdict(&rig.fail(Format::OpenAi, Reply::raw(400, [body])).await), "overflow", "{body}");
    }
}

#[tokio::test]
async fn a_wrong_key_names_its_variable_and_is_not_quoted() {
    for key in ["sk-a-wrong-key", "q"] {
        let rig = Rig::with(|settings| {
            let key = Some(key.to_owned());
            (settings.openai_api_key, settings.anthropic_api_key) = (key.clone(), key.clone());
            settings.gemini_api_key = key;
        })
        .await;
        for format in Format::ALL {
            let error = rig.ask(&prompt(format)).await.1.unwrap_err();
            assert_eq!(verdict(&error), "permanent model_unauthorized");
            assert!(error.to_string().contains("_API_KEY") && !error.to_string().contains(key), "{error}");
        }
    }
}

#[tokio::test]
async fn a_placeholder_key_does_not_garble_the_message() {
    let rig = Rig::with(|settings| settings.openai_api_key = Some("e".to_owned())).await;
    let error = rig.ask(&prompt(Format::OpenAi)).await.1.unwrap_err();
    assert!(error.to_string().ends_with("Incorrect API key provided: [key]."), "{error}");
}

#[tokio::test]
async fn an_echoed_key_reaches_neither_the_error_nor_the_log() {
    let file = Arc::new(tempfile::tempfile().unwrap());
    let logger =
        tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(file.clone()).finish();
    let _logging = tracing::subscriber::set_default(logger);

    let rig = Rig::start().await;
    let mut said = String::new();
    for format in Format::ALL {
        let body = format!(r#"{{"error":{{"message":"bad {}"}}}}"#, format.key());
        for reply in [Reply::raw(500, [&body]), Reply::raw(200, [format!("event: error\ndata: {body}\n\n")])]
        {
            said += &rig.fail(format, reply).await.to_string();
        }
    }
    tracing::info!("the log works");
    (&*file).rewind().unwrap();
    (&*file).read_to_string(&mut said).unwrap();

    assert!(said.contains("bad [key]") && said.contains("the log works"), "{said}");
    assert!(!Format::ALL.iter().any(|format| said.contains(format.key())), "{said}");
}

#[tokio::test]
async fn a_huge_error_page_becomes_one_bounded_line() {
    let page = "<p>日本</p>\n".repeat(50_000);
    let message = Rig::start().await.fail(Format::OpenAi, Reply::raw(502, [page])).await.to_string();
    assert!(message.contains("502: <p>日本</p> <p>") && message.len() <= 1024, "{message}");
}
