//! What the holder of a lease can do: record steps, stream text, wait, and end.

use std::sync::Arc;

use everturn_base::{
    EventSet, Invalid, StoredEvent, StreamId, check_id, obligation::Fault, system::DependentAdded,
};
use everturn_contracts::{
    calls::{Progress, Progressed},
    conversation::{File, Principal},
    limits::OUTPUT_BYTES,
    model::ModelName,
    overview::Overview,
    tool::{Kind, Tool},
    work::{ATTEMPT, Release, RunBegun, RunEnded, StepKind},
};
use everturn_descriptor::{
    api::{Code, Problem, Result},
    suspension::is_suspended,
};
use everturn_journal::{Journal, Live, Stream};

use crate::{
    Board, LeaseId,
    board::digest,
    closing::lost,
    commit::{Draft, decide, view},
    grant::{agent_of, messages},
    limits,
    outcomes::{Report, recorded, too_much_text},
    protocol::{Answer, Batch, Ending, Finish, StepStatus, check_count, fault},
    steps::{Conditions, Ruling, changed_step},
    work::Run,
};

/// The streams under this path are a worker's own.
pub const CHECKPOINTS: &str = "app/checkpoints/";

/// A worker's hold on a lease, which may be over. Every method checks that again as it writes.
pub struct Holder {
    pub(crate) id: LeaseId,
    pub(crate) stream: Stream,
    board: Arc<Board>,
    incarnation: u64,
    /// The event that requested the work, if the lease held when it was opened.
    request: Option<Arc<StoredEvent>>,
}

fn lease_lost() -> Problem {
    Problem::new(Code::LEASE_LOST, "this lease is over; drop its work")
}

impl Board {
    /// Returns the work that a lease is on, if it still holds.
    pub(crate) fn held_by(&self, id: &LeaseId) -> Option<u64> {
        let mut leases = self.work.iter().filter_map(|(offset, work)| Some((*offset, work.lease.as_ref()?)));
        leases.find(|(_, lease)| id.names(lease)).map(|(offset, _)| offset)
    }

    pub(crate) fn run_held_by(&self, id: &LeaseId) -> Result<(u64, &Run)> {
        let work = self.held_by(id).ok_or_else(lease_lost)?;
        let run =
            self.run(work).ok_or_else(|| Invalid::new("lease", "is a call's, and this is for a turn's"))?;
        Ok((work, run))
    }
}

impl Holder {
    pub async fn open(journal: &Journal, project: &str, id: &str) -> Result<Self> {
        let id = LeaseId::parse(project, id).ok_or_else(|| Invalid::new("lease", "is not a lease's id"))?;
        let stream = journal.stream(&id.stream);
        stream.subscribe().await?;
        let mut folded = view(&stream).await?;
        if folded.state.held_by(&id).is_none() {
            stream.refresh().await?;
            folded = view(&stream).await?;
        }
        let (board, incarnation) = (folded.state, folded.incarnation);
        let request = match board.held_by(&id) {
            Some(work) => stream.event_at(work).await?,
            None => None,
        };
        Ok(Self { id, stream, board, incarnation, request })
    }

    /// Returns whether the lease held when it was opened.
    pub fn holds(&self) -> bool {
        self.request.is_some()
    }

    /// Returns whom the turn is for.
    pub fn payer(&self) -> Option<Principal> {
        self.board.payer(self.board.run_held_by(&self.id).ok()?.1)
    }

