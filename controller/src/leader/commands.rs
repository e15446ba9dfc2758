//! Reading operators' commands, and finding the events that they are for.

use rowcall_common::operator::{ACCEPTED, Command, Verb};
use rowcall_common::task::{AttemptRef, Task};
use rowcall_common::text;
use rowcall_store::{ClaimRow, Error, Result};
use rustc_hash::FxHashSet;

use super::Leader;
use crate::engine::CommandSubject;
use crate::lookup::{self, FoundEvent};
use crate::run::{ParsedCommand, Run};

const LOCKED: &str =
    "another session has locked the event's row in bt_events; end its transaction first";

impl Leader<'_> {
    pub(super) async fn take_commands(&mut self) -> Result<()> {
        let mut events = FxHashSet::default();
        for (id, command) in self.store.waiting_commands(self.poller.skips_locked()).await? {
            // The next command for an event must find this one's effects in the tables.
            if !events.insert(command.eventid.trim().to_owned()) {
                continue;
            }
            let result = match self.apply(&command).await {
                Err(error) if error.is_unreadable() => Err(error.to_string()),
                result => result?,
            };
            let result =
                result.map_or_else(|refusal| text::message(&refusal), |()| ACCEPTED.into());
            if !self.options.is_temporary {
                let Command { eventid, command, target, issuer, .. } = &command;
                tracing::info!(event = ?eventid, ?command, ?target, ?issuer, ?result, "an operator's command");
            }
            self.engine.tick.results.push((id, result));
        }
        Ok(())
    }

    /// The inner error says why the command is refused.
    async fn apply(&mut self, row: &Command) -> Result<Result<(), String>> {
        let (eventid, command) = match ParsedCommand::parse(row) {
            Ok(command) => (row.eventid.trim(), command),
            Err(refusal) => return Ok(Err(refusal)),
        };
        let reruns = matches!(command.verb, Verb::Resume | Verb::Restart);
        let mut claims = None;
        if reruns || command.verb == Verb::Abandon {
            let claims = claims.insert(self.store.claims().await?);
            if let Some(refusal) = self.stray_task(eventid, claims) {
                return Ok(Err(refusal));
            }
        }
        let subject = match self.find_subject(&row.eventid, &command).await? {
            Ok(subject) => subject,
            // The values of `unique_by` outlast a purge of their event.
            Err(refusal)
                if command.release
                    && refusal == lookup::unknown_event(&row.eventid)
                    && self.store.has_unique_rows(eventid).await? =>
            {
                self.engine.tick.uniques.freed.push((eventid.into(), None));
                return Ok(Ok(()));
            }
            Err(refusal) => return Ok(Err(refusal)),
        };
        // An event can stop only once all its tasks are accounted for.
        self.reconciled.take_if(|_| command.verb == Verb::Stop);
        let (ended, has_lost_amendments) = match &subject {
            CommandSubject::Ended(run) => (Some(&**run), run.has_lost_amendments()),
            CommandSubject::Unfinished(id) => {
                (None, self.engine.run(*id).is_some_and(Run::has_lost_amendments))
            }
            CommandSubject::Stateless(_) => (None, true),
            CommandSubject::Waiting(_) => (None, false),
        };
        let undos = &self.options.local_undos;
        let mut context =
            lookup::command_context(self.store, &mut self.plans, &command, ended, undos).await?;
        if reruns && has_lost_amendments {
            let past = self.store.commands_of(eventid).await?;
            let amends = |it: &Command| {
                !it.params.trim().is_empty() && Verb::parse(&it.command) != Some(Verb::Skip)
            };
            context.was_amended = past.iter().any(|it| it.was_accepted() && amends(&it.command));
        }
        if ended.is_none() && matches!(command.verb, Verb::Kill | Verb::Skip | Verb::Abandon) {
            context.running = self.running_attempts(command.verb, claims).await?;
        }
        Ok(self.engine.command(subject, &command, context, self.now()))
    }

    async fn find_subject(
        &mut self,
        eventid: &str,
        command: &ParsedCommand,
    ) -> Result<Result<CommandSubject, String>> {
        let Self { store, plans, .. } = self;
        let mut found = lookup::find(store, eventid).await?;
        if found.is_none() {
            found = lookup::find(store, eventid.trim()).await?;
        }
        Ok(Ok(match found {
            Some(FoundEvent::Taken(head)) if self.engine.run(head.run).is_some() => {
                CommandSubject::Unfinished(head.run)
            }
            Some(FoundEvent::Taken(head)) => {
                let id = head.run;
                let run = match lookup::load_run(store, plans, *head, &command.scopes()).await {
                    Err(error @ Error::Damaged { .. }) if command.verb == Verb::Abandon => {
                        self.replace_unreadable(id, &error).await?.ok_or(error)?
                    }
                    Err(error @ Error::Damaged { .. }) => {
                        return Ok(Err(format!("{error}; ABANDON the event, and submit it anew")));
                    }
                    run => run?,
                };
                CommandSubject::Ended(Box::new(run))
            }
            Some(FoundEvent::Waiting(row)) if row.was_taken => {
                CommandSubject::Stateless(lookup::incoming_event(store, plans, row).await?)
            }
            Some(FoundEvent::Waiting(row)) if row.waiting && !row.has_rectime => {
                if store.is_event_locked(row.id).await? {
                    return Ok(Err(LOCKED.to_owned()));
                }
                CommandSubject::Waiting(lookup::incoming_event(store, plans, row).await?)
            }
            _ => return Ok(Err(lookup::unknown_event(eventid))),
        }))
    }

    /// The refusal to give while a task of the event is still running from before a loss of state.
    fn stray_task(&self, eventid: &str, claims: &[ClaimRow]) -> Option<String> {
        let is_stray = |it: &&Task| it.work.eventid == eventid && !self.engine.awaits(&it.id());
        let (task, server) = claims
            .iter()
            .find_map(|it| Some((it.tasks.iter().find(is_stray)?.path(), &it.server)))?;
        Some(format!(
            "{task} is still running on {server}, though the event's state does not show it; wait \
             for it, or STOP the event, which ends it"
        ))
    }

    /// The claimed attempts, sorted. Reads the claims unless they are given.
    async fn running_attempts(
        &mut self,
        verb: Verb,
        claims: Option<Vec<ClaimRow>>,
    ) -> Result<Vec<AttemptRef>> {
        let claims = if let Some(claims) = claims { claims } else { self.store.claims().await? };
        // A task that only waits may be skipped as if it had not started.
        let servers = if verb == Verb::Skip { self.store.live_servers().await? } else { vec![] };
        let mut running = Vec::new();
        for claim in &claims {
            let server = servers.iter().map(|row| &row.server).find(|it| it.id == claim.serverid);
            let works = |it: &&Task| server.is_none_or(|by| !by.weightless.contains(&it.work.name));
            running.extend(claim.tasks.iter().filter(works).map(Task::id));
        }
        running.sort_unstable();
        Ok(running)
    }
}
