//! Telling projects which functions they have.

use everturn_base::{Author, Invalid};
use everturn_capabilities::schema;
use everturn_contracts::tool::{self, Tool};
use everturn_journal::{Append, Journal, NewEvent, Outcome, Result, Stream};

use crate::{Function, Functions};

impl Functions {
    /// What would keep a function from being declared.
    pub fn check(&self) -> std::result::Result<(), Invalid> {
        for (index, Function { name, tool, .. }) in self.functions.iter().enumerate() {
            tool::check_name(name, name)?;
            schema::check_tool(tool).map_err(|invalid| Invalid::new(name, invalid.to_string()))?;
            if self.functions[..index].iter().any(|earlier| earlier.name == *name) {
                return Err(Invalid::new(name, "is the name of two functions"));
            }
        }
        Ok(())
    }

    /// Revises each tool that differs from its function. Safe to repeat, and to run twice at once.
    pub async fn declare(&self, journal: &Journal) -> Result<()> {
        self.check()?;
        for project in &self.projects {
            for function in &self.functions {
                self.revise(&journal.definition::<Tool>(project, &function.name)?, &function.tool).await?;
            }
        }
        Ok(())
    }

    async fn revise(&self, stream: &Stream, tool: &Tool) -> Result<()> {
        let event = NewEvent::new(Author::Service(self.domain.clone()), tool)?;
        loop {
            let head = stream.refresh().await?;
            match stream.latest_revision::<Tool>().await? {
                Some(latest) if latest.definition == *tool => return Ok(()),
                Some(latest) if latest.definition.domain != tool.domain => {
                    let reason = "is another tool already: delete that, or rename the function";
                    return Err(Invalid::new(stream.id().to_string(), reason).into());
                }
                _ => {}
            }
            let append = Append { expect_offset: Some(head.offset), ..Append::of([event.clone()]) };
            if let Outcome::Committed(_) = stream.append(append).await? {
                return Ok(());
            }
        }
    }
}
