use super::*;

async fn sent(rig: &Rig, format: Format, media_type: &str, bytes: &[u8]) -> everturn_fakes::Request {
    let file = File { name: "a".to_owned(), media_type: media_type.to_owned(), bytes: bytes.to_vec().into() };
    rig.accepted(&Prompt {
        messages: vec![Message::User { text: "".into(), files: vec![file], time: None }],
        ..prompt(format)
    })
    .await
}

#[tokio::test]
async fn images_and_pdfs_are_sent_as_what_they_really_are() {
    let rig = Rig::start().await;
    for format in Format::ALL {
        for (said, bytes, media_type, base64) in [
            ("image/png", &b"\x89PNG\r\n"[..], "image/png", "iVBORw0K"),
            ("image/png", b"\xFF\xD8\xFF", "image/jpeg", "/9j/"),
            ("application/octet-stream", b"%PDF-1", "application/pdf", "JVBERi0x"),
        ] {
            let body = sent(&rig, format, said, bytes).await.body.to_string();
            assert!(body.contains(media_type) && body.contains(base64), "{body}");
        }
    }
}

#[tokio::test]
async fn a_text_file_is_text_and_what_cannot_be_shown_is_a_note() {
    let rig = Rig::start().await;
    for format in Format::ALL {
        let request = sent(&rig, format, "Text/CSV; charset=utf-8", "\u{feff}é,b".as_bytes()).await;
        assert_eq!(request.last_user_text(), "File \"a\":\né,b");
        for (media_type, bytes) in
            [("audio/ogg", &b"OggS"[..]), ("image/png", b"not one"), ("image/png", b"")]
        {
            assert!(sent(&rig, format, media_type, bytes).await.last_user_text().contains("cannot be shown"));
        }
    }
    let huge = [&b"\x89PNG"[..], &vec![0; 4_000_000]].concat();
    for (format, bytes) in [(Format::Gemini, &b"GIF89a"[..]), (Format::Anthropic, &huge)] {
        assert!(sent(&rig, format, "image/*", bytes).await.last_user_text().contains("cannot be shown"));
    }
}

#[tokio::test]
async fn a_replys_schema_goes_in_the_providers_field_or_else_in_the_instructions() {
    let rig = Rig::start().await;
    let closed = json!({ "type": "object", "properties": { "a": { "type": "string" } }, "additionalProperties": false });
    for (format, place) in [
        (Format::OpenAi, "/response_format/json_schema/schema"),
        (Format::Responses, "/text/format/schema"),
        (Format::Anthropic, "/output_config/format/schema"),
        (Format::Gemini, "/generationConfig/responseJsonSchema"),
    ] {
        let request = rig.accepted(&Prompt { response_schema: Some(closed.clone()), ..prompt(format) }).await;
        assert_eq!((request.body.pointer(place), request.system.as_deref()), (Some(&closed), None));

        let list = json!({ "type": "array", "minItems": 2 });
        let request =
            rig.accepted(&Prompt { response_schema: Some(list.clone()), ..with_tools(format) }).await;
        assert_eq!(request.body.pointer(place), None);
        assert!(request.system.unwrap().ends_with(&list.to_string()));
    }
}

#[tokio::test]
async fn a_results_files_are_shown_in_the_form_that_each_format_takes() {
    let rig = Rig::start().await;
    let stored = |name: &str, media_type: &str| everturn_contracts::conversation::File {
        name: name.to_owned(),
        media_type: media_type.to_owned(),
        blob: everturn_sdk::Blob { digest: name.to_owned(), ..Default::default() },
    };
    for (format, name, image) in [
        (Format::OpenAi, "small", "/messages/3/content/1/image_url/url"),
        (Format::Responses, "small", "/input/2/output/1/image_url"),
        (Format::Anthropic, "small", "/messages/2/content/0/content/1/source/data"),
        (Format::Gemini, "gemini-3.8-flash", "/contents/2/parts/0/functionResponse/parts/0/inlineData/data"),
        (Format::Gemini, "gemini-2.5-flash", "/contents/3/parts/1/inlineData/data"),
    ] {
        let mut prompt = Prompt { model: model(format, name), ..with_tools(format) };
        rig.step(&mut prompt, Reply::call("get_time", json!({}))).await;
        let Some(Message::Assistant(said)) = prompt.messages.last_mut() else { panic!() };
        said.exchanges[0].files =
            vec![stored("a.png", "image/png"), stored("b.wav", "audio/wav"), stored("c.png", "image/png")];
        prompt.result_files = [("a.png", &b"\x89PNG"[..]), ("b.wav", b"RIFF\0")]
            .map(|(name, bytes)| (name.to_owned(), bytes.into()))
            .into();
        let body = rig.accepted(&prompt).await.body;
        assert!(
            body.pointer(image).and_then(Value::as_str).is_some_and(|data| data.ends_with("iVBORw==")),
            "{body}"
        );
        let text = body.to_string();
        assert!(
            text.contains("5 bytes of audio/wav, cannot be shown") && text.contains("no longer shown"),
            "{body}"
        );
    }
}

#[tokio::test]
async fn a_table_is_read_as_it_was_saved_or_the_model_is_told_why_not() {
    let rig = Rig::start().await;
    for (media_type, bytes, expected) in [
        ("text/csv; charset=windows-1252", &b"Zo\xeb;5"[..], "Zoë;5"),
        ("application/vnd.ms-excel", b"\xef\xbb\xbfZo\xc3\xab;5", ":\nZoë;5"),
        ("text/csv", b"\xff\xfeZ\0o\0\xeb\0", ":\nZoë"),
        ("application/vnd.ms-excel", b"Zo\xeb;5", "is not valid UTF-8"),
    ] {
        let files =
            vec![File { name: "a.csv".to_owned(), media_type: media_type.to_owned(), bytes: bytes.into() }];
        let messages = vec![Message::User { text: "read".into(), files, time: None }];
        let request = rig.accepted(&Prompt { messages, ..prompt(Format::OpenAi) }).await;
        assert!(request.last_user_text().contains(expected), "{}", request.last_user_text());
    }
}

#[tokio::test]
async fn claude_is_never_sent_more_than_twenty_images_and_the_oldest_go_together() {
    let rig = Rig::start().await;
    let mut prompt =
        Prompt { model: model(Format::Anthropic, "claude-sonnet-5-6"), ..prompt(Format::Anthropic) };
    let mut shown = Vec::new();
    for _ in 0..23 {
        let image = File {
            name: "a.png".to_owned(),
            media_type: "image/png".to_owned(),
            bytes: b"\x89PNG"[..].into(),
        };
        prompt.messages.push(Message::User { text: "look".into(), files: vec![image], time: None });
        shown.push(rig.accepted(&prompt).await.body.to_string().matches("image/png").count());
    }
    assert_eq!(shown[18..], [19, 20, 11, 12, 13]);
}
