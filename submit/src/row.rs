//! An event as a row, and its INSERT. Rowcall's own crates submit through these too.

use chrono::{DateTime, SecondsFormat, Utc};
use rowcall_common::submission::{self, Submission};
use rowcall_common::text::{self, quoted};
use rowcall_common::{Params, limits};
use rowcall_schema::Dialect;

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
        if matches!(dialect, Dialect::MySql) && too_late {
            return Err("MySQL and MariaDB hold no runat after 2038-01-19".to_owned());
        }
        self.params.validate().map_err(|error| error.to_string())
    }
}

/// The INSERT of one event. It needs no right but INSERT, and a repeated id does not abort the
/// transaction.
pub struct Insert<'a> {
    /// It has a `?` for each of the [`values`](Self::values).
    pub sql: String,
    event: &'a NewEvent,
    params: String,
    runat: Option<String>,
}

/// A value for one `?` of the INSERT.
pub enum Value<'a> {
    Text(Option<&'a str>),
    Int(i64),
}

impl<'a> Insert<'a> {
    /// Fails if one of the event's values is past its limit.
    pub fn new(dialect: Dialect, event: &'a NewEvent) -> Result<Self, String> {
        event.check(dialect)?;
        let runat = event.runat.map(|time| time.max(DateTime::UNIX_EPOCH + chrono::Days::new(1)));
        let runat = runat.map(|time| match dialect {
            Dialect::MySql => format!("{}.{:06}", time.timestamp(), time.timestamp_subsec_micros()),
            Dialect::Postgres | Dialect::Sqlite => {
                time.to_rfc3339_opts(SecondsFormat::Micros, true)
            }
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

    pub fn values(&self) -> [Value<'_>; 7] {
        let NewEvent { eventid, nodemapid, weight, priority, description, .. } = self.event;
        [
            Value::Text(Some(eventid)),
            Value::Text(Some(nodemapid)),
            Value::Text(Some(&self.params)),
            Value::Int(i64::from(*weight)),
            Value::Int(i64::from(*priority)),
            Value::Text(description.as_deref()),
            Value::Text(self.runat.as_deref()),
        ]
    }
}
