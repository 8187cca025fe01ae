//! A benchmark's progress, on standard error, and its figures.

use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value, json};

use crate::{listing::cell, terminal};

const FRAME: Duration = Duration::from_millis(250);

pub struct Report {
    benchmark: &'static str,
    json: bool,
    progress: ProgressBar,
    rows: Vec<Value>,
}

impl Report {
    pub fn new(benchmark: &'static str, json: bool) -> Self {
        let progress =
            ProgressBar::new_spinner().with_prefix(benchmark).with_finish(ProgressFinish::AndClear);
        progress.enable_steady_tick(FRAME);
        Self { benchmark, json, progress, rows: Vec::new() }
    }

    pub fn step(&self, doing: impl Into<String>) {
        self.show(doing.into(), "{spinner} {prefix:.bold}: {msg} {elapsed:.dim}");
    }

    /// Shows a progress bar with `total` steps, and returns it for the caller to advance.
    pub fn step_of(&self, total: u32, doing: impl Into<String>) -> ProgressBar {
        self.show(doing.into(), "{spinner} {prefix:.bold}: {msg} {bar:24} {percent}% {elapsed:.dim}");
        self.progress.set_length(total.into());
        self.progress.clone()
    }

    pub async fn wait(&self, seconds: u32, doing: impl Into<String>) {
        let bar = self.step_of(seconds, doing);
        for _ in 0..seconds {
            tokio::time::sleep(Duration::from_secs(1)).await;
            bar.inc(1);
        }
    }

    fn show(&self, doing: String, template: &str) {
        if self.progress.is_hidden() {
            eprintln!("{}: {doing}", self.benchmark);
        }
        self.progress.reset();
        self.progress.set_style(ProgressStyle::with_template(template).expect("a fixed template"));
        self.progress.set_message(doing);
    }

    /// Adds a row, which is a JSON object. Neighbouring rows with the same field names share a table.
    pub fn add(&mut self, row: Value) {
        self.rows.push(row);
    }

    pub fn print(&self) -> Result<()> {
        self.progress.finish_and_clear();
        if self.json {
            return self.rows.iter().try_for_each(|row| {
                let mut named = json!({"benchmark": self.benchmark});
                figures(row).for_each(|(name, figure)| named[name] = figure.clone());
                terminal::json(&named)
            });
        }
        for rows in self.rows.chunk_by(names_match) {
            let names = Vec::from_iter(figures(&rows[0]).map(|(name, _)| name.replace('_', " ")));
            let runs = rows.iter().map(|row| Vec::from_iter(figures(row).map(|(_, figure)| cell(figure))));
            let mut lines = Vec::from_iter([names].into_iter().chain(runs));
            // A table with more columns than rows is transposed.
            if lines[0].len() > rows.len() {
                let across = |at: usize| Vec::from_iter(lines.iter().map(|line| line[at].clone()));
                lines = Vec::from_iter((0..lines[0].len()).map(across));
            }
            terminal::line(format!("\n{}", self.benchmark.to_uppercase()))?;
            terminal::table(&lines)?;
        }
        Ok(())
    }
}

fn names_match(one: &Value, other: &Value) -> bool {
    figures(one).map(|(name, _)| name).eq(figures(other).map(|(name, _)| name))
}

fn figures(row: &Value) -> impl Iterator<Item = (&String, &Value)> {
    row.as_object().into_iter().flatten()
}
