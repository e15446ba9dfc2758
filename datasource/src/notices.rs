//! What a server says besides results and errors: PostgreSQL's notices and MySQL's warnings.
//!
//! sqlx only logs a notice. So work that wants its notices runs under a `tracing` subscriber of
//! its own, which takes those events and no others.

use std::fmt;
use std::sync::LazyLock;

use tracing::field::Field;
use tracing::instrument::WithSubscriber;
use tracing::span::{Attributes, Id, Record};
use tracing::{Dispatch, Event, Level, Metadata, Subscriber};

tokio::task_local! {
    static PRINT: Box<dyn Fn(&str) + Send + Sync>;
}

/// It is shared, because `tracing` re-evaluates every call site whenever a subscriber is made.
static NOTICES: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(Notices));

/// Runs work in a source, and gives `print` each notice or warning as a line, when it arrives.
pub async fn with_notices<T>(
    print: impl Fn(&str) + Send + Sync + 'static,
    work: impl Future<Output = T>,
) -> T {
    PRINT.scope(Box::new(print), work.with_subscriber(NOTICES.clone())).await
}

/// Whether the work under way runs inside [`with_notices`].
pub(crate) fn are_wanted() -> bool {
    PRINT.try_with(|_| ()).is_ok()
}

pub(crate) fn print(severity: &str, text: impl fmt::Display) {
    let _ = PRINT.try_with(|print| print(&format!("{severity}: {text}\n")));
}

struct Notices;

impl Subscriber for Notices {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "sqlx::postgres::notice"
    }

    fn event(&self, event: &Event<'_>) {
        let severity = match *event.metadata().level() {
            Level::ERROR => "ERROR",
            Level::WARN => "WARNING",
            Level::INFO => "NOTICE",
            Level::DEBUG => "DEBUG",
            Level::TRACE => "INFO",
        };
        event.record(&mut NoticeText(severity));
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

/// Prints the one field of a notice's event, after this severity.
struct NoticeText(&'static str);

impl tracing::field::Visit for NoticeText {
    fn record_str(&mut self, _: &Field, text: &str) {
        print(self.0, text);
    }

    fn record_debug(&mut self, _: &Field, text: &dyn fmt::Debug) {
        print(self.0, format_args!("{text:?}"));
    }
}
