//! The files that people share, and those that the app uploads.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{BOT_TOKEN, FakeSlack, methods::Done};

#[derive(Clone)]
pub enum Download {
    Content(Vec<u8>),
    Redirect(String),
    Missing,
}

#[derive(Default)]
pub(super) struct Files {
    pub origin: String,
    /// What each URL answers.
    urls: HashMap<String, Download>,
    /// The files' objects, by id.
    objects: HashMap<String, Value>,
    /// The uploads that have not been completed, by id.
    uploads: HashMap<String, Upload>,
    ids: usize,
}

struct Upload {
    name: String,
    length: usize,
    content: Option<Vec<u8>>,
}

impl FakeSlack {
    /// Stores a file, and returns the object by which a message refers to it.
    pub fn upload(&self, name: &str, media_type: &str, bytes: impl Into<Vec<u8>>) -> Value {
        let files = &mut self.workspace.state.lock().files;
        let id = files.next_id();
        files.store(id, name, media_type, bytes.into())
    }

    /// Moves a file to another URL, to which its own then redirects.
    pub fn redirect(&self, file: &Value, to: &str) {
        let urls = &mut self.workspace.state.lock().files.urls;
        let from = file["url_private_download"].as_str().expect("a file has a URL").to_owned();
        let content = urls.insert(from, Download::Redirect(to.to_owned())).expect("the file exists");
        urls.entry(to.to_owned()).or_insert(content);
    }

    /// Answers a download with no network.
    pub fn download(&self, token: &str, url: &str) -> Download {
        self.workspace.state.lock().files.download(token, url)
    }

    /// Takes the bytes of an upload with no network, and returns whether they were expected.
    pub fn receive_upload(&self, id: &str, content: &[u8]) -> bool {
        self.workspace.state.lock().files.receive(id, content)
    }

    /// Returns the name and the content of each file that the bot has shared.
    pub fn shared_files(&self) -> Vec<(String, Vec<u8>)> {
        let read = |file: &Value| match self.download(BOT_TOKEN, file["url_private_download"].as_str()?) {
            Download::Content(content) => Some((file["name"].as_str()?.to_owned(), content)),
            _ => None,
        };
        self.posts()
            .iter()
            .filter_map(|post| post.extra["files"].as_array())
            .flatten()
            .filter_map(read)
            .collect()
    }
}

impl Files {
    pub fn download(&self, token: &str, url: &str) -> Download {
        if token != BOT_TOKEN {
            return Download::Redirect("/?redir=%2Ffiles".to_owned());
        }
        self.urls.get(url).cloned().unwrap_or(Download::Missing)
    }

    pub fn info(&self, id: &str) -> Done {
        Ok(json!({"file": self.objects.get(id).ok_or("file_not_found")?}))
    }

    pub fn begin_upload(&mut self, name: String, length: &str) -> Done {
        let length = length.parse().ok().filter(|length| *length > 0).ok_or("invalid_arguments")?;
        let id = self.next_id();
        self.uploads.insert(id.clone(), Upload { name, length, content: None });
        Ok(json!({"file_id": id, "upload_url": format!("{}/upload/{id}", self.origin)}))
    }

    pub fn receive(&mut self, id: &str, content: &[u8]) -> bool {
        let upload = self.uploads.get_mut(id).filter(|upload| upload.length == content.len());
        upload.map(|upload| upload.content = Some(content.to_vec())).is_some()
    }

    /// Returns the objects of these uploads. Each can be completed only once.
    pub fn complete_upload(&mut self, files: &Value) -> Result<Vec<Value>, &'static str> {
        let complete = |file: &Value| {
            let id = file["id"].as_str()?;
            let Upload { name, content, .. } = self.uploads.remove(id)?;
            Some(self.store(id.to_owned(), &name, "application/octet-stream", content?))
        };
        files
            .as_array()
            .ok_or("invalid_arguments")?
            .iter()
            .map(complete)
            .collect::<Option<_>>()
            .ok_or("file_not_found")
    }

    fn next_id(&mut self) -> String {
        self.ids += 1;
        format!("F{}", self.ids)
    }

    fn store(&mut self, id: String, name: &str, media_type: &str, content: Vec<u8>) -> Value {
        let url = format!("{}/files/{id}", self.origin);
        let object = json!({"id": id, "name": name, "mimetype": media_type, "size": content.len(), "url_private_download": url});
        self.urls.insert(url, Download::Content(content));
        self.objects.insert(id, object.clone());
        object
    }
}
