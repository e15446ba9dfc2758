//! Inserting an event, on Rowcall's connection or inside an application's own transaction.

use chrono::{DateTime, SecondsFormat, Utc};
use rowcall_common::submission::{self, Submission};
use rowcall_common::text::{self, quoted};
use rowcall_common::{Params, limits};
use sqlx::{MySqlConnection, PgConnection, QueryBuilder, SqliteConnection};

use crate::backoff::Doubt;
use crate::sql::{Arg, Existing, Table, args};
use crate::{Dialect, Error, Result, Store, Topic};

/// The last second of MySQL's `TIMESTAMP`. A later `runat` would become NULL, and run at once.
const LAST_MYSQL_SECOND: i64 = i32::MAX as i64;

/// A row for `bt_events`.
#[derive(Clone, Debug)]
pub struct NewEvent {
    pub eventid: String,
    pub nodemapid: String,
    pub params: Params,
    pub weight: u32,
    pub priority: i32,
    pub runat: Option<DateTime<Utc>>,
    pub description: Option<String>,
}

/// Why an event was not inserted.
#[derive(Debug, thiserror::Error)]
pub enum SubmitError {
    /// A value is past its limit. The database was not asked, so the transaction is unharmed.
    #[error("{0}")]
    Unfit(String),
    /// The INSERT failed.
    #[error(transparent)]
    Database(#[from] sqlx::Error),
}

/// The INSERT, in which a repeated id is no error that aborts the transaction. It needs no right
/// but INSERT.
struct Insert<'a> {
    event: &'a NewEvent,
    sql: String,
    params: String,
    runat: Option<String>,
}

impl<'a> Insert<'a> {
    fn new(dialect: Dialect, event: &'a NewEvent) -> Result<Self, String> {
        event.check(dialect)?;
        let runat = event.runat.map(|time| time.max(DateTime::UNIX_EPOCH + chrono::Days::new(1)));
        let runat = runat.map(|time| match dialect {
            Dialect::MySql => format!("{}.{:06}", time.timestamp(), time.timestamp_subsec_micros()),
            _ => time.to_rfc3339_opts(SecondsFormat::Micros, true),
        });
        let (time, duplicate) = match dialect {
            Dialect::Postgres => ("CAST(? AS timestamptz)", "ON CONFLICT DO NOTHING"),
            Dialect::MySql => ("FROM_UNIXTIME(CAST(? AS DECIMAL(20, 6)))", ""),
            Dialect::Sqlite => ("?", "ON CONFLICT DO NOTHING"),
        };
        let sql = format!(
            "INSERT INTO bt_events (eventid, nodemapid, params, weight, priority, description, runat) \
             VALUES (?, ?, ?, ?, ?, ?, {time}) {duplicate}"
        );
        Ok(Self { event, sql, params: event.params.to_string(), runat })
    }

    fn args(&self) -> [Arg<'_>; 7] {
        let NewEvent { eventid, nodemapid, weight, priority, description, .. } = self.event;
        args![
            eventid,
            nodemapid,
            &self.params,
            *weight,
            i64::from(*priority),
            description.as_deref(),
            self.runat.as_deref()
        ]
    }
}

impl TryFrom<Submission> for NewEvent {
    type Error = String;

    fn try_from(given: Submission) -> Result<Self, String> {
        let plain = Self::of_map(given.nodemapid.trim().to_owned());
        let description = submission::note("description", given.description)?;
        Ok(Self {
            eventid: given.eventid.unwrap_or(plain.eventid),
            params: submission::params(given.params)?,
            priority: given.priority.unwrap_or(plain.priority),
            weight: given.weight.unwrap_or(plain.weight),
            runat: given.runat.map(|it| it.0.to_utc()),
            description: (!description.is_empty()).then(|| text::clean(&description).into_owned()),
            ..plain
        })
    }
}

impl NewEvent {
    /// An event of this map, with an id made of the map's, the time and a random number.
    pub fn of_map(nodemapid: String) -> Self {
        let random = uuid::Uuid::new_v4().as_fields().0;
        let suffix = format!("-{}-{random:08x}", Utc::now().format("%Y%m%d-%H%M%S"));
        let prefix: String = nodemapid.chars().take(limits::ID_CHARS - suffix.len()).collect();
        Self {
            eventid: prefix + &suffix,
            nodemapid,
            params: Params::new(),
            weight: 1,
            priority: 0,
            runat: None,
            description: None,
        }
    }

