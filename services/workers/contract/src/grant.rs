//! Gives a worker a lease on work that is on offer.

use std::collections::BTreeMap;

use everturn_base::{Definition, EventSet, StoredEvent, StreamId};
use everturn_contracts::{
    agent::Agent,
    conversation::Message,
    guard::Subject,
    trusted::TrustedContext,
    turns::STEP_SEPARATOR,
    work::{Claimed, RunBegun},
};
use everturn_descriptor::api::Result;
use everturn_journal::Stream;

use crate::{
    Board, LeaseId,
    commit::{Draft, decide, view},
    history::History,
    limits,
    protocol::{Granted, GrantedFile, GrantedSources},
    sources::TurnSources,
    tools,
};

/// Records a lease, and returns what its worker needs. It returns `None` if the work is no longer on offer to that build.
pub async fn grant(stream: &Stream, work: u64, worker: &str, build: &str) -> Result<Option<Granted>> {
    stream.subscribe().await?;
    if stream.head().await?.offset < work {
        stream.refresh().await?;
    }
    let Some(request) = stream.event_at(work).await?.filter(|request| !request.lineage.is_imported) else {
        return Ok(None);
    };
    let nonce = hex::encode(stream.journal().host().random::<{ LeaseId::NONCE_BYTES / 2 }>());
    let claimed = Claimed { work, worker: worker.to_owned(), build: build.to_owned(), nonce: nonce.clone() };
    let begun = decoded::<RunBegun>(&request);
    let sources = begun.as_ref().map(|run| run.sources.clone()).unwrap_or_default();
    let sources = TurnSources::open(stream, sources).await?;
    let is_first = |board: &Board| board.work.get(&work).is_some_and(|work| work.build.is_none());
    let must_read = sources.are_recorded() && is_first(&view(stream).await?.state);
    let changed = if must_read { Box::pin(sources.changed()).await? } else { None };
    let rule = |draft: &mut Draft| {
        let offer = draft.board.offer(work, draft.now).filter(|it| !it.refused_builds.contains(build));
        let Some(offer) = offer else { return Ok(None) };
        if let Some(read) = changed.as_ref().filter(|_| is_first(&draft.board)) {
            draft.add(read)?;
        }
        Ok(Some((draft.add(&claimed)?, offer, draft.board.clone())))
    };
    let Some((epoch, offer, board)) = decide(stream, request.trace.as_ref(), rule).await? else {
        return Ok(None);
    };
    let mut granted = Granted {
        id: LeaseId { stream: stream.id().clone(), epoch, nonce }.to_string(),
        epoch,
        kind: offer.kind,
        name: offer.name,
        conversation: stream.id().name().to_owned(),
        channel: stream.id().channel().map(str::to_owned),
        turn: None,
        principal: None,
        traceparent: request.trace.as_ref().map(|trace| trace.traceparent.clone()),
        result_bytes: limits::STEP_RESULT_BYTES,
        arguments: None,
        text: String::new(),
        files: Vec::new(),
        instructions: None,
        timezone: None,
        sources: GrantedSources::default(),
        response_schema: None,
        history: Vec::new(),
        handoff: None,
        has_call_guards: false,
        handoffs: BTreeMap::new(),
        steps: Vec::new(),
    };
    if let Some((run, begun)) = board.run(work).zip(begun) {
        granted.turn = run.turns.first().map(u64::to_string);
        granted.principal.clone_from(&run.principal);
        granted.steps = run.keys.keys().cloned().collect();
        let history = stream.view::<History>("work-history").await?.state;
        let has_guards_on = |subject| begun.guards.iter().any(|guard| guard.on == subject);
        granted.history = history.before(work, has_guards_on(Subject::Message));
        granted.has_call_guards = has_guards_on(Subject::Call);
        granted.handoff.clone_from(&history.handoff);
        granted.sources = sources.granted().await?;
        if let Some(agent) = agent_of(stream, &begun).await? {
            tools::add_those_of(&agent, &mut granted);
        }
        // The messages that have joined since are the results of steps.
        let mut messages = messages(stream, &begun.turns).await?;
        for (turn, message) in begun.turns.iter().zip(&mut messages) {
            if let Some((_, text)) = begun.rewritten.iter().find(|(offset, _)| offset == turn) {
                message.text.clone_from(text);
            }
        }
        add_messages(&mut granted, messages);
        add_trusted(&mut granted, &history.trusted_by_run);
    } else if let Some(call) = board.calls.open.get(&work).map(|open| open.request.clone()) {
        granted.turn = call.turns.first().map(u64::to_string);
        (granted.principal, granted.arguments) = (call.principal, Some(call.arguments));
    }
    Ok(Some(granted))
}

/// Returns the revision of its agent that a run began with.
pub(crate) async fn agent_of(
    stream: &Stream,
    RunBegun { agent, revision, .. }: &RunBegun,
) -> Result<Option<Agent>> {
    let (journal, project) = (stream.journal(), stream.id().project());
    let found = match journal.cached_definition::<Agent>(project, agent).await? {
        Some(latest) if latest.number == *revision => Some(latest),
        _ => {
            let id = StreamId::new(project, [Agent::KIND, agent.as_str()])?;
            journal.cached_stream::<Agent>(&id).await?.revision::<Agent>(*revision).await?
        }
    };
    Ok(found.map(|found| found.definition))
}

fn decoded<E: EventSet>(event: &StoredEvent) -> Option<E> {
    E::decode(event)?.ok()
}

pub(crate) async fn messages(stream: &Stream, turns: &[u64]) -> Result<Vec<Message>> {
    let mut messages = Vec::new();
    for turn in turns {
        messages.extend(stream.event_at(*turn).await?.and_then(|event| decoded::<Message>(&event)));
    }
    Ok(messages)
}

fn add_messages(granted: &mut Granted, messages: Vec<Message>) {
    granted.text = Vec::from_iter(messages.iter().map(|message| message.text.as_str())).join(STEP_SEPARATOR);
    for Message { files, client, response_schema, .. } in messages {
        let show = |file: everturn_contracts::conversation::File| GrantedFile {
            name: file.name,
            media_type: file.media_type,
            bytes: file.blob.bytes,
        };
        granted.files.extend(files.into_iter().map(show));
        granted.response_schema = response_schema.or(granted.response_schema.take());
        if let Some(options) = client.map(|client| client.options) {
            let given = Vec::from_iter(options.standing_instructions.into_iter().chain(options.instructions));
            granted.instructions = (!given.is_empty()).then(|| given.join(STEP_SEPARATOR));
        }
    }
}

fn add_trusted(granted: &mut Granted, trusted: &TrustedContext) {
    let given = Vec::from_iter(granted.instructions.take().into_iter().chain(trusted.instructions.clone()));
    granted.instructions = (!given.is_empty()).then(|| given.join(STEP_SEPARATOR));
    granted.timezone.clone_from(&trusted.timezone);
}
