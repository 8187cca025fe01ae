//! The list of the domains that come with Everturn.
//!
//! A program that links this crate finds each of them in [`Descriptor::all`], beside any descriptors of its own.

use everturn_descriptor::Descriptor;

/// The descriptors of the built-in domains.
pub static DESCRIPTORS: &[&Descriptor] = &[
    &everturn_agent_contract::DESCRIPTOR,
    &everturn_devices_contract::DESCRIPTOR,
    &everturn_email_contract::DESCRIPTOR,
    &everturn_evals_contract::DESCRIPTOR,
    &everturn_github_contract::DESCRIPTOR,
    &everturn_projects_contract::DESCRIPTOR,
    &everturn_scheduler_contract::DESCRIPTOR,
    &everturn_search_contract::DESCRIPTOR,
    &everturn_slack_contract::DESCRIPTOR,
    &everturn_telegram_contract::DESCRIPTOR,
    &everturn_tools_contract::DESCRIPTOR,
    &everturn_workers_contract::DESCRIPTOR,
    &everturn_workspace_contract::DESCRIPTOR,
];
