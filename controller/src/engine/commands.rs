//! Applying operators' commands to events.

use std::sync::Arc;

use rowcall_common::load::Undos;
use rowcall_common::operator::Verb;
use rowcall_common::task::AttemptRef;
use rowcall_common::{EventStatus, RunId, Timestamp};

use super::{Engine, IncomingEvent, NO_STATE};
use crate::plan::Plan;
use crate::run::{Load, ParsedCommand, Run};

/// The event that a command is for.
pub(crate) enum CommandSubject {
    /// The event is running in the engine.
    Unfinished(RunId),
    Ended(Box<Run>),
    /// No controller has taken the event yet.
    Waiting(IncomingEvent),
    /// The event was taken, but its state has been deleted.
    Stateless(IncomingEvent),
}

/// What some commands need to know from the database.
#[derive(Default)]
pub(crate) struct CommandContext {
    /// For `KILL`, `SKIP` and `ABANDON`: the attempts that servers have claimed, sorted.
    pub running: Vec<AttemptRef>,
    /// For `REFRESH`: the plan of the current definitions.
    pub current_plan: Option<Result<Arc<Plan>, String>>,
    /// For the `RESTART` of a rejected event: its row as it is now.
    pub current_row: Option<IncomingEvent>,
    /// For `RESTART`: the event is a firing that must wait until its schedule releases it.
    pub is_behind: bool,
    /// For `RESUME` and `RESTART`: an earlier command has amended the event's parameters.
    pub was_amended: bool,
    /// For `REFRESH` and `RESTART`: all the event's loads, if some may be in completed sub-maps.
    pub loads: Option<Vec<Load>>,
    /// For `RESTART`: what today's definitions declare about undoing loads.
    pub undos: Undos,
}

/// Applies a command to a run, or says why it is refused. After a refusal, a run that had ended may
/// be half changed and must be discarded.
pub(crate) fn apply_command(
    run: &mut Run,
    command: &ParsedCommand,
    context: CommandContext,
    now: Timestamp,
) -> Result<(), String> {
    if context.was_amended && command.params.is_empty() && run.has_lost_amendments() {
        let advice =
            "see its earlier commands, and RESTART it with the parameters that it is to have";
        return Err(format!(
            "the event's parameters were amended, and that is lost with its state; {advice}"
        ));
    }
    if command.verb == Verb::Restart && run.status.has_ended() {
        run.request.behind = context.is_behind;
    }
    match (command.verb, run.status) {
        (Verb::Refresh, status) => {
            command.check_status(status)?;
            let (loads, old) = (context.loads.unwrap_or_else(|| run.loads()), run.plan.clone());
            run.refresh(context.current_plan.ok_or("the event's map is unknown")??)?;
            run.account_for_refresh(loads, &old);
            Ok(())
        }
        (Verb::Restart, EventStatus::Rejected) => {
            command.check_status(EventStatus::Rejected)?;
            let event = context.current_row.ok_or("the event's row in bt_events is gone")?;
            let (plan, mut request) =
                event.validated.map_err(|cause| format!("it is still rejected: {cause}"))?;
            request.behind = context.is_behind;
            *run = run.mended(plan, request, &command.params)?;
            Ok(())
        }
        (Verb::Restart, status) if status.has_ended() => {
            let loads = context.loads.unwrap_or_else(|| run.loads());
            run.apply(command, &context.running, now)?;
            run.account_for_restart((loads, status), &context.undos, command)
        }
        _ => run.apply(command, &context.running, now),
    }
}

impl Engine {
    /// Applies a command. A tick may hold one command per event, before any report.
    pub fn command(
        &mut self,
        subject: CommandSubject,
        command: &ParsedCommand,
        context: CommandContext,
        now: Timestamp,
    ) -> Result<(), String> {
        let (mut run, row) = match subject {
            CommandSubject::Unfinished(id) => {
                let run = self.touch(id).ok_or("the event's stored state cannot be read")?;
                run.advance(now);
                // A timeout may have ended the run just now, and a restart needs it stored first.
                if run.status.has_ended() {
                    return Err(format!(
                        "the event has just ended {}; give the command again",
                        run.status
                    ));
                }
                apply_command(run, command, context, now)?;
                let freed = command.release.then(|| (run.identity.eventid.clone(), None));
                self.tick.uniques.freed.extend(freed);
                return Ok(());
            }
            CommandSubject::Ended(run) => (*run, None),
            CommandSubject::Stateless(event) => {
                let mut run = self.begin_after_loss(event, NO_STATE, now);
                // Whoever gives the command needs no alert.
                run.take_alerts();
                (run, None)
            }
            CommandSubject::Waiting(event) => {
                let row = event.id;
                let mut run = self.begin(event, now);
                run.request.turn = Some(row);
                (run, Some(row))
            }
        };
        run.advance(now);
        apply_command(&mut run, command, context, now)?;
        self.tick
            .uniques
            .freed
            .extend(command.release.then(|| (run.identity.eventid.clone(), None)));
        match row {
            Some(row) => self.tick.taken.push(row),
            None => self.tick.reopened.extend(run.is_stored().then_some(run.identity.id)),
        }
        self.insert(run);
        Ok(())
    }
}
