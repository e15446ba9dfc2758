//! Which exit codes of a command are a success, and which are worth another attempt.

use std::process::ExitStatus;

use super::may_have_stopped_early;

#[derive(Default)]
pub(super) struct ExitCodes {
    /// Without a list, only 0 is a success.
    ok: Option<Vec<u8>>,
    /// Without a list, every failure is worth another attempt.
    retry: Option<Vec<u8>>,
}

fn is_among(status: ExitStatus, codes: &[u8]) -> bool {
    codes.iter().any(|code| status.code() == Some((*code).into()))
}

impl ExitCodes {
    pub fn new(
        ok: Option<Vec<u8>>,
        retry: Option<Vec<u8>>,
        script: Option<&str>,
    ) -> Result<Self, String> {
        let successes = ok.as_deref().unwrap_or(&[0]);
        let cuts_script_short = |code: &&u8| {
            let may_stop =
                |it: &str| may_have_stopped_early(it, (**code).into()) && !it.contains("set +e");
            **code != 0 && script.is_some_and(may_stop)
        };
        if successes.is_empty() {
            return Err("ok_exit is empty, so the command could never succeed".to_owned());
        } else if let Some(code) = retry.iter().flatten().find(|it| successes.contains(it)) {
            return Err(format!("retry_exit has {code}, which is a success"));
        } else if let Some(code) = successes.iter().find(cuts_script_short) {
            return Err(format!(
                "ok_exit has {code}, but a shell script stops at the first command that exits with \
                 it, and the rest would never run. Give the command a task of its own, or begin \
                 the script with `set +e` and end it with the code that it is to have"
            ));
        }
        Ok(Self { ok, retry })
    }

    pub fn is_success(&self, status: ExitStatus) -> bool {
        is_among(status, self.ok.as_deref().unwrap_or(&[0]))
    }

    /// The code, if the definition makes it an output.
    pub fn output(&self, status: ExitStatus) -> Option<i32> {
        self.ok.as_ref().and(status.code())
    }

    pub fn is_final(&self, status: ExitStatus) -> bool {
        self.retry.as_ref().is_some_and(|codes| !is_among(status, codes))
    }
}
