//! The settings that particular Claude models refuse.

use serde_json::Value;

use super::{Verdict, require};
use crate::model::{
    models::{Claude, max_output_tokens},
    request::string,
};

pub(super) fn check(model: &str, body: &Value) -> Verdict {
    let asked = body["max_tokens"].as_u64().unwrap_or(0);
    let limit = max_output_tokens(model).unwrap_or(u64::MAX);
    require(
        asked <= limit,
        &format!(
            "max_tokens: {asked} > {limit}, which is the maximum allowed number of output tokens for {model}"
        ),
    )?;
    let claude = Claude(model);
    check_thinking(claude, string(&body["thinking"]["type"]))?;
    check_effort(claude, &body["output_config"]["effort"])?;
    check_sampling(claude, body)?;
    let is_forced = matches!(string(&body["tool_choice"]["type"]), "any" | "tool");
    require(
        !(is_forced && claude.refuses_forced_calls()),
        r#"tool_choice: type "tool" and "any" are not supported for this model."#,
    )?;
    require(
        !(is_forced && body["thinking"]["type"] == "enabled"),
        "Thinking may not be enabled when tool_choice forces tool use.",
    )
}

fn check_thinking(claude: Claude<'_>, kind: &str) -> Verdict {
    let is_refused = match kind {
        "enabled" => claude.is_adaptive_only(),
        "disabled" => claude.refuses_disabled_thinking(),
        _ => false,
    };
    require(
        !is_refused,
        &format!(
            r#""thinking.type.{kind}" is not supported for this model. Use "thinking.type.adaptive" and "output_config.effort" to control thinking behavior."#
        ),
    )?;
    require(
        !(kind == "adaptive" && claude.refuses_adaptive_thinking()),
        "adaptive thinking is not supported on this model",
    )
}

fn check_effort(claude: Claude<'_>, effort: &Value) -> Verdict {
    let Some(effort) = effort.as_str() else { return Ok(()) };
    require(
        ["low", "medium", "high", "xhigh", "max"].contains(&effort),
        "output_config.effort: Input should be 'low', 'medium', 'high', 'xhigh' or 'max'",
    )?;
    let Some(levels) = claude.efforts() else { return Ok(()) };
    require(!levels.is_empty(), "This model does not support the effort parameter.")?;
    require(
        levels.contains(&effort),
        &format!(
            "This model does not support effort level '{effort}'. Supported levels: {}.",
            levels.join(", ")
        ),
    )
}

fn check_sampling(claude: Claude<'_>, body: &Value) -> Verdict {
    for setting in ["temperature", "top_p", "top_k"] {
        require(
            body[setting].is_null() || !claude.is_adaptive_only(),
            &format!("`{setting}` is deprecated for this model."),
        )?;
    }
    require(
        body["temperature"].is_null() || body["top_p"].is_null() || !claude.refuses_temperature_with_top_p(),
        "`temperature` and `top_p` cannot both be specified for this model. Please use only one.",
    )?;
    if !matches!(string(&body["thinking"]["type"]), "enabled" | "adaptive") {
        return Ok(());
    }
    require(
        body["temperature"].as_f64().is_none_or(|temperature| temperature == 1.0),
        "`temperature` may only be set to 1 when thinking is enabled.",
    )?;
    require(
        body["top_p"].as_f64().is_none_or(|top_p| top_p >= 0.95),
        "`top_p` must be greater than or equal to 0.95 or unset when thinking is enabled.",
    )
}
