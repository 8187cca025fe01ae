//! Prints a run's results for a person.

use anyhow::Result;
use serde_json::Value;

use crate::{
    listing::{cell, items},
    terminal,
};

const LABEL_CHARS: usize = 48;
/// A run with more cases than this lists only those that failed.
const LISTED_CASES: usize = 50;

/// Returns a case's name, or else the beginning of its input.
pub(super) fn label(case: &Value) -> String {
    let text = cell(case.get("name").unwrap_or(&case["input"]));
    match text.char_indices().nth(LABEL_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

/// Returns why a case failed, with one line for each check of its first trial that failed.
pub(super) fn failures(result: &Value) -> Vec<String> {
    let Some(trial) = items(&result["trials"]).find(|trial| trial["outcome"] == "failed") else {
        return Vec::new();
    };
    let line = |check: &Value| {
        let judged = if check["model_judged"] == true { " (model-judged)" } else { "" };
        format!("{}{judged}: {}", cell(&check["name"]), cell(&check["detail"]))
    };
    items(&trial["report"]["checks"]).filter(|check| check["passed"] == false).map(line).collect()
}

fn passes(trials: &Value) -> String {
    let count = |outcome: &str| items(trials).filter(|trial| trial["outcome"] == outcome).count();
    match (count("passed"), count("failed")) {
        (0, 0) => "-".to_owned(),
        (1, 0) => "pass".to_owned(),
        (0, 1) => "FAIL".to_owned(),
        (passed, 0) => format!("pass {passed}/{passed}"),
        (passed, failed) => format!("FAIL {passed}/{}", passed + failed),
    }
}

fn summary(name: &str, of: &Value) -> Vec<String> {
    let percent = |share: &Value| {
        share.as_f64().map_or_else(|| "-".to_owned(), |share| format!("{:.0}%", 100.0 * share))
    };
    let (usage, interval) = (&of["usage"], &of["pass_rate_interval"]);
    let tokens: u64 = ["input_tokens", "output_tokens"].iter().filter_map(|kind| usage[kind].as_u64()).sum();
    vec![
        name.to_owned(),
        cell(&of["revision"]),
        percent(&of["pass_rate"]),
        format!("{} to {}", percent(&interval[0]), percent(&interval[1])),
        cell(&of["divergences"]),
        tokens.to_string(),
        usage["cost_usd"].as_f64().map_or_else(|| "-".to_owned(), |cost| format!("${cost:.4}")),
        cell(&of["p50_ms"]),
        cell(&of["p95_ms"]),
    ]
}

pub(super) fn print(run: &Value, results: &[Value]) -> Result<()> {
    let mut rows = vec![["CASE", "INPUT", "RESULT", "BASELINE", "DIVERGENCES"].map(str::to_owned).to_vec()];
    for result in results.iter().filter(|result| results.len() <= LISTED_CASES || result["passed"] == false) {
        let divergences: u64 =
            items(&result["trials"]).filter_map(|trial| trial["divergences"].as_u64()).sum();
        let [tried, before] = ["trials", "baseline_trials"].map(|trials| passes(&result[trials]));
        rows.push(vec![cell(&result["id"]), label(&result["case"]), tried, before, divergences.to_string()]);
    }
    if rows.len() > 1 {
        terminal::table(&rows)?;
        terminal::line("")?;
    }
    for result in results.iter().filter(|result| result["passed"] == false) {
        terminal::line(format!(
            "Case {} failed:\n  {}\n",
            cell(&result["id"]),
            failures(result).join("\n  ")
        ))?;
    }
    let headings =
        ["", "REVISION", "PASS RATE", "95% INTERVAL", "DIVERGENCES", "TOKENS", "COST", "P50 MS", "P95 MS"];
    let sides = [("tried", "candidate"), ("in force", "baseline")]
        .into_iter()
        .filter_map(|(name, side)| Some(summary(name, run.get(side)?)));
    terminal::table(&Vec::from_iter([headings.map(str::to_owned).to_vec()].into_iter().chain(sides)))
}
