//! Writes a log to a file too, once it is so long that the database will leave its middle out.

use rowcall_location::LogWriter;
use rowcall_store::hostname;

use crate::attempt::Attempt;
use crate::lock;

/// It has a lock of its own, so that a slow disk cannot hold up the heartbeat, which reads the log.
#[derive(Default)]
pub(crate) enum LogFile {
    #[default]
    Unneeded,
    Open(Box<LogWriter>),
    Failed(Box<str>),
    Closed,
}

impl Attempt {
    /// Adds text whose secrets have been masked.
    pub fn append_to_log(&self, text: &str) {
        if let Some(outer) = &self.outer {
            outer.append_to_log(text);
            return lock(&self.log).push(text);
        }
        let text = rowcall_common::text::clean(text);
        let mut file = lock(&self.log_file);
        if let Err(error) = self.write_to_file(&mut file, &text) {
            *file = LogFile::Failed(error.to_string().into());
        }
        lock(&self.log).push(&text);
    }

    fn write_to_file(&self, file: &mut LogFile, text: &str) -> std::io::Result<()> {
        if matches!(file, LogFile::Unneeded) && !lock(&self.log).has_room_for(text) {
            let mut writer = self.membership.logs.create(&self.task, &hostname())?;
            let so_far = {
                let mut log = lock(&self.log);
                log.whole = Some(writer.log.clone().into());
                log.end()
            };
            writer.write(&so_far)?;
            *file = LogFile::Open(writer.into());
        }
        if let LogFile::Open(writer) = file { writer.write(text) } else { Ok(()) }
    }

    /// Ends the file, if there is one, and puts it where it is kept. A failure is told at the log's
    /// end, which is never left out.
    pub async fn finish_log(&self) {
        let file = std::mem::replace(&mut *lock(&self.log_file), LogFile::Closed);
        let cause = match file {
            LogFile::Unneeded | LogFile::Closed => return,
            LogFile::Failed(cause) => cause.into(),
            LogFile::Open(writer) => {
                // The attempt's own token is cancelled after a timeout, when a log is wanted most.
                let end = self.membership.end.clone();
                match tokio::task::spawn_blocking(move || writer.finish(&end)).await {
                    Ok(Err(error)) => error.to_string(),
                    _ => return,
                }
            }
        };
        self.print(&format!("\n[the whole log cannot be kept: {cause}]\n"));
    }
}
