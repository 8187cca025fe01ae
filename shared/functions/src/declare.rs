//! Declares the functions as tools in their projects.

use everturn_base::{Author, Invalid};
use everturn_contracts::tool::{self, Tool};
use everturn_journal::{Append, Journal, NewEvent, Outcome, Result, Stream};
use everturn_tool_calls::schema;

use crate::{Function, Functions};

impl Functions {
    /// Checks that every function can be declared, and returns the first problem.
    pub fn check(&self) -> std::result::Result<(), Invalid> {
        self.projects.iter().try_for_each(|project| everturn_contracts::project::check_name(project))?;
        for (index, Function { name, tool, .. }) in self.functions.iter().enumerate() {
            tool::check_name(name, name)?;
            schema::check_tool(tool).map_err(|invalid| Invalid::new(name, invalid.to_string()))?;
            if self.functions[..index].iter().any(|earlier| earlier.name == *name) {
                return Err(Invalid::new(name, "is the name of two functions"));
            }
        }
        Ok(())
    }

    /// Makes a new revision of each tool that differs from its function. It is safe to repeat, and to run twice at
    /// once.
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
            match stream.revision_to_replace::<Tool>().await? {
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
