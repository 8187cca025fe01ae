//! The model table: the built-in rows, then the operator's, then a provider's own.

use std::{collections::BTreeMap, path::Path, sync::LazyLock};

use anyhow::{Context, ensure};
use everturn_contracts::{profile::Profile, provider::Provider, usage::Prices};
use regex_lite::Regex;
use wildmatch::WildMatch;

/// The rows by model name. A name may hold `*`, which stands for any text.
type Rows = BTreeMap<String, Profile>;

/// Each layer is ordered from its most general row to its most particular.
pub(super) struct Table {
    layers: Vec<Vec<(WildMatch, Profile)>>,
}

impl Table {
    pub fn load(overrides: Option<&Path>) -> anyhow::Result<Self> {
        let mut layers = vec![layer(parse(include_str!("models.toml"))?)];
        if let Some(path) = overrides.filter(|path| !path.as_os_str().is_empty()) {
            let read = || parse(&everturn_sdk::text::decode(&std::fs::read(path)?, "")?);
            layers.push(layer(
                read()
                    .with_context(|| format!("EVERTURN_MODEL_TABLE, {}, cannot be used", path.display()))?,
            ));
        }
        Ok(Self { layers })
    }

    pub fn profile(&self, model: &str, declared: Option<&Provider>) -> Profile {
        let own = declared.map(|declared| {
            let priced = |prices: &Prices| Profile { prices: Some(prices.clone()), ..Profile::default() };
            let prices = declared.prices.iter().map(|(name, prices)| (name.clone(), priced(prices)));
            [layer(declared.models.clone()), layer(prices.collect())]
        });
        let (usual, mut profile) = (usual_name(model), Profile::default());
        for (depth, rows) in self.layers.iter().chain(own.iter().flatten()).enumerate() {
            for (_, row) in rows.iter().filter(|(name, _)| name.matches(model) || name.matches(&usual)) {
                profile.overlay(row);
            }
            // A router such as OpenRouter, whose names hold the maker's, chooses the maker's format itself.
            if depth == 0 && model.contains('/') {
                profile.api = None;
            }
        }
        profile
    }
}

fn parse(text: &str) -> anyhow::Result<Rows> {
    let mut unknown = Vec::new();
    let rows: Rows = serde_ignored::deserialize(toml::Deserializer::parse(text)?, |field| {
        unknown.push(field.to_string())
    })?;
    ensure!(
        unknown.is_empty(),
        "{} is not a field of a row: either it is misspelt, or the name of its row holds a dot and needs quotes",
        unknown.join(", ")
    );
    rows.iter().try_for_each(|(name, row)| row.check(name))?;
    Ok(rows)
}

fn layer(rows: Rows) -> Vec<(WildMatch, Profile)> {
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|(name, _)| (!name.contains('*'), name.replace('*', "").len()));
    rows.into_iter().map(|(name, row)| (WildMatch::new(&name), row)).collect()
}

/// Returns the maker's own name for a model, without what clouds, routers and snapshots add to it.
fn usual_name(model: &str) -> String {
    static ADDED: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r"^(.*/)?(([a-z-]+\.)?(anthropic|openai)\.)?|([-@]20\d\d-?\d\d-?\d\d)?(-v\d+:\d+|-v1)?$")
            .ok()
    });
    let model = model.to_ascii_lowercase();
    let name = ADDED.as_ref().map_or(model.as_str().into(), |added| added.replace_all(&model, ""));
    if name.starts_with("claude") { name.replace('.', "-") } else { name.into_owned() }
}

#[cfg(test)]
mod tests {
    use everturn_contracts::{model::Api, profile::Feature};
    use serde_json::json;

    use super::*;

    fn built_in(model: &str) -> Profile {
        Table::load(None).unwrap().profile(model, None)
    }

    fn overridden(file: &[u8]) -> anyhow::Result<Table> {
        let path = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&path, file).unwrap();
        Table::load(Some(path.path()))
    }

    #[test]
    fn a_model_is_known_under_the_names_that_clouds_and_routers_give_it() {
        let haiku = built_in("claude-haiku-4-5");
        assert_eq!((haiku.context_window, haiku.prices.as_ref().unwrap().output), (Some(200_000), 5.0));
        for name in [
            "claude-haiku-4-5-20251001",
            "us.anthropic.claude-haiku-4-5-20251001-v1:0",
            "claude-haiku-4-5@20251001",
            "anthropic/claude-haiku-4.5",
        ] {
            assert_eq!(built_in(name), haiku, "{name}");
        }
        assert_eq!(built_in("gpt-5.4-mini-2026-03-17"), built_in("gpt-5.4-mini"));
        assert_eq!(
            (built_in("gpt-6-luna").api, built_in("openai/gpt-6-luna").api),
            (Some(Api::OpenAiResponses), None)
        );
    }

    #[test]
    fn a_newer_model_of_a_family_has_the_familys_rules_and_no_price() {
        let next = built_in("claude-sonnet-7");
        assert!(next.refuses(Feature::StaleThinking) && next.prices.is_none(), "{next:?}");
        assert_eq!(built_in("qwen3-8b"), Profile::default());
    }

    #[test]
    fn the_operators_rows_override_the_built_in_ones_and_a_providers_own_override_those() {
        let table =
            overridden(b"\xef\xbb\xbf[\"claude-*\"]\r\ncontext_window = 5000\r\nmax_images = 3\r\n").unwrap();
        let declared = json!({"api": "anthropic", "base_url": "", "models": {"*": {"max_images": 1}},
            "prices": {"claude-haiku-4-5": {"input": 7, "output": 8}}});
        let profile = table.profile("claude-haiku-4-5", Some(&serde_json::from_value(declared).unwrap()));
        assert_eq!(
            (profile.context_window, profile.max_output_tokens, profile.max_images),
            (Some(5000), Some(64_000), Some(1))
        );
        assert_eq!(profile.prices.unwrap().input, 7.0);
    }

    #[test]
    fn a_mistake_in_the_operators_table_is_named() {
        for (file, cause) in [
            ("[m]\ncontext_windw = 1", "m.context_windw"),
            ("[gpt-5.6]\ncontext_window = 1", "needs quotes"),
            ("[m]\nrefuses = ['heat']", "heat"),
            ("[m]\nprices = { input = -1, output = 1 }", "m.prices"),
        ] {
            let error = format!("{:#}", overridden(file.as_bytes()).err().unwrap());
            assert!(error.contains(cause) && error.contains("EVERTURN_MODEL_TABLE"), "{error}");
        }
    }
}
