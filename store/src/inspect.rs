//! Listings for people. None reads more of the history than it shows.

use rowcall_common::{EventStatus, Params, Text};

use crate::sql::args;
use crate::{LiveStatus, Result, RunPart, Store};

#[derive(Clone, Debug)]
pub struct StuckEvent {
    pub eventid: Text,
    pub is_held: bool,
    pub is_late: bool,
}

/// What a list shows of a row of `bt_nodemap`.
#[derive(Clone, Debug)]
pub struct MapTitle {
    pub nodemapid: Text,
    pub name: Text,
    /// The column `type`.
    pub kind: Text,
}

impl Store {
    /// The heads of the newest events that are under way, or that wait for an operator.
    pub async fn live_heads(&mut self, live: LiveStatus, limit: u32) -> Result<Vec<RunPart>> {
        self.parts("live = ? ORDER BY runid DESC LIMIT ?", &args![live as i64, limit]).await
    }

    /// Counts the parts with this value of `live`, up to `max`.
    pub async fn count_live(&mut self, live: LiveStatus, max: u32) -> Result<i64> {
        let sql = "SELECT COUNT(*) FROM (SELECT live FROM bt_runs WHERE live = ? LIMIT ?) kept";
        Ok(self.number(sql, &args![live as i64, max]).await?.unwrap_or(0))
    }

    /// The newest unfinished events that may have a held node, have lost their history, or are
    /// late.
    pub async fn stuck_events(&mut self, limit: u32) -> Result<Vec<StuckEvent>> {
        // In the JSON, a node's status is followed by a number, unlike its key and its task's name.
        let holds = |part| {
            format!(
                r#"(LOWER({part}.nodes) LIKE '%"held"%' AND ({part}.nodes LIKE '%"phase":"held"%'
                   OR REPLACE(LOWER({part}.nodes), '"held","', '') LIKE '%","held",%'))"#
            )
        };
        let held = format!(
            "{} OR (h.status = 'SUSPENDED' AND h.state LIKE '%\"lost_history\":true%') \
             OR EXISTS (SELECT 1 FROM bt_runs p WHERE p.live = {} AND p.runid = h.runid AND {})",
            holds("h"),
            LiveStatus::Needed as i64,
            holds("p")
        );
        let late = "h.state LIKE '%\"late\":true%'";
        let sql = format!(
            "SELECT h.eventid, CASE WHEN {held} THEN 1 ELSE 0 END, CASE WHEN {late} THEN 1 ELSE 0 END \
             FROM bt_runs h WHERE h.live = ? AND ({late} OR {held}) ORDER BY h.runid DESC LIMIT ?"
        );
        self.read(&sql, &args![LiveStatus::Unfinished as i64, limit], |row| {
            let (is_held, is_late) = (row.int(1)? == 1, row.int(2)? == 1);
            Ok(StuckEvent { eventid: row.text(0)?, is_held, is_late })
        })
        .await
    }

    /// The event's status, once `bt_runs` has it.
    pub async fn event_status(&mut self, eventid: &str) -> Result<Option<EventStatus>> {
        let sql = format!(
            "SELECT CASE WHEN NOT EXISTS (SELECT 1 FROM bt_events e WHERE e.eventid = r.eventid AND {}) \
             THEN status END FROM bt_runs r WHERE eventid = ? AND part + 0 = 0 ORDER BY runid + 0",
            self.is_successor("r.endtime")
        );
        let status = self.read(&sql, &args![eventid], |row| row.text(0)).await?.pop();
        Ok(status.and_then(|word| EventStatus::parse(&word)))
    }

    /// The heads of the newest events that are completed or abandoned.
    pub async fn latest_closed_heads(&mut self, limit: u32) -> Result<Vec<RunPart>> {
        // `+ 0` keeps MySQL from using the index on `live`, whose NULLs are the whole history.
        self.parts("part = 0 AND live + 0 IS NULL ORDER BY runid DESC LIMIT ?", &args![limit]).await
    }

    /// The heads of the events that were taken last.
    pub async fn latest_heads(&mut self, limit: u32) -> Result<Vec<RunPart>> {
        self.parts("part = 0 ORDER BY runid DESC LIMIT ?", &args![limit]).await
    }

    /// The first events that no controller has taken, and how many there are, up to `max`.
    pub async fn untaken_events(&mut self, limit: u32, max: u32) -> Result<(Vec<Text>, i64)> {
        let by_index = self.phrases.by_index("bt_events_waiting");
        let first = format!(
            "FROM bt_events {by_index} WHERE lane IS NOT NULL ORDER BY lane, due, sortkey, id LIMIT ?"
        );
        let ids = format!("SELECT eventid {first}");
        let count = format!("SELECT COUNT(*) FROM (SELECT lane {first}) waiting");
        let ids = self.read(&ids, &args![limit], |row| row.text(0)).await?;
        Ok((ids, self.number(&count, &args![max]).await?.unwrap_or(0)))
    }

    /// The note that came with an event.
    pub async fn description(&mut self, eventid: &str) -> Result<Option<Text>> {
        let sql = "SELECT SUBSTR(description, 1, 2000) FROM bt_events WHERE eventid = ?";
        Ok(self.read(sql, &args![eventid], |row| row.optional_text(0)).await?.pop().flatten())
    }

    /// The map of the event of this id, if there is one, and its parameters if they can be read.
    pub async fn submitted(&mut self, eventid: &str) -> Result<Option<(Text, Params)>> {
        let Some(mut row) = self.event(eventid).await? else { return Ok(None) };
        self.event_params(&mut row).await?;
        let params = String::from_utf8_lossy(&row.params.unwrap_or_default()).parse();
        Ok(Some((row.nodemapid.trim().into(), params.unwrap_or_default())))
    }

    pub async fn map_titles(&mut self) -> Result<Vec<MapTitle>> {
        let kind = self.phrases.text_of("type");
        let sql = format!("SELECT nodemapid, name, {kind} FROM bt_nodemap ORDER BY 1");
        self.read(&sql, &[], |row| {
            Ok(MapTitle { nodemapid: row.text(0)?, name: row.text(1)?, kind: row.text(2)? })
        })
        .await
    }
}
