-- Upgrades the tables of version 0.1.0.

-- The sender's key for a command, which keeps a repeat from being stored.
ALTER TABLE bt_commands ADD COLUMN commandkey TEXT;
CREATE UNIQUE INDEX bt_commands_key ON bt_commands (eventid, commandkey);

-- 1 lets a RESTART write the committed rows of loads again.
ALTER TABLE bt_commands ADD COLUMN writeagain INTEGER;

-- The maps, nodes and calendars that `rowcall run` has stored, each with a hash of what it stored.
CREATE TABLE bt_drafts (
  sort        TEXT NOT NULL,
  id          TEXT NOT NULL,
  fingerprint TEXT NOT NULL,
  PRIMARY KEY (sort, id)
);

-- Each disabling and enabling of a schedule, until a controller has taken note of it. The time is in
-- microseconds since 1970.
CREATE TABLE bt_switches (
  id         INTEGER PRIMARY KEY,
  scheduleid TEXT NOT NULL,
  enabled    INTEGER NOT NULL,
  switchtime INTEGER NOT NULL
);
CREATE INDEX bt_switches_schedule ON bt_switches (scheduleid, id);

-- It runs in the user's own SQLite, which may be too old for unixepoch('subsec').
CREATE TRIGGER bt_log_switch AFTER UPDATE OF enabled ON bt_schedules
WHEN (OLD.enabled IS NOT 0) <> (NEW.enabled IS NOT 0)
BEGIN
  INSERT INTO bt_switches (scheduleid, enabled, switchtime)
  VALUES (NEW.scheduleid, NEW.enabled IS NOT 0,
          CAST(ROUND((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000);
END;

-- Deleting a schedule disables it, and inserting it again enables it. A trigger cannot tell whether one
-- transaction does both, so within a second it counts as an edit, and both get the same time.
CREATE TRIGGER bt_log_delete AFTER DELETE ON bt_schedules WHEN OLD.enabled IS NOT 0
BEGIN
  INSERT INTO bt_switches (scheduleid, enabled, switchtime)
  VALUES (OLD.scheduleid, 0, CAST(ROUND((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000);
END;

CREATE TRIGGER bt_log_insert AFTER INSERT ON bt_schedules WHEN NEW.enabled IS NOT 0
BEGIN
  INSERT INTO bt_switches (scheduleid, enabled, switchtime)
  SELECT scheduleid, 1, CASE WHEN micros - switchtime < 1000000 THEN switchtime ELSE micros END
  FROM (SELECT scheduleid, enabled, switchtime,
               CAST(ROUND((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000 AS micros
        FROM bt_switches WHERE scheduleid = NEW.scheduleid ORDER BY id DESC LIMIT 1)
  WHERE enabled = 0;
END;

-- Rows of the internal tables that could not be read, as they were found. Nothing reads them here.
CREATE TABLE bt_damage (
  id        INTEGER PRIMARY KEY,
  findtime  TEXT,
  tablename TEXT NOT NULL,
  rowkey    TEXT NOT NULL,
  cause     TEXT NOT NULL,
  content   BLOB NOT NULL
);

-- Large parameters, which the ready and claimed tasks of an event only refer to.
CREATE TABLE bt_values (
  runid   INTEGER NOT NULL,
  hash    TEXT NOT NULL,
  payload BLOB NOT NULL,
  PRIMARY KEY (runid, hash)
);

-- What the tables held after the last tick, by which the next leader notices deleted rows.
ALTER TABLE bt_lease ADD inventory TEXT;
