//! A project's integrations, and the questions with which a gateway has a worker connect a user's account. Only the
//! tools domain reaches the services, and only it knows the gateway's public address.

use everturn_base::{Invalid, obligation::Fault};
use everturn_contracts::{
    account::{Integration, check_integration_name},
    conversation::Principal,
};
use everturn_descriptor::{
    addresses, api,
    resource::{About, Declared},
};
use everturn_journal::{Journal, Stream};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::limits;

pub const TOPIC: &str = "accounts";
/// The code of a link or a sign-in that is unknown, has been used, or has expired.
pub const LINK_CLOSED: &str = "link_closed";
/// The code of a question that no worker answered.
pub const UNANSWERED: &str = "processor_unavailable";

/// The kind of resource whose definitions are integrations.
pub struct Integrations;

impl Declared for Integrations {
    const ABOUT: About = About {
        order: 30,
        not_found: api::Code::not_found("integration_not_found"),
        on_delete: "Users' accounts stay, and can be used again if it is declared with the same origins.",
        ..About::new("integrations", "integration", "The services in which tools act as the user.")
    };
    type Definition = Integration;

    fn validate(integration: &Integration) -> Result<(), Invalid> {
        integration.check()
    }

    fn validate_name(field: &str, name: &str) -> Result<(), Invalid> {
        check_integration_name(field, name)
    }

    async fn admit(stream: &Stream, integration: &Integration) -> api::Result<()> {
        for (field, url) in integration.addresses() {
            addresses::check_declared(stream.journal(), stream.id().project(), field, url).await?;
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Question {
    pub project: String,
    pub step: Step,
}

/// One step of connecting an account. `browser` is the cookie of the user's browser.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// Opens a link. The answer is its address.
    OpenLink { principal: Principal, integration: String },
    /// Begins an OAuth sign-in at a link. The answer is the address to which the browser goes.
    BeginSignIn { link: String, browser: String },
    /// Finishes the sign-in, and stores the credential. The answer is empty.
    FinishSignIn { state: String, browser: String, code: String, issuer: Option<String> },
}

pub type Answer = Result<String, Fault>;

/// Has a worker of the tools domain take a step.
pub async fn ask(journal: &Journal, project: &str, step: Step) -> Answer {
    let question = json!(Question { project: project.to_owned(), step }).to_string().into_bytes();
    let message =
        match tokio::time::timeout(2 * limits::SIGN_IN_STEP_TIME, journal.ask(TOPIC, question)).await {
            Ok(Ok(Some(answer))) => match serde_json::from_slice(&answer) {
                Ok(answer) => return answer,
                Err(error) => format!("a worker's answer is unreadable: {error}"),
            },
            Ok(Ok(None)) => "no worker of the domain tools is running".to_owned(),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "no worker of the domain tools answered in time".to_owned(),
        };
    Err(Fault::new(UNANSWERED, message))
}
