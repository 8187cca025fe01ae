//! Writes a run's results as JUnit XML, which CI services show as tests.

use serde_json::Value;

use super::report::{failures, label};
use crate::listing::{cell, items};

/// Makes a text safe in an attribute or an element. XML cannot hold most control characters, even escaped.
fn escape(text: &str) -> String {
    let escaped = |c: char| match c {
        '&' | '<' | '>' | '"' | '\n' | '\t' => format!("&#{};", u32::from(c)),
        '\0'..='\u{1f}' | '\u{fffe}' | '\u{ffff}' => char::REPLACEMENT_CHARACTER.to_string(),
        _ => c.to_string(),
    };
    text.chars().map(escaped).collect()
}

pub(super) fn document(run: &Value, results: &[Value]) -> String {
    let suite = escape(&format!("{}.{}", cell(&run["agent"]), cell(&run["dataset"])));
    let case = |result: &Value| {
        let trials = || items(&result["trials"]);
        let seconds = trials().filter_map(|trial| trial["milliseconds"].as_f64()).sum::<f64>() / 1000.0;
        let body = match trials().find(|trial| trial["outcome"] == "failed") {
            Some(failed) => {
                let reply = escape(failed["report"]["text"].as_str().unwrap_or_default());
                format!(r#"<failure message="{}">{reply}</failure>"#, escape(&failures(result).join("; ")))
            }
            None if trials().all(|trial| trial["outcome"] == "skipped") => "<skipped/>".to_owned(),
            None => String::new(),
        };
        let name = escape(&format!("{}: {}", cell(&result["id"]), label(&result["case"])));
        format!("  <testcase classname=\"{suite}\" name=\"{name}\" time=\"{seconds:.3}\">{body}</testcase>\n")
    };
    let mut cases = Vec::from_iter(results.iter().map(case));
    // A run that stopped early must not look like one that passed.
    let has_stopped = run["status"] != "completed";
    if has_stopped {
        let error = format!(r#"<error message="the run ended as {}"/>"#, cell(&run["status"]));
        cases.push(format!("  <testcase classname=\"{suite}\" name=\"the whole run\">{error}</testcase>\n"));
    }
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuite name=\"{suite}\" tests=\"{}\" failures=\"{}\" errors=\"{}\">\n{}</testsuite>\n",
        cases.len(),
        run["candidate"]["failed_cases"],
        u8::from(has_stopped),
        cases.concat()
    )
}