    /// Returns a model that the turn has used, and whose cost is not known.
    pub fn unpriced_model(&self) -> Option<&ModelName> {
        self.board.run_held_by(&self.id).ok()?.1.unpriced_model.as_ref()
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    pub(crate) async fn decide<T>(&self, rule: impl Fn(&mut Draft) -> Result<T>) -> Result<T> {
        decide(&self.stream, self.request.as_ref().and_then(|request| request.trace.as_ref()), rule).await
    }

    /// Stores a batch's finishes and begins in one commit. `over_budget` says why no model may be called.
    pub async fn steps(&self, mut batch: Batch, over_budget: Option<Fault>) -> Result<Vec<Answer>> {
        batch.check()?;
        let dependents =
            batch.dependents.iter().map(|path| self.dependent(path)).collect::<Result<Vec<_>>>()?;
        let reports = self.reports(std::mem::take(&mut batch.finish), &batch).await?;
        let conditions = Conditions { over_budget, ..self.conditions(&batch).await? };
        let rule = |draft: &mut Draft| {
            let Some(work) = self.finish_all(draft, &reports)? else { return Ok(Err(lease_lost())) };
            for dependent in &dependents {
                draft.add(dependent)?;
            }
            // This comes before any begin, so that no step is recorded as started and then never run.
            if let Some(error) = draft.board.run(work).and_then(|run| changed_step(run, &batch.begin)) {
                let problem = Problem::new(Code::STEP_CHANGED, error.message.clone());
                let held = draft.board.release(work, Release::Held { error }, &lost());
                return draft.add_all(held).map(|()| Err(problem));
            }
            let (is_run, mut rulings) = (draft.board.run(work).is_some(), Vec::new());
            for begin in &batch.begin {
                rulings.push(if is_run {
                    draft.begin(work, begin, &conditions)?
                } else {
                    draft.begin_call(work, begin, &conditions)?
                });
                if let Some(report) = reports.iter().find(|report| report.key == begin.key) {
                    draft.finish(work, report)?;
                }
            }
            Ok(Ok(rulings))
        };
        let rulings = self.decide(rule).await??;
        let (mut answers, mut bytes) = (Vec::new(), 0);
        for (begin, ruling) in batch.begin.iter().zip(rulings) {
            let is_put_off = matches!(ruling, Ruling::Recorded(_)) && bytes >= limits::ANSWER_RESULTS_BYTES;
            let answer = self.answer(&begin.key, if is_put_off { Ruling::Wait } else { ruling }).await?;
            bytes += answer.result.as_ref().map_or(0, |result| result.json().len());
            answers.push(answer);
        }
        Ok(answers)
    }

    /// Stores finishes, and returns the work if the lease held before them.
    fn finish_all(&self, draft: &mut Draft, reports: &[Report]) -> Result<Option<u64>> {
        let work = draft.board.held_by(&self.id);
        for report in reports {
            match work {
                Some(work) => draft.finish(work, report)?,
                None => draft.finish_late(&self.id, report)?,
            }
        }
        Ok(work)
    }

    async fn reports(&self, finishes: Vec<Finish>, batch: &Batch) -> Result<Vec<Report>> {
        let run = self.board.run_held_by(&self.id).ok().map(|(_, run)| run);
        // A lease that is over stores no blob, because its conversation may have been erased.
        let (incarnation, mut reports) = (self.holds().then_some(self.incarnation), Vec::new());
        for finish in finishes {
            let begun = batch.begin.iter().find(|begin| begin.key == finish.key).map(|begin| begin.kind);
            let kind = begun.or_else(|| Some(run?.step(&finish.key)?.1.kind));
            reports.push(Report::of(&self.stream, incarnation, finish, kind != Some(StepKind::Model)).await?);
        }
        Ok(reports)
    }

    fn dependent(&self, path: &str) -> Result<DependentAdded> {
        if !path.starts_with(CHECKPOINTS) {
            return Err(Invalid::new("dependents", format!("must be paths under {CHECKPOINTS}")).into());
        }
        Ok(DependentAdded { stream: StreamId::parse(self.id.stream.project(), path)? })
    }

    async fn conditions(&self, batch: &Batch) -> Result<Conditions> {
        let (journal, project) = (self.stream.journal(), self.id.stream.project());
        let work =
            self.request.as_ref().and_then(|request| Some((request, self.board.work.get(&request.offset)?)));
        let Some((request, work)) = work.filter(|_| !batch.begin.is_empty()) else {
            return Ok(Conditions::default());
        };
        let mut conditions = Conditions {
            is_suspended: is_suspended(journal, project).await?,
            predates_restore: request.lineage.caused_in() != journal.layout().era,
            ..Conditions::default()
        };
        if conditions.predates_restore {
            for (id, _) in self.board.calls.open.iter().filter(|(_, call)| !call.request.repeatable) {
                let event = self.stream.event_at(*id).await?;
                // A step that was recorded since the restore has had its own approval.
                let is_restored =
                    event.is_some_and(|event| event.lineage.written_in() != journal.layout().era);
                if is_restored || *id == request.offset {
                    conditions.restored_calls.push(*id);
                }
            }
        }
        if let Some(run) = &work.run {
            if batch.begin.iter().any(|begin| begin.kind == StepKind::Model) {
                conditions.turn_token_budget = self.token_budget(request, run).await?;
            }
        } else {
            // A revocation must hold at once, so this reads the stream and not the cache of definitions.
            let revisions = journal.definition::<Tool>(project, &work.name)?;
            revisions.refresh().await?;
            let tool = revisions.latest_revision::<Tool>().await?.map(|revision| revision.definition);
            conditions.tool = tool.filter(|tool| tool.kind == Kind::Worker);
        }
        Ok(conditions)
    }

    /// Returns how many tokens a run may use in all, under both budgets of the revision that it began with.
    async fn token_budget(&self, request: &StoredEvent, run: &Run) -> Result<Option<u64>> {
        let Some(Ok(begun)) = RunBegun::decode(request) else { return Ok(None) };
        let Some(agent) = agent_of(&self.stream, &begun).await? else { return Ok(None) };
        let Some(budget) = agent.conversation_token_budget else { return Ok(agent.turn_token_budget) };
        let used = self.stream.view::<Overview>("overview").await?.state.spending.total().total();
        let left = budget.saturating_sub(used.saturating_sub(run.tokens));
        Ok(Some(agent.turn_token_budget.map_or(left, |own| own.min(left))))
    }

    async fn answer(&self, key: &str, ruling: Ruling) -> Result<Answer> {
        Ok(match ruling {
            Ruling::Run { is_approved, edited } => {
                // The request's time tells it from the one at the same offset in another installation, or after a restore.
                let request = self.request.as_ref().ok_or_else(lease_lost)?;
                let seed = format!("{}#{}@{}#{key}", self.id.stream, request.offset, request.time);
                let idempotency_key = Some(digest(seed));
                Answer {
                    idempotency_key,
                    approved: is_approved,
                    arguments: edited,
                    ..Answer::new(key, StepStatus::Run)
                }
            }
            Ruling::Wait => Answer::new(key, StepStatus::Wait),
            Ruling::Recorded(offset) => recorded(&self.stream, key, offset).await?,
            Ruling::Refused(error) => {
                Answer { error: Some((&error).into()), ..Answer::new(key, StepStatus::Done) }
            }
        })
    }

    /// Returns where the text of a running model step goes.
    pub async fn live(&self, key: &str) -> Result<Live> {
        let running = |board: &Board| -> Result<u64> {
            let step = board.run_held_by(&self.id)?.1.step(key).filter(|(_, step)| step.is_open_model_step());
            Ok(step
                .ok_or_else(|| Problem::new(Code::TURN_NOT_RUNNING, "no model step runs under this key"))?
                .0)
        };
        let step = match running(&self.board) {
            Ok(step) => step,
            Err(_) => {
                self.stream.refresh().await?;
                running(&view(&self.stream).await?.state)?
            }
        };
        Ok(self.stream.live(step, ATTEMPT))
    }

    /// Records how far a running step is. It returns `false`, and records nothing, if the last report was too recent.
    pub async fn report(&self, key: &str, progress: &Progress) -> Result<bool> {
        progress.check()?;
        let rule = |draft: &mut Draft| {
            let board = &draft.board;
            let work = board.held_by(&self.id).ok_or_else(lease_lost)?;
            let call = board.run(work).map_or(Some(work), |run| run.step(key)?.1.call);
            let running = call.filter(|call| board.is_running(*call));
            let (call, open) = running
                .and_then(|call| Some((call, board.calls.open.get(&call).filter(|it| !it.is_abandoned)?)))
                .ok_or_else(|| Problem::new(Code::CALL_NOT_RUNNING, "no function runs under this key"))?;
            let is_due = open.may_report(draft.now);
            if is_due {
                draft.add(&Progressed { call, progress: progress.clone() })?;
            }
            Ok(is_due)
        };
        self.decide(rule).await
    }

    /// Returns the files that came with the turn's messages, or with the one message `only`, which may have joined it.
    pub async fn files(&self, only: Option<u64>) -> Result<Vec<File>> {
        // A message that has just joined may not be on the board yet.
        if only.is_some() {
            self.stream.refresh().await?;
        }
        let mut turns = view(&self.stream).await?.state.run_held_by(&self.id)?.1.turns.clone();
        turns.retain(|turn| only.is_none_or(|only| only == *turn));
        let messages = messages(&self.stream, &turns).await?;
        Ok(messages.into_iter().flat_map(|message| message.files).collect())
    }

    /// Ends a turn, or gives it back.
    pub async fn end(&self, mut ending: Ending) -> Result<()> {
        check_count("finish", ending.finish.len())?;
        ending.history.as_ref().map_or(Ok(()), |history| check_id("history.format", &history.format))?;
        let reports = self.reports(std::mem::take(&mut ending.finish), &Batch::default()).await?;
        let rule = |draft: &mut Draft| {
            let Some(work) = self.finish_all(draft, &reports)? else { return Ok(Err(lease_lost())) };
            let written = if ending.release {
                draft.board.release(work, Release::Drained, &lost())
            } else {
                draft.board.end(ended(work, draft.board.run_held_by(&self.id)?.1, &ending))
            };
            draft.add_all(written).map(Ok)
        };
        self.decide(rule).await?
    }
}

fn ended(id: u64, run: &Run, ending: &Ending) -> RunEnded {
    let is_news = |text: &String| !run.is_cancelled && run.last_said != Some(digest(text.trim()));
    let text = ending.text.clone().filter(is_news).unwrap_or_default();
    let (history, error) = (ending.history.clone(), ending.error.as_ref().map(fault));
    if run.text_bytes + text.len() > OUTPUT_BYTES {
        return RunEnded {
            run: id,
            error: error.or_else(|| Some(too_much_text())),
            history,
            ..RunEnded::default()
        };
    }
    RunEnded { run: id, text, output: ending.output.clone(), error, history }
}
