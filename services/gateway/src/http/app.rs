//! The gateway's state.

use std::{
    ops::Deref,
    sync::{Arc, OnceLock, atomic::AtomicBool},
};

use everturn_fleet::Contracts;
use everturn_journal::Journal;
use everturn_secrets::Keyring;
use everturn_service::Process;

use crate::http::{root_token::RootToken, sign_on::SignOn, wrong_tokens::WrongTokens};

/// The state that all requests share. Axum clones it for each layer and extractor of each request.
#[derive(Clone)]
pub(crate) struct App(pub Arc<Shared>);

pub(crate) struct Shared {
    pub process: Process,
    pub root_token: RootToken,
    pub wrong_tokens: WrongTokens,
    pub are_tokens_resumed: AtomicBool,
    pub keyring: Keyring,
    pub sign_on: Option<SignOn>,
    /// It is empty until the broker has been reached for the first time.
    pub journal: OnceLock<Journal>,
    /// The processors' contracts. The gateway starts to watch them when they are first needed.
    pub contracts: OnceLock<Contracts>,
}

impl Deref for App {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}
