//! The agent on the real runner, with a scripted model.
#![allow(clippy::unwrap_used)]

mod brakes;
mod budgets;
mod built_in;
mod caching;
mod clients;
mod code;
mod compaction;
mod consolidation;
mod definitions;
mod exhaustion;
mod external;
mod failures;
mod folds;
mod forks;
mod histories;
mod host;
mod hosted;
mod ledger;
mod many_tools;
mod memory;
mod model;
mod neighbours;
mod policies;
mod progress;
mod recovery;
mod remembering;
mod replies;
mod skills;
mod spending;
mod summaries;
mod suspension;
mod tasks;
mod tools;
mod trusted;
mod world;
