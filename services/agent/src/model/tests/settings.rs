use clap::Args;

use super::*;

fn everywhere(base: &str, key: &str) -> ProviderSettings {
    let (base, key) = (Some(base.to_owned()), Some(key.to_owned()));
    ProviderSettings {
        openai_base_url: base.clone(),
        openai_api_key: key.clone(),
        anthropic_base_url: base.clone(),
        anthropic_api_key: key.clone(),
        gemini_base_url: base,
        gemini_api_key: key,
        model_table: None,
    }
}

fn keyless(api: Api, base: &str) -> Arc<Endpoint> {
    providers(&everywhere(base, "")).unwrap().operators(api.as_str()).unwrap()
}

#[test]
fn every_flag_reads_its_variable_and_hides_the_value() {
    let command = ProviderSettings::augment_args(clap::Command::new("test"));
    let flags = Vec::from_iter(command.get_arguments().filter(|flag| flag.get_id() != "model_table"));
    assert_eq!(flags.len(), 6);
    for flag in flags {
        assert_eq!(flag.get_env().unwrap(), flag.get_id().as_str().to_uppercase().as_str());
        assert!(flag.is_hide_env_values_set());
    }
}

#[test]
fn base_urls_mean_what_they_mean_to_each_vendor() {
    use Api::{Anthropic, Gemini, OpenAi};
    for (provider, base, expected) in [
        (OpenAi, "", "https://api.openai.com/v1/chat/completions"),
        (OpenAi, "http://h/v1", "http://h/v1/chat/completions"),
        (OpenAi, "http://h/v1/", "http://h/v1/chat/completions"),
        (OpenAi, "http://h", "http://h/chat/completions"),
        (OpenAi, "http://h/d?api-version=1", "http://h/d/chat/completions?api-version=1"),
        (Api::OpenAiResponses, "http://h/v1/", "http://h/v1/responses"),
        (Anthropic, " ", "https://api.anthropic.com/v1/messages"),
        (Anthropic, "http://h/", "http://h/v1/messages"),
        (Anthropic, "http://h/v1/", "http://h/v1/messages"),
        (Anthropic, "http://h/proxy", "http://h/proxy/v1/messages"),
        (
            Gemini,
            "",
            "https://generativelanguage.googleapis.com/v1beta/models/m:streamGenerateContent?alt=sse",
        ),
        (Gemini, "http://h/v1beta/", "http://h/v1beta/models/m:streamGenerateContent?alt=sse"),
        (Gemini, "http://h/v1", "http://h/v1/models/m:streamGenerateContent?alt=sse"),
    ] {
        assert_eq!(keyless(provider, base).url(provider, "m").as_str(), expected);
    }
}

#[test]
fn a_malformed_url_fails_start_up_and_names_its_variable() {
    for url in ["localhost:8080", "/v1", "ftp://h", "http://", "http://user:secret@h:port"] {
        let settings = ProviderSettings { anthropic_base_url: Some(url.to_owned()), ..Default::default() };
        let error = format!("{:#}", providers(&settings).err().unwrap());
        assert!(error.contains("ANTHROPIC_BASE_URL") && !error.contains("secret"), "{error}");
    }
}

#[test]
fn a_key_that_no_header_can_carry_fails_start_up_unquoted() {
    let settings =
        ProviderSettings { gemini_api_key: Some("secret\nsecret".to_owned()), ..Default::default() };
    let error = format!("{:#}", providers(&settings).err().unwrap());
    assert!(error.contains("GEMINI_API_KEY") && !error.contains("secret"), "{error}");
}

#[test]
fn the_vendors_own_service_needs_a_key_and_the_error_names_its_variable() {
    for (provider, base, variable) in [
        (Api::OpenAi, "", "OPENAI_API_KEY"),
        (Api::OpenAi, "https://api.openai.com/v1/", "OPENAI_API_KEY"),
        (Api::OpenAiResponses, "", "OPENAI_API_KEY"),
        (Api::Anthropic, "", "ANTHROPIC_API_KEY"),
        (Api::Gemini, "", "GEMINI_API_KEY"),
    ] {
        let error = keyless(provider, base).headers().unwrap_err();
        assert_eq!(verdict(&error), "permanent model_key_missing");
        assert!(error.to_string().contains(variable), "{error}");
    }
}

#[tokio::test]
async fn another_server_is_asked_without_a_key() {
    let rig = Rig::with(|settings| {
        (settings.openai_api_key, settings.anthropic_api_key, settings.gemini_api_key) = (None, None, None);
    })
    .await;
    for format in Format::ALL {
        assert_eq!(verdict(&rig.ask(&prompt(format)).await.1.unwrap_err()), "permanent model_unauthorized");
        let headers = rig.fake.requests().pop().unwrap().headers;
        assert!(
            !["authorization", "x-api-key", "x-goog-api-key"].iter().any(|name| headers.contains_key(*name))
        );
    }
}

#[tokio::test]
async fn a_newline_after_a_key_is_ignored() {
    let rig = Rig::with(|settings| settings.openai_api_key.as_mut().unwrap().push('\n')).await;
    assert_eq!(rig.ask(&prompt(Format::OpenAi)).await.0, "echo: hi");
}
