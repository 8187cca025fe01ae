//! A model that the table does not know is asked again in the way that its refusal suggests.

use super::*;

fn refusal(status: u16, message: &str) -> Reply {
    Reply::raw(status, [json!({"error": {"message": message}}).to_string()])
}

/// Returns the bodies of the refused request, of its next form, and of the first request of a later call.
async fn bodies(prompt: &Prompt, status: u16, message: &str) -> [Value; 3] {
    let rig = Rig::start().await;
    rig.fake.script(refusal(status, message));
    for _ in 0..2 {
        assert!(rig.ask(prompt).await.1.is_ok(), "{message}");
    }
    let bodies = Vec::from_iter(rig.fake.requests().into_iter().map(|request| request.body));
    bodies.try_into().unwrap_or_else(|bodies| panic!("{message}: {bodies:?}"))
}

fn demanding(format: Format) -> Prompt {
    Prompt {
        instructions: Some("Be brief.".to_owned()),
        temperature: Some(0.5),
        seed: Some(7),
        max_output_tokens: Some(9000),
        must_call: true,
        response_schema: Some(json!({"type": "object"})),
        ..with_tools(format)
    }
}

#[tokio::test]
async fn a_refusal_that_one_project_provokes_changes_no_request_of_another() {
    let rig = Rig::start().await;
    rig.fake.script(refusal(400, "Unsupported parameter: 'temperature'"));
    for project in ["loud", "loud", "quiet"] {
        assert!(
            rig.ask(&Prompt { project: project.to_owned(), ..demanding(Format::OpenAi) }).await.1.is_ok()
        );
    }
    let sent = Vec::from_iter(rig.fake.requests().iter().map(|it| it.body.get("temperature").is_some()));
    assert_eq!(sent, [true, false, false, true]);
}

#[tokio::test]
async fn what_a_refusal_names_is_put_another_way_and_remembered() {
    use Format::{Anthropic, Gemini, OpenAi, Responses};
    for (format, message, field, expected) in [
        (
            OpenAi,
            "Unsupported value: 'temperature' does not support 0.5 with this model.",
            "/temperature",
            None,
        ),
        (Anthropic, "`temperature` is deprecated for this model.", "/temperature", None),
        (
            Responses,
            "Unsupported parameter: 'temperature' is not supported with this model.",
            "/temperature",
            None,
        ),
        (
            OpenAi,
            "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.",
            "/max_completion_tokens",
            Some(json!(9000)),
        ),
        (
            OpenAi,
            "max_tokens is too large: 9000. This model supports at most 4096 completion tokens, whereas you provided 9000.",
            "/max_tokens",
            Some(json!(4096)),
        ),
        (
            Anthropic,
            "max_tokens: 9000 > 8192, which is the maximum allowed number of output tokens for m-20240307",
            "/max_tokens",
            Some(json!(8192)),
        ),
        (
            Gemini,
            "it has a maxOutputTokens value of 9000 but the supported range is from 1 (inclusive) to 8193 (exclusive)",
            "/generationConfig/maxOutputTokens",
            Some(json!(8192)),
        ),
        (OpenAi, "This response_format type is unavailable now", "/response_format", None),
        (OpenAi, "Unrecognized request argument supplied: stream_options", "/stream_options", None),
        (OpenAi, "body.seed: Extra inputs are not permitted", "/seed", None),
        (OpenAi, "this model does not support this tool_choice", "/tool_choice", None),
        (
            Anthropic,
            "tool_choice: type \"tool\" and \"any\" are not supported for this model.",
            "/tool_choice",
            None,
        ),
        (
            Anthropic,
            "tools.0.custom.eager_input_streaming: Extra inputs are not permitted",
            "/tools/0/eager_input_streaming",
            None,
        ),
        (
            Anthropic,
            "cache_control: Extra inputs are not permitted",
            "/messages/0/content/0/cache_control/type",
            Some(json!("ephemeral")),
        ),
        (OpenAi, "System role not supported", "/messages/0/role", Some(json!("user"))),
    ] {
        let [refused, accepted, later] = bodies(&demanding(format), 400, message).await;
        assert_ne!(refused.pointer(field), expected.as_ref(), "{message}");
        assert_eq!((accepted.pointer(field), &later), (expected.as_ref(), &accepted), "{message}");
    }
}

#[tokio::test]
async fn an_effort_that_is_refused_becomes_the_nearest_that_is_offered() {
    for (effort, message, expected) in [
        (
            Effort::Minimal,
            "Unsupported value: 'minimal' is not supported with this model. Supported values are: 'none', 'low' and 'high'.",
            Some("low"),
        ),
        (Effort::Max, "reasoning_effort 'max' is not supported", Some("high")),
        (Effort::High, "Unrecognized request argument supplied: reasoning_effort", None),
    ] {
        let [_, accepted, later] =
            bodies(&Prompt { effort: Some(effort), ..prompt(Format::OpenAi) }, 400, message).await;
        assert_eq!((accepted["reasoning_effort"].as_str(), &later), (expected, &accepted), "{message}");
    }
}