    /// Says which value is past its limit, if one is.
    pub fn check(&self, dialect: Dialect) -> Result<(), String> {
        for (what, id) in [("event", &self.eventid), ("map", &self.nodemapid)] {
            let blank = id.trim().is_empty() || id.trim() != id;
            if blank || id.chars().count() > limits::ID_CHARS || id.contains('\0') {
                return Err(format!(
                    "{} is no {what} id: use 1 to {} characters, with no blank at either end",
                    quoted(id),
                    limits::ID_CHARS
                ));
            }
        }
        if self.weight > limits::COUNT {
            return Err(format!("the weight {} is over {}", self.weight, limits::COUNT));
        }
        let too_late = self.runat.is_some_and(|time| time.timestamp() >= LAST_MYSQL_SECOND);
        if dialect == Dialect::MySql && too_late {
            return Err("MySQL and MariaDB hold no runat after 2038-01-19".to_owned());
        }
        self.params.validate().map_err(|error| error.to_string())
    }
}

impl Store {
    /// Inserts the event. It returns `false` if one of that id exists already, or which of its
    /// values is past a limit.
    pub async fn submit(&mut self, event: &NewEvent) -> Result<Result<bool, String>> {
        let insert = match Insert::new(self.dialect, event) {
            Ok(insert) => insert,
            Err(cause) => return Ok(Err(cause)),
        };
        let mut doubt = Doubt::default();
        loop {
            let inserted = match self.insert_event(&insert).await {
                // The row is the earlier try's, unless it can be seen to differ.
                Ok(false) if doubt.is_open() => match self.clash(event).await {
                    Err(error) if error.is_denied() => Ok(true),
                    clash => clash.map(|clash| clash.is_none()),
                },
                inserted => inserted,
            };
            match inserted {
                Ok(inserted) => return Ok(Ok(inserted)),
                Err(error) => doubt.repeat_after(error).await?,
            }
        }
    }

    async fn insert_event(&mut self, insert: &Insert<'_>) -> Result<bool> {
        let mut tx = self.begin().await?;
        match tx.execute(&insert.sql, &insert.args()).await {
            Err(error) if error.is_duplicate() => Ok(false),
            Err(error) => Err(error),
            Ok(0) => tx.roll_back().await.map(|()| false),
            Ok(_) => tx.commit(&[Topic::Inputs]).await.map(|()| true).map_err(Error::of_commit),
        }
    }

    /// Why the event is no mere repeat of the one that has its id.
    pub async fn clash(&mut self, event: &NewEvent) -> Result<Option<String>> {
        let difference = match self.submitted(&event.eventid).await? {
            Some((map, _)) if map != event.nodemapid => format!("the map {}", quoted(&map)),
            Some((_, params)) if params != event.params => "other parameters".to_owned(),
            _ => return Ok(None),
        };
        let id = quoted(&event.eventid);
        Ok(Some(format!("event {id} exists already, with {difference}; choose another id")))
    }

    /// Stores what could not become an event as one that is rejected for this cause, so that
    /// operators see it where they see all else. It is safe to repeat.
    pub async fn set_aside(&mut self, eventid: &str, cause: &str, excerpt: &str) -> Result<()> {
        const REFUSED: Table<4> = Table {
            name: "bt_events",
            columns: ["eventid", "nodemapid", "refusal", "description"],
            keys: 1,
        };
        let (cause, excerpt) = (text::message(cause), text::clean(excerpt));
        let excerpt = text::shorten(&excerpt, limits::NOTE_BYTES);
        let mut tx = self.begin().await?;
        tx.write_rows(&REFUSED, Existing::Keep, &[args![eventid, "", &cause, &*excerpt]]).await?;
        tx.commit(&[Topic::Inputs]).await
    }
}

/// An application's own sqlx connection or transaction, on any of the three drivers.
pub trait Connection: Send {
    #[doc(hidden)]
    fn insert_event(
        &mut self,
        event: &NewEvent,
    ) -> impl Future<Output = Result<bool, SubmitError>> + Send;
}

macro_rules! connection {
    ($connection:ty, $dialect:ident) => {
        impl Connection for $connection {
            async fn insert_event(&mut self, event: &NewEvent) -> Result<bool, SubmitError> {
                let insert = Insert::new(Dialect::$dialect, event).map_err(SubmitError::Unfit)?;
                let mut query = QueryBuilder::new("");
                let mut args = insert.args().into_iter();
                for piece in insert.sql.split('?') {
                    query.push(piece);
                    match args.next() {
                        Some(Arg::Text(text)) => query.push_bind(text),
                        Some(Arg::Int(number)) => query.push_bind(number),
                        _ => break,
                    };
                }
                // Unnamed, so that it also works behind a pooler.
                match query.build().persistent(false).execute(self).await {
                    Err(sqlx::Error::Database(error)) if error.is_unique_violation() => Ok(false),
                    result => Ok(result?.rows_affected() == 1),
                }
            }
        }
    };
}

connection!(PgConnection, Postgres);
connection!(MySqlConnection, MySql);
connection!(SqliteConnection, Sqlite);

impl<DB: sqlx::Database<Connection: Connection>> Connection for sqlx::Transaction<'_, DB> {
    async fn insert_event(&mut self, event: &NewEvent) -> Result<bool, SubmitError> {
        (**self).insert_event(event).await
    }
}
