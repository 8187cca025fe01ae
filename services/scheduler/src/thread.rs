//! A firing that opens a thread in a channel.

use everturn_contracts::{
    connection::Connection,
    hook::{self, OpenThread, Opening},
    schedule::{Fired, Firing, NewThread, Schedule},
};
use everturn_journal::{Append, Error, NewEvent};
use everturn_processor::{Attempt, Failure, patiently};
use everturn_telemetry::current_trace;

use crate::{author, clock::Clock};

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
    let asking = async || {
        let (journal, project) = (attempt.journal(), attempt.stream().project());
        let router = journal.stream(&hook::stream(project, &kind, &name, &to).map_err(Error::from)?);
        router.check_room(0).await?;
        let firing = journal.stream(attempt.stream()).event_at(attempt.id).await?;
        let event = NewEvent::new(author(), &request)?.with_key(attempt.idempotency_key());
        let cause_era = firing.map(|firing| firing.lineage.cause_era);
        attempt.may_act().await;
        router.append(Append { trace: current_trace(), cause_era, ..Append::of([event]) }).await
    };
    patiently(asking).await.map(|_| Fired::AskedForThread)
}
