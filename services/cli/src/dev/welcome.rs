//! What `dev` prints once it is ready. Each command runs as pasted, in any folder.

use std::{env, path::Path};

use anyhow::Result;
use everturn_contracts::model::ModelName;
use reqwest::Url;
use serde_json::json;

use super::Folder;
use crate::terminal;

pub struct Welcome<'a> {
    pub url: &'a Url,
    /// A link that opens the console and signs in.
    pub console: Url,
    pub folder: &'a Folder,
    pub is_default_folder: bool,
    pub model: ModelName,
}

impl Welcome<'_> {
    pub fn print(&self, json: bool) -> Result<()> {
        let (url, model, data) =
            (self.url.as_str().trim_end_matches('/'), &self.model, self.folder.path.display());
        let console = self.console.as_str();
        if json {
            return terminal::json(
                &json!({"url": url, "console": console, "model": model, "data_dir": data.to_string()}),
            );
        }
        let (everturn, token) = (own_name()?, quote(&self.folder.token_path())?);
        let folder = if self.is_default_folder {
            String::new()
        } else {
            format!(" --data-dir {}", quote(&self.folder.path)?)
        };
        let address = url.trim_start_matches("http://");
        let listen = if address == everturn_gateway::DEFAULT_LISTEN {
            String::new()
        } else {
            format!(" --listen {}", shlex::try_quote(address)?)
        };
        let dev = format!("{everturn} dev{folder}{listen}");
        let [openai, anthropic, gemini] = everturn_agent::model::EXAMPLES;
        terminal::line(format!(
            r#"Everturn is ready at {url}, with the model {model}. Its data is in {data}.

Open the console: {console}

Or talk to it from another terminal:
  {everturn} chat{folder} "Hello"

Or over HTTP:
  curl '{url}/v1/projects/default/conversations/hello/messages?wait=true' -H "Authorization: Bearer $(cat {token})" -d '{{"text": "Hello"}}'

To choose a real model, stop this with Ctrl-C and start it again. With OPENAI_API_KEY, ANTHROPIC_API_KEY or GEMINI_API_KEY exported:
  EVERTURN_MODEL={openai} {dev}
  EVERTURN_MODEL={anthropic} {dev}
  EVERTURN_MODEL={gemini} {dev}
With a local server such as llama.cpp:
  EVERTURN_MODEL=openai/local OPENAI_BASE_URL=http://127.0.0.1:8080/v1 {dev}"#
        ))
    }
}

/// Returns `everturn` if a shell would find this very program by that name, and otherwise the program's path.
fn own_name() -> Result<String> {
    let program = env::current_exe()?.canonicalize()?;
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).find_map(|folder| folder.join("everturn").canonicalize().ok());
    if found.as_ref() == Some(&program) { Ok("everturn".to_owned()) } else { quote(&program) }
}

fn quote(path: &Path) -> Result<String> {
    Ok(shlex::try_quote(&path.to_string_lossy())?.into_owned())
}
