use super::*;

async fn sent(rig: &Rig, format: Format, media_type: &str, bytes: &[u8]) -> everturn_fakes::Request {
    let file = File { name: "a".to_owned(), media_type: media_type.to_owned(), bytes: bytes.to_vec().into() };
    rig.accepted(&Prompt {
        messages: vec![Message::User { text: "".into(), files: vec![file] }],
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
