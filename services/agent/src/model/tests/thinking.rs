use super::*;

const SIGNING: [Format; 3] = [Format::Responses, Format::Anthropic, Format::Gemini];

#[tokio::test]
async fn signed_thinking_goes_back_in_order_and_only_to_its_model() {
    let rig = Rig::start().await;
    for format in SIGNING {
        let mut prompt = with_tools(format);
        let reply = Reply::stream().thought("FIRST").delta("WORDS").raw_call("", "get_time", r#"{"ONE":1}"#);
        let reply =
            reply.unsigned_thought("UNSIGNED").thought("SECOND").raw_call("", "get_time", r#"{"TWO":2}"#);
        rig.step(&mut prompt, reply.finish()).await;
        assert!(matches!(&prompt.messages[1], Message::Assistant(said) if &*said.text == "WORDS"));

        let marks = |body: Value| {
            let body = body.to_string();
            let mut found = Vec::from_iter(["FIRST", "WORDS", "ONE", "UNSIGNED", "SECOND", "TWO"]);
            found.retain(|mark| body.contains(mark));
            found.sort_by_key(|mark| body.find(mark));
            found.join(" ")
        };
        assert_eq!(marks(rig.accepted(&prompt).await.body), "FIRST WORDS ONE SECOND TWO", "{format:?}");
        for other in Format::ALL {
            let request = rig.accepted(&Prompt { model: model(other, "other"), ..prompt.clone() }).await;
            assert_eq!(marks(request.body), "WORDS ONE TWO", "{format:?} to {other:?}");
        }
    }
}

#[tokio::test]
async fn reasoning_content_goes_back_only_with_calls() {
    let rig = Rig::start().await;
    let mut prompt = with_tools(Format::OpenAi);
    rig.step(&mut prompt, Reply::stream().thought("a").thought("b").call("get_time", json!({})).finish())
        .await;
    rig.step(&mut prompt, Reply::stream().thought("c").delta("Noon.").finish()).await;
    let messages = &rig.accepted(&prompt).await.body["messages"];
    assert_eq!(messages[1]["reasoning_content"], "ab");
    assert_eq!(messages[3], json!({ "role": "assistant", "content": "Noon." }));
}

#[tokio::test]
async fn the_budget_reaches_each_provider_on_top_of_the_output_limit() {
    let rig = Rig::start().await;
    for (format, name, place, expected, limit) in [
        (Format::OpenAi, "gpt-5", "/reasoning_effort", json!("medium"), "/max_completion_tokens"),
        (Format::Responses, "gpt-5", "/reasoning/effort", json!("medium"), "/max_output_tokens"),
        (Format::Anthropic, "claude-sonnet-4-5", "/thinking/budget_tokens", json!(5000), "/max_tokens"),
        (Format::Anthropic, "claude-opus-4-7", "/output_config/effort", json!("medium"), "/max_tokens"),
        (
            Format::Gemini,
            "g",
            "/generationConfig/thinkingConfig/thinkingBudget",
            json!(5000),
            "/generationConfig/maxOutputTokens",
        ),
    ] {
        let prompt = Prompt {
            model: model(format, name),
            thinking_tokens: Some(5000),
            max_output_tokens: Some(100),
            temperature: Some(0.2),
            ..prompt(format)
        };
        let body = rig.accepted(&prompt).await.body;
        assert_eq!(
            (body.pointer(place), body.pointer(limit)),
            (Some(&expected), Some(&json!(5100))),
            "{name}"
        );
    }
}

#[tokio::test]
async fn anthropic_is_asked_to_think_in_a_tool_loop_only_if_the_loop_began_with_thinking() {
    let rig = Rig::start().await;
    for began_thinking in [true, false] {
        let mut prompt = Prompt { thinking_tokens: Some(1), ..with_tools(Format::Anthropic) };
        let opening = if began_thinking { Reply::stream().thought("hmm") } else { Reply::stream() };
        rig.step(&mut prompt, opening.call("get_time", json!({})).finish()).await;
        rig.step(&mut prompt, Reply::call("get_time", json!({}))).await;
        assert_eq!(rig.accepted(&prompt).await.body["thinking"].is_object(), began_thinking);

        prompt.messages.extend([assistant("Noon."), user("Thanks.")]);
        assert_eq!(rig.accepted(&prompt).await.body["thinking"]["budget_tokens"], 1024);
    }
}

#[tokio::test]
async fn claudes_thinking_goes_back_only_while_all_that_preceded_it_is_unchanged() {
    let rig = Rig::start().await;
    let mut prompt =
        Prompt { model: model(Format::Anthropic, "claude-opus-5-6"), ..with_tools(Format::Anthropic) };
    let thoughtful = || Reply::stream().thought("hmm").call("get_time", json!({})).finish();
    let thoughts = async |prompt: &Prompt| {
        let before = rig.fake.requests().len();
        let body = rig.accepted(prompt).await.body;
        assert_eq!(rig.fake.requests().len(), before + 1, "a request was refused");
        body["messages"].to_string().matches("signature").count()
    };
    rig.step(&mut prompt, thoughtful()).await;
    rig.step(&mut prompt, thoughtful()).await;
    assert_eq!(thoughts(&prompt).await, 2);

    let changes: [fn(&mut Prompt); 3] = [
        |prompt| prompt.functions.push(function("more")),
        |prompt| prompt.instructions = Some("Be brief.".to_owned()),
        |prompt| prompt.messages[0] = user("a summary"),
    ];
    for change in changes {
        change(&mut prompt);
        assert_eq!(thoughts(&prompt).await, 0);
        rig.step(&mut prompt, thoughtful()).await;
        assert_eq!(thoughts(&prompt).await, 1);
    }
}

#[tokio::test]
async fn an_effort_becomes_the_nearest_setting_that_each_model_has() {
    let rig = Rig::start().await;
    for (format, name, effort, field, expected) in [
        (Format::OpenAi, "gpt-6-luna", Effort::None, "/reasoning/effort", json!("none")),
        (Format::OpenAi, "gpt-6-astra", Effort::None, "/reasoning/effort", json!("low")),
        (Format::OpenAi, "gpt-6-luna", Effort::Minimal, "/reasoning/effort", json!("low")),
        (Format::OpenAi, "o3", Effort::Max, "/reasoning_effort", json!("high")),
        (Format::OpenAi, "gpt-4o", Effort::High, "/reasoning_effort", Value::Null),
        (Format::Anthropic, "claude-opus-5-6", Effort::XHigh, "/output_config/effort", json!("xhigh")),
        (Format::Anthropic, "claude-opus-5-6", Effort::None, "/output_config/effort", json!("low")),
        (Format::Anthropic, "claude-sonnet-5", Effort::None, "/thinking/type", json!("disabled")),
        (Format::Anthropic, "claude-haiku-4-5", Effort::Medium, "/thinking/budget_tokens", json!(8192)),
        (
            Format::Gemini,
            "gemini-3.8-flash",
            Effort::Minimal,
            "/generationConfig/thinkingConfig/thinkingLevel",
            json!("LOW"),
        ),
        (
            Format::Gemini,
            "gemini-2.5-flash",
            Effort::None,
            "/generationConfig/thinkingConfig/thinkingBudget",
            json!(0),
        ),
    ] {
        let prompt = Prompt {
            model: model(format, name),
            effort: Some(effort),
            temperature: Some(0.5),
            ..prompt(format)
        };
        let body = rig.accepted(&prompt).await.body;
        assert_eq!(body.pointer(field).unwrap_or(&Value::Null), &expected, "{body}");
    }
    assert_eq!(rig.fake.requests().len(), 11, "a request was refused");
}
