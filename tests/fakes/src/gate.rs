//! Lets a test hold a fake at a chosen point, with no sleep.

use tokio::sync::watch;

/// A gate starts closed, and stays open once any of its clones is opened.
#[derive(Clone, Debug, Default)]
pub struct Gate(watch::Sender<bool>);

impl Gate {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn open(&self) {
        self.0.send_replace(true);
    }

    pub async fn opened(&self) {
        self.0.subscribe().wait_for(|open| *open).await.expect("this gate holds the sender");
    }
}
