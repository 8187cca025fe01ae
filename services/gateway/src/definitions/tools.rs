use everturn_base::Invalid;
use everturn_capabilities::schema;
use everturn_contracts::tool::{self, Tool};

use super::{Declared, routes::definition_routes};
use crate::problem::Code;

definition_routes!(Tool, "tool", "tools");

impl Declared for Tool {
    const NOUN: &str = "tool";
    const NOT_FOUND: Code = Code::ToolNotFound;

    fn validate(&self) -> Result<(), Invalid> {
        schema::check_tool(self)
    }

    fn check_name(name: &str) -> Result<(), Invalid> {
        tool::check_name("name", name)
    }
}
