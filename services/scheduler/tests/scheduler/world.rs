use std::time::Duration;

use everturn_contracts::conversation::{CancelRequested, Message};
use everturn_scheduler::SchedulerSettings;
use everturn_scheduler_contract::{
    Timetable,
    schedule::{Due, Fired, Firing, Overlap, Schedule},
};
use everturn_sdk::{Outcome, Recorded, Settled, StreamId, Timestamp, testkit::Sim};

pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_secs(60);

pub struct World<'a> {
    pub sim: &'a Sim,
    pub schedule: StreamId,
    pub conversation: StreamId,
}

pub fn greeting() -> Schedule {
    Schedule { conversation: Some("c".to_owned()), text: Some("wake".to_owned()), ..Schedule::default() }
}

pub fn once(at: Timestamp) -> Schedule {
    Schedule { at: Some(at), ..greeting() }
}

pub fn every(seconds: u32, overlap: Overlap) -> Schedule {
    Schedule { every_seconds: Some(seconds), overlap, ..greeting() }
}

pub fn cron(expression: &str) -> Schedule {
    Schedule { cron: Some(expression.to_owned()), ..greeting() }
}

impl<'a> World<'a> {
    pub async fn new(sim: &'a Sim) -> Self {
        sim.deploy(|| everturn_scheduler::domain(&SchedulerSettings::default())).await;
        Self { sim, schedule: sim.stream("schedules/s"), conversation: sim.stream("conversations/c") }
    }

    pub async fn declare(&self, schedule: Schedule) {
        self.sim.append(&self.schedule, schedule).await;
    }

    pub async fn trigger(&self) {
        self.sim.append(&self.schedule, Firing { due: None }).await;
    }

    pub async fn next_at(&self) -> Option<Timestamp> {
        self.sim.state::<Timetable>(&self.schedule).await.next_at()
    }

    pub async fn messages(&self) -> Vec<Recorded<Message>> {
        self.sim.events(&self.conversation).await
    }

    pub async fn end_turn(&self) {
        let turn = self.messages().await.pop().unwrap().offset;
        self.sim.append(&self.conversation, CancelRequested { turn }).await;
    }

    pub async fn dues(&self) -> Vec<Due> {
        let firings = self.sim.events::<Firing>(&self.schedule).await;
        firings.into_iter().filter_map(|firing| firing.event.due).collect()
    }

    /// Returns a word or an error code for each firing that has ended.
    pub async fn history(&self) -> Vec<String> {
        let word = |settled: Recorded<Settled<Firing>>| match settled.event.outcome {
            Outcome::Succeeded(Fired::Began(_)) => "fired".to_owned(),
            Outcome::Succeeded(Fired::Skipped) => "skipped".to_owned(),
            Outcome::Failed(fault) => fault.code,
            Outcome::Expired { .. } => "expired".to_owned(),
            other => panic!("a firing ended as {other:?}"),
        };
        self.sim.events(&self.schedule).await.into_iter().map(word).collect()
    }
}
