use crate::limits;
use everturn_base::{Invalid, check_id};
use everturn_contracts::{conversation::Principal, tool};

use crate::{
    Timing,
    schedule::{NewThread, Schedule, Script},
};

/// Checks the whole definition of a schedule.
pub fn check(schedule: &Schedule) -> Result<(), Invalid> {
    Timing::of(schedule)?;
    let Some(script) = &schedule.script else { return check_message(schedule) };
    let of_message = [
        ("conversation", &schedule.conversation),
        ("channel", &schedule.channel),
        ("text", &schedule.text),
        ("agent", &schedule.agent),
    ];
    if let Some((field, _)) = of_message.iter().find(|(_, value)| value.is_some()) {
        return Err(Invalid::new(*field, "does not apply to a schedule that runs a script"));
    }
    if schedule.new_thread.is_some() {
        return Err(Invalid::new("new_thread", "does not apply to a schedule that runs a script"));
    }
    schedule.principal.as_ref().map_or(Ok(()), Principal::check)?;
    check_size("script", serde_json::json!(script).to_string().len())?;
    check_script(script).map_err(|Invalid { field, reason }| Invalid::new(format!("script.{field}"), reason))
}

fn check_message(schedule: &Schedule) -> Result<(), Invalid> {
    let required = |field| Invalid::new(field, "is required, unless the schedule has a `script`");
    match &schedule.new_thread {
        Some(thread) => check_thread(schedule, thread)?,
        None => {
            check_id("conversation", schedule.conversation.as_ref().ok_or_else(|| required("conversation"))?)?
        }
    }
    schedule.channel.as_ref().map_or(Ok(()), |channel| check_id("channel", channel))?;
    check_size("text", schedule.text.as_ref().ok_or_else(|| required("text"))?.len())?;
    schedule.message().check()
}

fn check_thread(schedule: &Schedule, thread: &NewThread) -> Result<(), Invalid> {
    if schedule.conversation.is_some() || schedule.channel.is_some() || schedule.principal.is_some() {
        return Err(Invalid::new(
            "new_thread",
            "cannot be given with `conversation`, `channel` or `principal`",
        ));
    }
    check_id("new_thread.connection", &thread.connection)?;
    check_id("new_thread.to", &thread.to)?;
    thread.title.as_ref().map_or(Ok(()), |title| check_id("new_thread.title", title))
}

fn check_script(script: &Script) -> Result<(), Invalid> {
    match (&script.tool, script.inline()) {
        (None, Some(inline)) => inline.check(),
        (None, None) => Err(Invalid::new("tool", "is required, or else `source`")),
        (Some(_), Some(_)) => Err(Invalid::new("source", "cannot be given with `tool`")),
        (Some(name), None) if script.capabilities.is_empty() => tool::check_name("tool", name),
        (Some(_), None) => Err(Invalid::new("capabilities", "apply only to `source`: a tool has its own")),
    }
}

fn check_size(field: &str, bytes: usize) -> Result<(), Invalid> {
    match limits::SCHEDULE_BYTES {
        most if bytes > most => {
            Err(Invalid::new(field, format!("is {bytes} bytes long, and the limit is {most}")))
        }
        _ => Ok(()),
    }
}
