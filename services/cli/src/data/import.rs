//! `everturn stream import`

use std::{fs::File, path::PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use everturn_base::Host;
use everturn_contracts::{
    DEFAULT,
    project::{self, Registration},
};
use everturn_conversation::copying::Importer;
use everturn_journal::{Error, Journal, Stream};
use serde_json::json;

use super::{
    Site,
    lines::{Line, Lines},
    plan::Plan,
};
use crate::terminal;

#[derive(clap::Args)]
pub struct Import {
    /// What `everturn stream export` wrote
    file: PathBuf,
    /// Import it under this path, in place of its own
    #[arg(long = "as", value_name = "PATH")]
    path: Option<String>,
    #[arg(long, env = "EVERTURN_PROJECT", default_value = DEFAULT)]
    project: String,
    #[command(flatten)]
    site: Site,
}

impl Import {
    pub async fn run(self, json: bool) -> Result<()> {
        let name = self.file.display();
        let file = File::open(&self.file).with_context(|| format!("cannot read {name}"))?;
        let plan = Plan::of(&file, &self.project, self.path.as_deref(), Host::system().now())
            .with_context(|| format!("nothing was imported from {name}"))?;
        let journal = self.site.open().await?;
        check_project(&journal, &self.project).await?;

        let target = plan.route.target.clone();
        let written = write(journal.stream(&target), &file, plan).await?;
        match (json, written) {
            (true, _) => terminal::json(
                &json!({"project": target.project(), "stream": target.path(), "written": written}),
            ),
            (false, 0) => terminal::line(format!("{target} has these events already.")),
            (false, _) => terminal::line(format!("Wrote {written} events to {target}.")),
        }
    }
}

async fn check_project(journal: &Journal, name: &str) -> Result<()> {
    let registration = journal.stream(&project::stream(name)?).view::<Registration>("registration").await?;
    ensure!(
        name == DEFAULT || matches!(*registration.state, Registration::Active { .. }),
        "there is no project named {name}"
    );
    Ok(())
}

async fn write(stream: Stream, file: &File, Plan { route, last, closing }: Plan) -> Result<usize> {
    let stopped = |error| match error {
        Error::Invalid(taken) => anyhow!("{} {}; give another path with --as", stream.id(), taken.reason),
        other => anyhow!(other).context("the import stopped; run it again to go on"),
    };
    let mut importer = Importer::new(stream.clone(), last + closing.len() as u64);
    let mut lines = Lines::of(file)?;
    while let Some(line) = lines.next()? {
        match line {
            Line::Event(event) => importer.push(route.fit(*event)?).await.map_err(stopped)?,
            Line::Blob(blob) => importer.put_blob(blob.bytes()?).await.map_err(stopped)?,
        }
    }
    importer.flush().await.map_err(stopped)?;
    // The stream's open work continues in the installation that the file came from, so it is closed here.
    if stream.is_partly_imported() {
        for event in closing {
            importer.push(event).await.map_err(stopped)?;
        }
    }
    let written = importer.flush().await.map_err(stopped)?;
    ensure!(!stream.is_partly_imported(), "{} is partly imported from a longer file", stream.id());
    Ok(written)
}
