//! What a server says besides results and errors: PostgreSQL's notices and MySQL's warnings.
//!
//! sqlx hands a notice to nobody, and only logs it. So work that wants its notices runs under a
//! subscriber of its own, which takes those records and no others.

use std::fmt;
use std::sync::LazyLock;

use sqlx::{Executor, MySqlConnection, Row};
use tracing::field::Field;
use tracing::instrument::WithSubscriber;
use tracing::span::{Attributes, Id, Record};
use tracing::{Dispatch, Event, Level, Metadata, Subscriber};

tokio::task_local! {
    static PRINT: Box<dyn Fn(&str) + Send + Sync>;
}

/// There is only one, because making a subscriber has every place that logs looked at again.
static NOTICES: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(Notices));

/// Runs work in a source, and gives `print` each notice or warning as a line, when it arrives.
pub async fn with_notices<T>(
    print: impl Fn(&str) + Send + Sync + 'static,
    work: impl Future<Output = T>,
) -> T {
    PRINT.scope(Box::new(print), work.with_subscriber(NOTICES.clone())).await
}

fn print(severity: &str, text: impl fmt::Display) {
    let _ = PRINT.try_with(|print| print(&format!("{severity}: {text}\n")));
}

/// Prints the warnings of the last statement, if anybody wants them. MariaDB keeps them until a
/// statement uses a table, so those that equal `previous` are not printed again.
pub(super) async fn print_warnings(
    connection: &mut MySqlConnection,
    previous: &mut Vec<(String, String)>,
) -> sqlx::Result<()> {
    if PRINT.try_with(|_| ()).is_err() {
        return Ok(());
    }
    let mut warnings = Vec::new();
    for row in connection.fetch_all(sqlx::raw_sql("SHOW WARNINGS")).await? {
        let text = |index| row.try_get_unchecked::<&[u8], _>(index).map(String::from_utf8_lossy);
        warnings.push((format!("{} {}", text(0)?, text(1)?), text(2)?.into_owned()));
    }
    if warnings != *previous {
        warnings.iter().for_each(|(severity, text)| print(severity, text));
    }
    *previous = warnings;
    Ok(())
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

/// Prints the one field of a notice's record, after this severity.
struct NoticeText(&'static str);

impl tracing::field::Visit for NoticeText {
    fn record_str(&mut self, _: &Field, text: &str) {
        print(self.0, text);
    }

    fn record_debug(&mut self, _: &Field, text: &dyn fmt::Debug) {
        print(self.0, format_args!("{text:?}"));
    }
}
