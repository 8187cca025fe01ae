//! Carries out a firing that opens a thread in a channel.

use everturn_contracts::{
    connection::Connection,
    hook::{self, OpenThread, Opening},
};

use everturn_scheduler_contract::schedule::{Fired, Firing, NewThread, Schedule};
use everturn_sdk::{Attempt, Batch, Failure, admission::admit_work};

use crate::clock::Clock;

pub(crate) async fn open(
    attempt: &Attempt<Clock, Firing>,
    schedule: &Schedule,
    thread: &NewThread,
) -> Result<Fired, Failure> {
    let NewThread { connection: name, to, title } = thread.clone();
    let missing =
        || Failure::permanent("connection_not_found", format!("there is no connection named {name}"));
    let kind = attempt.latest::<Connection>(&name).await?.ok_or_else(missing)?.definition.kind;
    let opening = Opening { text: schedule.message().text, title, agent: schedule.agent.clone() };
    let request = OpenThread::Stated { opening };
    let router = attempt.store().open(&hook::stream(attempt.stream().project(), &kind, &name, &to)?).await?;
    router.check_room().await?;
    admit_work(&router, None).await?;
    router.write(Batch::new().keyed(&attempt.idempotency_key(), &request)).await?;
    Ok(Fired::AskedForThread)
}
