//! `everturn files`

use std::{
    fs,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use everturn_workspace_contract::workspace::FilePath;
use reqwest::Method;
use serde_json::{Map, Value, json};

use crate::{
    client::{Client, Connection, encode, segment},
    listing::{self, Column, cell},
    terminal,
};

#[derive(clap::Args)]
pub struct Files {
    #[command(subcommand)]
    action: Action,
    /// The conversation whose files are meant
    #[arg(long, global = true)]
    conversation: Option<String>,
    /// That conversation's channel, such as slack
    #[arg(long, global = true)]
    channel: Option<String>,
    /// The shared folder whose files are meant
    #[arg(long, global = true)]
    folder: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List a directory, or the top
    List {
        directory: Option<String>,
        /// List the files at every depth
        #[arg(long, short)]
        recursive: bool,
    },
    /// Print a file
    Get { path: String },
    /// Store a local file, all that is in a local directory, or standard input
    Put {
        /// Where it goes; `.` is the top
        path: String,
        /// The local file or directory [default: standard input]
        from: Option<PathBuf>,
    },
    /// Delete a file, or a directory with all that is in it
    Delete { path: String },
    /// List the shared folders
    Folders,
    /// Show how much of --folder can be searched, and which of its files cannot be read
    Index,
    /// List a conversation's mounts
    Mounts,
    /// Mount --folder in --conversation
    Mount {
        path: String,
        /// [default: as it is, or read_only]
        #[arg(long, value_parser = ["read_only", "read_write", "copy_on_write"])]
        mode: Option<String>,
    },
    /// Unmount a folder; the changes under a copy-on-write mount are lost
    Unmount { path: String },
}

const FILES: [Column; 3] =
    [("KIND", |it| cell(&it["kind"])), ("BYTES", |it| cell(&it["bytes"])), ("PATH", |it| cell(&it["path"]))];

const FOLDERS: [Column; 4] = [
    ("NAME", |it| cell(&it["name"])),
    ("FILES", |it| cell(&it["files"])),
    ("BYTES", |it| cell(&it["bytes"])),
    ("VERSION", |it| cell(&it["version"])),
];

impl Files {
    pub async fn run(self, json: bool) -> Result<()> {
        let client = self.connection.client()?;
        match &self.action {
            Action::List { directory, recursive } => {
                let directory = encode(directory.as_deref().unwrap_or_default());
                let route = format!("{}&directory={directory}&recursive={recursive}", self.route("files")?);
                listing::print(&client, &route, usize::MAX, FILES, json).await
            }
            Action::Get { path } => {
                let answer = client.send(client.request(Method::GET, &self.file(path)?)).await?;
                terminal::write_bytes(&answer.bytes().await?)
            }
            Action::Put { path, from: Some(from) } => self.put_local(&client, path, from, json).await,
            Action::Put { path, from: None } => {
                let mut bytes = Vec::new();
                std::io::stdin().read_to_end(&mut bytes)?;
                ensure!(
                    !bytes.is_empty() || !Path::new(path).exists(),
                    "standard input is empty; to store the local {path}, name it after its place, as in `put . {path}`"
                );
                self.put(&client, path, bytes, json).await
            }
            Action::Delete { path } => {
                listing::confirm(&client, client.request(Method::DELETE, &self.file(path)?), "deleted", json)
                    .await
            }
            Action::Folders => listing::print(&client, "folders", usize::MAX, FOLDERS, json).await,
            Action::Index => {
                let folder = segment(self.folder.as_ref().context("give --folder")?)?;
                print_index(
                    &client.json(client.request(Method::GET, &format!("folders/{folder}/index"))).await?,
                    json,
                )
            }
            Action::Mounts => print_mounts(
                client.json(client.request(Method::GET, &self.in_conversation("mounts")?)).await?,
                json,
            ),
            Action::Mount { path, mode } => {
                self.patch_mounts(&client, json!({path: {"folder": self.folder, "mode": mode}}), json).await
            }
            Action::Unmount { path } => self.patch_mounts(&client, json!({path: null}), json).await,
        }
    }

    /// Returns the API path for the chosen conversation or folder. It ends in a query, to which more can be added.
    fn route(&self, rest: &str) -> Result<String> {
        match (&self.conversation, &self.folder) {
            (Some(_), None) => self.in_conversation(rest),
            (None, Some(folder)) => Ok(format!("folders/{}/{rest}?", segment(folder)?)),
            _ => bail!("give either --conversation or --folder"),
        }
    }

    fn in_conversation(&self, rest: &str) -> Result<String> {
        let id = segment(self.conversation.as_ref().context("give --conversation")?)?;
        let channel = self.channel.as_ref().map(|channel| format!("channel={}", encode(channel)));
        Ok(format!("conversations/{id}/{rest}?{}", channel.unwrap_or_default()))
    }

    fn file(&self, path: &str) -> Result<String> {
        self.route(&format!("files/{}", encode(FilePath::parse(path)?.as_str())))
    }

    async fn put(&self, client: &Client, path: &str, bytes: Vec<u8>, json: bool) -> Result<()> {
        let request = client.request(Method::PUT, &self.file(path)?).body(bytes);
        let stored =
            listing::confirm(client, request, &format!("stored {}", terminal::one_line(path)), json).await;
        stored.with_context(|| format!("{path} was not stored"))
    }

    async fn put_local(&self, client: &Client, path: &str, from: &Path, json: bool) -> Result<()> {
        let (mut files, mut unvisited) = (Vec::new(), vec![(path.to_owned(), from.to_owned())]);
        while let Some((path, local)) = unvisited.pop() {
            if !local.is_dir() {
                files.push((
                    FilePath::parse(&path).with_context(|| format!("cannot store {}", local.display()))?,
                    local,
                ));
                continue;
            }
            for entry in fs::read_dir(&local).with_context(|| format!("cannot read {}", local.display()))? {
                let (entry, name) = entry.map(|entry| (entry.file_type(), entry.file_name()))?;
                let inner = local.join(&name);
                // A link could lead to anything on this machine.
                ensure!(
                    entry.is_ok_and(|kind| kind.is_dir() || kind.is_file()),
                    "{} is not a file or a directory",
                    inner.display()
                );
                let name =
                    name.to_str().with_context(|| format!("the name of {} is not UTF-8", inner.display()))?;
                unvisited.push((format!("{path}/{name}"), inner));
            }
        }
        files.sort();
        for (path, local) in files {
            let bytes = fs::read(&local).with_context(|| format!("cannot read {}", local.display()))?;
            self.put(client, path.as_str(), bytes, json).await?;
        }
        Ok(())
    }

    async fn patch_mounts(&self, client: &Client, patch: Value, json: bool) -> Result<()> {
        print_mounts(
            client.json(client.request(Method::PATCH, &self.in_conversation("mounts")?).json(&patch)).await?,
            json,
        )
    }
}

fn print_index(index: &Value, json: bool) -> Result<()> {
    if json {
        return terminal::json(index);
    }
    let [files, passages, unreadable] = ["files", "passages", "unreadable_files"].map(|it| cell(&index[it]));
    terminal::line(format!(
        "Files: {files} can be searched, and {unreadable} cannot be read. Passages: {passages}."
    ))?;
    if index["current"] == false {
        terminal::line("The latest changes are still being indexed.")?;
    }
    let mut rows = vec![["UNREADABLE", "REASON"].map(str::to_owned)];
    rows.extend(
        listing::items(&index["unreadable"]).map(|file| [cell(&file["path"]), cell(&file["reason"])]),
    );
    if rows.len() > 1 { terminal::table(&rows) } else { Ok(()) }
}

fn print_mounts(table: Map<String, Value>, json: bool) -> Result<()> {
    if json {
        return terminal::json(&table);
    }
    let mut rows = vec![["PATH", "FOLDER", "MODE", "CHANGES"].map(str::to_owned)];
    for (path, mount) in &table {
        rows.push([
            terminal::one_line(path),
            cell(&mount["folder"]),
            cell(&mount["mode"]),
            cell(&mount["changes"]),
        ]);
    }
    terminal::table(&rows)
}
