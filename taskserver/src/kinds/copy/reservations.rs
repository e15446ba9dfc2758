//! Keeps two copies that run at once from putting their files under one name.

use std::sync::Arc;

use rowcall_common::text::quoted;
use rowcall_common::{Text, Timestamp};
use rowcall_datasource::{Claim, CommitKey};
use rowcall_location::LocatedFile;
use rowcall_record::{Result, fail};
use serde::{Deserialize, Serialize};

use super::CopyTask;
use crate::attempt::Attempt;

/// After this long, a reservation is that of a task which died and was never run again.
const EXPIRY_SECONDS: i64 = 3600;

#[derive(Serialize, Deserialize)]
struct Reservation {
    task: String,
    event: Text,
    path: String,
    second: i64,
}

fn read(payload: Option<&String>) -> Option<Reservation> {
    serde_json::from_str(payload?).ok()
}

impl CopyTask {
    /// Refuses a file that another task of the same split delivers, since one would replace the other.
    pub(super) fn refuse_shared_targets(
        &self,
        attempt: &Arc<Attempt>,
        targets: &[LocatedFile],
    ) -> Result<()> {
        let (task, own) = (&attempt.task, attempt.task.path());
        let Some((step, _)) = own.split_once('[').filter(|_| self.replaces) else { return Ok(()) };
        let claim = |file: &LocatedFile| {
            let (name, generation) = (&task.work.name, task.spec.generation);
            let what = format!("copy to {generation} {step} {name} {}", file.address());
            Claim { key: CommitKey::of_claim(task, &what), owner: own.clone(), replaces: None }
        };
        let claims: Vec<_> = targets.iter().map(claim).collect();
        let owners = self.ask(attempt, async |it| it.claim_all(&claims).await)?;
        for (file, owner) in targets.iter().zip(owners) {
            if let Some(other) = owner.filter(|it| *it != own) {
                fail!("{other} delivers {} too; put the split's parameter into to", file.name);
            }
        }
        Ok(())
    }

    /// Publishes while no other copy that replaces nothing may use these names. Without that, two
    /// could both find a name free.
    pub(super) fn while_reserved(
        &self,
        attempt: &Arc<Attempt>,
        targets: &[LocatedFile],
        publish: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if self.replaces {
            return publish();
        }
        let (task, second) = (&attempt.task, Timestamp::on_this_host().second());
        let own = Reservation {
            task: task.key(),
            event: task.work.eventid.clone(),
            path: task.path(),
            second,
        };
        let payload = serde_json::to_string(&own)?;
        let keys: Vec<_> =
            targets.iter().map(|it| CommitKey::of_address("reserved", &it.address())).collect();
        let earlier = self.ask(attempt, async |it| it.owners(&Vec::from_iter(&keys)).await)?;
        let is_void = |payload: &String| {
            read(Some(payload))
                .is_none_or(|it| it.task == own.task || second - it.second > EXPIRY_SECONDS)
        };
        let claim = |(key, earlier): (&CommitKey, Option<String>)| Claim {
            key: key.clone(),
            owner: payload.clone(),
            replaces: earlier.filter(is_void),
        };
        let claims: Vec<_> = keys.iter().zip(earlier).map(claim).collect();
        let owners = self.ask(attempt, async |it| it.claim_all(&claims).await)?;
        let is_own = |owner: &Option<String>| owner.as_ref() == Some(&payload);
        let result = targets.iter().zip(&owners).find(|it| !is_own(it.1)).map_or_else(publish, |it| {
            let by = read(it.1.as_ref()).map(|it| format!(" ({} of {})", it.path, quoted(&it.event)));
            fail!(
                "another task{} is delivering {} too; give each its own name in to, or restart once \
                 that file has been fetched",
                by.unwrap_or_default(),
                it.0.name
            )
        });
        let reserved: Vec<_> =
            keys.iter().zip(&owners).filter(|it| is_own(it.1)).map(|it| it.0).collect();
        result.and(self.ask(attempt, async |it| it.drop_claims(&reserved).await))
    }
}
