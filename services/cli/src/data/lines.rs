//! An exported stream: one JSON object a line, each an event or a blob.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read, Seek},
};

use anyhow::{Context, Result, ensure};
use everturn_base::{Author, Blob, Hop, Payload, Timestamp, TraceContext};
use everturn_contracts::limits;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EventLine {
    pub project: String,
    pub stream: String,
    pub offset: u64,
    pub time: Timestamp,
    pub r#type: String,
    pub payload: Payload,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<String>,
    pub author: Author,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub chain: Vec<Hop>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<TraceContext>,
}

/// A line that holds a blob. It comes before the first event that refers to the blob.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BlobLine {
    pub blob: Blob,
    pub base64: String,
}

pub enum Line {
    Event(Box<EventLine>),
    Blob(BlobLine),
}

/// The lines that are not blank, from the file's start, each with its number.
pub struct Lines<'a> {
    input: BufReader<&'a File>,
    pub number: u64,
}

impl<'a> Lines<'a> {
    pub fn of(mut file: &'a File) -> Result<Self> {
        file.rewind().context("it is read twice, so it must be a file and not a pipe")?;
        Ok(Self { input: BufReader::new(file), number: 0 })
    }

    pub fn next(&mut self) -> Result<Option<Line>> {
        #[derive(Deserialize)]
        struct Kind {
            blob: Option<serde::de::IgnoredAny>,
        }
        loop {
            let (mut text, most) = (String::new(), limits::IMPORT_LINE_BYTES);
            self.number += 1;
            if (&mut self.input).take(most as u64 + 1).read_line(&mut text)? == 0 {
                return Ok(None);
            }
            ensure!(text.len() <= most, "it is longer than {most} bytes");
            let text = text.trim_start_matches('\u{feff}').trim();
            if !text.is_empty() {
                return Ok(Some(match parse::<Kind>(text)?.blob {
                    Some(_) => Line::Blob(parse(text)?),
                    None => Line::Event(parse(text)?),
                }));
            }
        }
    }
}

/// Parses one line. The parser's errors would always say "line 1", which would mislead, so that is removed.
fn parse<T: serde::de::DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text)
        .map_err(|error| anyhow::anyhow!(error.to_string().replace(" at line 1 ", " at ")))
}
