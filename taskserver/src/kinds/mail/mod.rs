//! The kind `mail`: sends one message through the server of the settings.

mod attachments;
mod smtp;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use lettre::Message;
use lettre::message::{Mailbox, Mailboxes, MultiPart, SinglePart};
use rowcall_chunk::config::Names;
use rowcall_common::task::{Effect, Outcome};
use rowcall_common::template::Template;
use rowcall_common::text::{clean, quoted, shorten};
use rowcall_common::{Params, Reread};
use rowcall_config::{FileError, MailServer, MailSettings};
use rowcall_location::PathTemplate;
use serde::Deserialize;
use toml::Spanned;

use self::smtp::{Envelope, SendError};
use super::{ServerContext, TaskKind, effect_without_commit_records};
use crate::attempt::{Attempt, AttemptResult};
use crate::definitions::Definition;

const SUBJECT_BYTES: usize = 500;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MailConfig {
    to: Spanned<Names>,
    cc: Option<Spanned<Names>>,
    subject: String,
    #[serde(default)]
    text: String,
    attach: Option<Names>,
    location: Option<String>,
    root: Option<String>,
    #[serde(default)]
    idempotent: bool,
}

struct Mail {
    settings: MailSettings,
    to: Reread<Vec<Mailbox>>,
    cc: Reread<Vec<Mailbox>>,
    subject: Template,
    text: Template,
    attach: Vec<PathTemplate>,
    idempotent: bool,
}

pub(super) fn build(definition: &Definition<'_>) -> Result<Arc<dyn TaskKind>, FileError> {
    let MailConfig { to, cc, subject, text, attach, location, root, idempotent } =
        definition.parse()?;
    let settings = definition.settings.mail.clone();
    let checked = settings.server().and_then(|it| sender(&it));
    checked.map_err(|cause| definition.fault(definition.span(), cause))?;
    let at = to.span();
    let (first, to) = recipients(definition, to)?;
    if first.is_empty() {
        return Err(definition.fault(at, "to must name a recipient"));
    }
    let cc = cc.map(|it| recipients(definition, it)).transpose()?;
    let cc = cc.map_or_else(|| Reread::fixed(Vec::new()), |it| it.1);
    let path = |it: String| definition.path(&it, root.as_deref(), location.as_deref());
    let attach = attach.into_iter().flat_map(Vec::from).map(path).collect::<Result<_, _>>()?;
    let (subject, text) = (Template::new(&subject), Template::new(&text));
    Ok(Arc::new(Mail { settings, to, cc, subject, text, attach, idempotent }))
}

/// Whoever submits an event chooses its parameters, so a parameter may not choose a recipient.
fn recipients(
    definition: &Definition<'_>,
    list: Spanned<Names>,
) -> Result<(Vec<Mailbox>, Reread<Vec<Mailbox>>), FileError> {
    let (at, list) = (list.span(), Vec::from(list.into_inner()));
    definition.reread(at, move |variables| {
        let mut all = Vec::new();
        for text in &list {
            if Template::new(text).first_name().is_some() {
                let cause = "a parameter cannot name a recipient; take one from a ${VARIABLE}";
                return Err(cause.to_owned());
            }
            let parsed = variables.expand(text, |_, it| it.to_owned())?.parse::<Mailboxes>();
            all.extend(parsed.map_err(|_| no_address(&quoted(text)))?);
        }
        Ok(all)
    })
}

fn no_address(what: &str) -> String {
    format!("{what} is no address, such as ops@example.com or Operations <ops@example.com>")
}

fn sender(server: &MailServer<'_>) -> Result<Mailbox, String> {
    server.from.parse().map_err(|_| no_address("mail.from"))
}

impl TaskKind for Mail {
    fn effect(&self) -> Effect {
        effect_without_commit_records(self.idempotent)
    }

    fn run<'a>(
        &'a self,
        attempt: &'a Arc<Attempt>,
        _: &'a ServerContext,
    ) -> BoxFuture<'a, AttemptResult> {
        Box::pin(async move {
            tokio::task::yield_now().await;
            let (envelope, message, id) =
                match attempt.end.run_until_cancelled(self.prepare(attempt)).await {
                    Some(Ok(prepared)) if attempt.confirm_claim().await => prepared,
                    Some(Err(cause)) => return AttemptResult::failed(Effect::None, cause),
                    _ => return AttemptResult::stopped(Effect::None),
                };
            self.send(envelope, &message, id, attempt).await
        })
    }
}

impl Mail {
    /// Does all that can be repeated. Also returns the Message-ID, which all attempts share.
    async fn prepare(&self, attempt: &Attempt) -> Result<(Envelope, Message, String), String> {
        let server = self.settings.server()?;
        let from = sender(&server)?;
        let id = format!("<{}@{}>", attempt.task.key(), from.email.domain());
        let message = self.compose(from, id.clone(), attempt).await?;
        let envelope = Envelope::open(&server, &message).await;
        let MailServer { host, port, .. } = server;
        let unsent = |cause| format!("nothing was sent to the mail server {host}:{port}: {cause}");
        Ok((envelope.map_err(unsent)?, message, id))
    }

    async fn compose(
        &self,
        from: Mailbox,
        id: String,
        attempt: &Attempt,
    ) -> Result<Message, String> {
        let params = attempt.task.template_params();
        let subject = self.subject.fill_with(&params, str::to_owned)?;
        let subject = shorten(&subject, SUBJECT_BYTES).replace(char::is_control, " ");
        let text = self.text.fill_with(&params, str::to_owned)?;
        let mut head = Message::builder().from(from).subject(subject.trim()).message_id(Some(id));
        head = self.to.read()?.into_iter().fold(head, |head, it| head.to(it));
        head = self.cc.read()?.into_iter().fold(head, |head, it| head.cc(it));
        let paths: Vec<_> = self.attach.iter().map(|it| it.until(&attempt.end)).collect();
        let files = tokio::task::spawn_blocking(move || attachments::read(&paths, &params));
        let files = files.await.map_err(|error| error.to_string())??;
        let text = SinglePart::plain(clean(&text).into_owned());
        let message = if files.is_empty() {
            head.singlepart(text)
        } else {
            let parts = MultiPart::mixed().singlepart(text);
            head.multipart(files.into_iter().fold(parts, MultiPart::singlepart))
        };
        message.map_err(|error| error.to_string())
    }

    async fn send(
        &self,
        mut envelope: Envelope,
        message: &Message,
        id: String,
        attempt: &Attempt,
    ) -> AttemptResult {
        attempt.print(&format!("sending {id}\n"));
        match attempt.end.run_until_cancelled(envelope.send(message)).await {
            Some(Ok(answer)) => {
                attempt.print(&format!("the mail server has accepted it: {answer}\n"));
                envelope.close().await;
                AttemptResult::completed(Params::from_iter([("message_id", id)]))
            }
            Some(Err(SendError::Refused(cause))) => {
                AttemptResult::failed(Effect::None, format!("the mail server refused {cause}"))
            }
            Some(Err(SendError::InDoubt(cause))) => {
                AttemptResult::new(Outcome::Lost, self.effect())
                    .with_message(format!("the mail server may have taken {id}: {cause}"))
            }
            None => AttemptResult::stopped(self.effect()),
        }
    }
}
