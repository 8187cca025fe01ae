//! Bounds the work of compiling a schema that holds several `$id`s.
//!
//! The validator compiles a subschema again for each path of `$id`s that leads to it, and a few dozen of them can
//! make billions of paths. So such a schema is first compiled as a copy whose every subschema charges the meter.

use jsonschema::{Keyword, ValidationError};
use serde_json::{Value, json};

use super::meter::{self, Metered, Overdrawn, Patterns, Read};

const MARK: &str = "x-everturn-metered";
const STEPS_PER_SUBSCHEMA: usize = 1000;
/// The members of these objects cannot be schemas, so a mark would make the copy invalid.
const UNMARKED: [&str; 2] = ["$vocabulary", "dependentRequired"];

pub(super) fn check(schema: &Value, json: &str) -> Result<(), Overdrawn> {
    // Draft 4 spells it without the dollar sign.
    if json.matches("\"$id\":\"").chain(json.matches("\"id\":\"")).count() < 2 {
        return Ok(());
    }
    let mut copy = schema.clone();
    mark(&mut copy);
    let options = jsonschema::options_for().with_keyword(MARK, |_, _, _| {
        meter::charge(STEPS_PER_SUBSCHEMA);
        Ok(Box::new(Mark))
    });
    // The real compilation reports whatever else is wrong with the schema.
    meter::run(Patterns::default(), || drop(options.build(&copy)))
}

fn mark(schema: &mut Value) {
    match schema {
        Value::Array(items) => items.iter_mut().for_each(mark),
        Value::Object(members) => {
            for (_, inner) in members.iter_mut().filter(|(name, _)| !UNMARKED.contains(&name.as_str())) {
                mark(inner);
            }
            members.insert(MARK.to_owned(), json!({}));
        }
        _ => {}
    }
}

struct Mark;

impl<'i> Keyword<'i, Metered> for Mark {
    fn validate(&self, _: Read<&'i Value>) -> Result<(), ValidationError<'i>> {
        Ok(())
    }

    fn is_valid(&self, _: Read<&'i Value>) -> bool {
        true
    }
}
