use super::*;

fn pairs(messages: &[(String, String)]) -> Vec<(&str, &str)> {
    messages.iter().map(|(role, text)| (role.as_str(), text.as_str())).collect()
}

#[tokio::test]
async fn the_whole_prompt_reaches_the_provider_in_one_request() {
    for (format, temperature, limit) in [
        (Format::OpenAi, "/temperature", "/max_tokens"),
        (Format::Responses, "/temperature", "/max_output_tokens"),
        (Format::Anthropic, "/temperature", "/max_tokens"),
        (Format::Gemini, "/generationConfig/temperature", "/generationConfig/maxOutputTokens"),
    ] {
        let rig = Rig::start().await;
        let prompt = Prompt {
            instructions: Some("Be brief.".to_owned()),
            messages: vec![user("a"), assistant("b"), user("c"), user("d")],
            temperature: Some(0.5),
            max_output_tokens: Some(77),
            ..prompt(format)
        };
        assert_eq!(rig.ask(&prompt).await.0, "echo: d");

        let [request] = &rig.fake.requests()[..] else { panic!("not one request") };
        assert_eq!((request.format, request.system.as_deref()), (format, Some("Be brief.")));
        assert_eq!(
            pairs(&request.messages),
            [("user", "a"), ("assistant", "b"), ("user", "c"), ("user", "d")]
        );
        assert_eq!(request.body.pointer(temperature).unwrap(), 0.5);
        assert_eq!(request.body.pointer(limit).unwrap(), 77);
    }
}

#[tokio::test]
async fn a_models_name_is_passed_through_untouched() {
    let rig = Rig::start().await;
    for format in Format::ALL {
        for name in ["org/model:8b", "groq::llama", "qwen-max", "o3-high", "gpt-5-mini", "../a?b#c%2F \\日"]
        {
            let (text, _) = rig.ask(&Prompt { model: model(format, name), ..prompt(format) }).await;
            let request = rig.fake.requests().pop().unwrap();
            assert_eq!((text.as_str(), request.format, request.model.as_str()), ("echo: hi", format, name));
            let body = request.body.to_string();
            assert!(!body.contains("effort") && !body.contains("thinking"), "{body}");
        }
    }
}

#[tokio::test]
async fn openais_reasoning_models_get_their_limit_under_its_newer_name() {
    let rig = Rig::start().await;
    let model = model(Format::OpenAi, "gpt-5-mini");
    rig.ask(&Prompt { model, max_output_tokens: Some(9), ..prompt(Format::OpenAi) }).await.1.unwrap();
    assert_eq!(rig.fake.requests()[0].body["max_completion_tokens"], 9);
}

#[tokio::test]
async fn anthropics_smallest_model_accepts_the_default_limit() {
    let rig = Rig::start().await;
    let model = model(Format::Anthropic, "claude-3-haiku-20240307");
    assert_eq!(rig.ask(&Prompt { model, ..prompt(Format::Anthropic) }).await.0, "echo: hi");
}

#[tokio::test]
async fn blank_text_is_never_sent() {
    let rig = Rig::start().await;
    for format in Format::ALL {
        let messages = vec![user(" "), assistant("\n"), user("hi")];
        rig.ask(&Prompt { instructions: Some(String::new()), messages, ..prompt(format) }).await.1.unwrap();
        let request = rig.fake.requests().pop().unwrap();
        assert_eq!(request.system, None);
        assert_eq!(pairs(&request.messages), [("user", "(empty message)"), ("user", "hi")]);
    }
}

#[tokio::test]
async fn connections_are_reused_even_when_the_bodys_end_trails_the_reply() {
    for format in Format::ALL {
        let rig = Rig::start().await;
        for _ in 0..20 {
            let gate = Gate::new();
            rig.play(format, Reply::stream().delta("a").trail_until(&gate).finish()).await.1.unwrap();
            gate.open();
        }
        // A call may start while the last one's connection is still on its way back to the pool.
        assert!(rig.fake.connections() <= 10, "{format:?} opened {}", rig.fake.connections());
    }
}

#[tokio::test]
async fn dropping_a_call_closes_its_connection() {
    for format in Format::ALL {
        for reply in [Reply::silence(), Reply::stream().delta("a").hang()] {
            let rig = Rig::start().await;
            tokio::select! {
                ended = rig.play(format, reply) => panic!("the call ended: {ended:?}"),
                () = rig.fake.wait_for_requests(1) => {}
            }
            rig.fake.wait_for_disconnects(1).await;
        }
    }
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let (rig, elsewhere) = (Rig::start().await, FakeModel::start().await);
    for format in Format::ALL {
        let error = rig.fail(format, Reply::status(307).header("location", elsewhere.url())).await;
        assert_eq!(verdict(&error), "permanent model_rejected");
        assert!(error.to_string().contains("_BASE_URL"), "{error}");
    }
    assert_eq!(elsewhere.connections(), 0);
}

#[tokio::test]
async fn a_call_is_demanded_of_every_model_that_can_be_forced() {
    let rig = Rig::start().await;
    let demanding = |format| Prompt { must_call: true, ..with_tools(format) };
    for (format, pointer, demand) in [
        (Format::OpenAi, "/tool_choice", "required"),
        (Format::Responses, "/tool_choice", "required"),
        (Format::Anthropic, "/tool_choice/type", "any"),
        (Format::Gemini, "/toolConfig/functionCallingConfig/mode", "ANY"),
    ] {
        assert_eq!(rig.accepted(&demanding(format)).await.body.pointer(pointer).unwrap(), demand);
        assert_eq!(rig.accepted(&with_tools(format)).await.body.pointer(pointer), None);
    }
    let thinking = Prompt { thinking_tokens: Some(2000), ..demanding(Format::Anthropic) };
    assert_eq!(rig.accepted(&thinking).await.body.get("tool_choice"), None);
}