#[tokio::test]
async fn a_refusal_of_one_value_teaches_nothing_about_the_next_request() {
    for message in [
        "temperature: range: 0..0.4",
        "Invalid schema for response_format 'reply'",
        "input length and `max_tokens` exceed context limit: 195000 + 9000 > 200000",
    ] {
        let [refused, accepted, later] = bodies(&demanding(Format::OpenAi), 400, message).await;
        assert!(accepted != refused && later == refused, "{message}");
    }
}

#[tokio::test]
async fn a_change_that_does_not_help_is_forgotten_and_the_refusal_stands() {
    let (rig, prompt) = (Rig::start().await, demanding(Format::OpenAi));
    rig.fake.respond_with(|_| refusal(400, "Invalid name for the function 'temperature'"));
    assert_eq!(verdict(&rig.ask(&prompt).await.1.unwrap_err()), "permanent model_rejected");
    assert_eq!(rig.fake.requests().len(), 2);
    rig.fake.respond_with(|_| Reply::text("ok"));
    assert_eq!(rig.accepted(&prompt).await.body["temperature"], 0.5);
}

#[tokio::test]
async fn a_servers_own_failure_teaches_nothing() {
    let rig = Rig::start().await;
    rig.fake.script(refusal(500, "the GPU's temperature is critical"));
    assert_eq!(
        verdict(&rig.ask(&demanding(Format::OpenAi)).await.1.unwrap_err()),
        "transient model_unavailable"
    );
}

#[tokio::test]
async fn each_of_openais_formats_stands_in_for_the_other() {
    let formats = async |name, status, message| {
        let (rig, prompt) =
            (Rig::start().await, Prompt { model: model(Format::OpenAi, name), ..prompt(Format::OpenAi) });
        rig.fake.script(refusal(status, message));
        rig.accepted(&prompt).await;
        rig.accepted(&prompt).await;
        Vec::from_iter(rig.fake.requests().iter().map(|request| request.format))
    };
    let moved = formats(
        "my-deployment",
        400,
        "Function tools are not supported in /v1/chat/completions. Please use /v1/responses instead.",
    );
    assert_eq!(moved.await, [Format::OpenAi, Format::Responses, Format::Responses]);
    assert_eq!(
        formats("gpt-6-luna", 404, "Not Found").await,
        [Format::Responses, Format::OpenAi, Format::OpenAi]
    );
}

#[tokio::test]
async fn a_strict_template_gets_the_roles_in_turn() {
    let call = AskedCall {
        id: "a".to_owned(),
        name: "get_time".to_owned(),
        arguments: "{}".to_owned(),
        signature: None,
    };
    let called = Message::Assistant(AssistantMessage {
        exchanges: vec![ToolExchange::new(call, "cancelled")],
        ..AssistantMessage::default()
    });
    let prompt =
        Prompt { messages: vec![user("a"), user("b"), called, user("c")], ..with_tools(Format::OpenAi) };
    for (status, message) in [
        (400, "Unexpected role 'user' after role 'tool'"),
        (500, "Conversation roles must alternate user/assistant"),
    ] {
        let [_, accepted, later] = bodies(&prompt, status, message).await;
        let roles =
            Vec::from_iter(accepted["messages"].as_array().unwrap().iter().map(|message| &message["role"]));
        assert_eq!(roles, ["user", "assistant", "tool", "assistant", "user"]);
        assert_eq!((&accepted["messages"][0]["content"], &later), (&json!("a\n\nb"), &accepted));
    }
}

#[tokio::test]
async fn images_that_a_model_cannot_take_become_notes() {
    let image = || File {
        name: "a.png".to_owned(),
        media_type: "image/png".to_owned(),
        bytes: b"\x89PNG"[..].into(),
    };
    let message = || Message::User { text: "look".into(), files: vec![image()], time: None };
    let prompt = Prompt { messages: vec![message(), message(), message()], ..prompt(Format::OpenAi) };
    let images = |body: &Value| body.to_string().matches("data:image/png").count();
    for (message, shown) in [
        ("image_url is only supported by certain models", 0),
        ("At most 1 image(s) may be provided in one prompt", 1),
    ] {
        let [refused, accepted, later] = bodies(&prompt, 400, message).await;
        assert_eq!([&refused, &accepted, &later].map(images), [3, shown, shown], "{message}");
        assert!(accepted.to_string().contains("a.png"));
    }
}

#[tokio::test]
async fn native_content_that_is_refused_stays_out_of_later_requests() {
    let (rig, mut prompt) = (Rig::start().await, with_tools(Format::Responses));
    let has_container =
        |request: &everturn_fakes::Request| request.body.to_string().contains("code_interpreter_call\"");
    let ran =
        Reply::stream().begin_hosted(everturn_fakes::HostedTool::CodeExecution, "1+1").end_hosted(Ok("2"));
    rig.step(&mut prompt, ran.delta("Two.").finish()).await;
    prompt.messages.push(user("and later?"));
    rig.fake.script(refusal(400, "Container is expired."));
    rig.step(&mut prompt, Reply::text("Still two.")).await;
    prompt.messages.push(user("sure?"));
    assert!(rig.accepted(&prompt).await.body.to_string().contains("Two."));
    assert_eq!(Vec::from_iter(rig.fake.requests().iter().map(has_container)), [false, true, false, false]);
}
