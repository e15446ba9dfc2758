-- Upgrades the tables of version 0.1.0.

-- The sender's key for a command, which keeps a repeat from being stored.
ALTER TABLE bt_commands ADD COLUMN commandkey TEXT;
CREATE UNIQUE INDEX bt_commands_key ON bt_commands (eventid, commandkey);

-- 1 lets a RESTART write the committed rows of loads again.
ALTER TABLE bt_commands ADD COLUMN writeagain INTEGER;

-- 1 lets an ABANDON free the event's values of `unique_by`.
ALTER TABLE bt_commands ADD COLUMN releasekey INTEGER;

-- Further keys of maps, steps and schedules.
ALTER TABLE bt_nodemap ADD COLUMN unique_by TEXT;
ALTER TABLE bt_nodemap ADD COLUMN locks TEXT;
ALTER TABLE bt_nodemap ADD COLUMN due TEXT;
ALTER TABLE bt_nodes ADD COLUMN pool TEXT;
ALTER TABLE bt_treenodemaprela ADD COLUMN run_when TEXT;
ALTER TABLE bt_treenodemaprela ADD COLUMN with_params TEXT;
ALTER TABLE bt_treenodemaprela ADD COLUMN locks TEXT;
ALTER TABLE bt_layernodemaprela ADD COLUMN run_when TEXT;
ALTER TABLE bt_layernodemaprela ADD COLUMN with_params TEXT;
ALTER TABLE bt_layernodemaprela ADD COLUMN locks TEXT;
ALTER TABLE bt_schedules ADD COLUMN day_starts TEXT;
ALTER TABLE bt_schedules ADD COLUMN from_date TEXT;
ALTER TABLE bt_schedules ADD COLUMN until_date TEXT;

-- The locks that may have more than one holder at a time.
CREATE TABLE bt_locks (
  lockid  TEXT NOT NULL PRIMARY KEY,
  holders INTEGER NOT NULL
);

-- Which event has each set of values of a map's `unique_by`. A purge leaves these rows alone.
CREATE TABLE bt_uniques (
  uniquekey TEXT NOT NULL PRIMARY KEY,
  nodemapid TEXT NOT NULL,
  params    TEXT NOT NULL,
  eventid   TEXT NOT NULL,
  runkey    TEXT NOT NULL
);
CREATE INDEX bt_uniques_event ON bt_uniques (eventid);

-- Tasks that wait for another event. A task server asks, and the leader answers.
CREATE TABLE bt_waits (
  waitkey    TEXT NOT NULL PRIMARY KEY,
  changetime INTEGER NOT NULL,
  request    TEXT NOT NULL,
  answer     TEXT,
  isfinal    INTEGER NOT NULL
);

-- The maps, nodes, locks and calendars that `rowcall run` has stored, each with a hash of what it stored.
CREATE TABLE bt_drafts (
  sort        TEXT NOT NULL,
  id          TEXT NOT NULL,
  fingerprint TEXT NOT NULL,
  PRIMARY KEY (sort, id)
);

-- Each starts an event for every file that the file wait `watch` finds.
CREATE TABLE bt_triggers (
  triggerid TEXT NOT NULL PRIMARY KEY,
  nodemapid TEXT NOT NULL,
  watch     TEXT NOT NULL,
  params    TEXT,
  enabled   INTEGER DEFAULT 1
);

-- The files that triggers have found. `pending` is 1 until the file's event has been inserted.
CREATE TABLE bt_arrivals (
  triggerid TEXT NOT NULL,
  filekey   TEXT NOT NULL,
  file      TEXT NOT NULL,
  version   TEXT NOT NULL,
  eventid   TEXT NOT NULL,
  seentime  INTEGER NOT NULL,
  pending   INTEGER NOT NULL,
  PRIMARY KEY (triggerid, filekey)
);
CREATE INDEX bt_arrivals_pending ON bt_arrivals (seentime) WHERE pending = 1;
CREATE INDEX bt_arrivals_latest ON bt_arrivals (triggerid, seentime);

-- The last time that a task server looked for each trigger's files.
CREATE TABLE bt_looks (
  triggerid TEXT NOT NULL PRIMARY KEY,
  looktime  INTEGER NOT NULL,
  server    TEXT NOT NULL,
  waiting   TEXT,
  fault     TEXT
);

-- For a log whose middle is left out: where the file with all of it is, as JSON.
ALTER TABLE bt_tasklogs ADD COLUMN whole TEXT;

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

-- 1 if the row has an event, a step or an attempt whose status is neither COMPLETED nor SKIPPED.
ALTER TABLE bt_runs ADD unusual INTEGER;
UPDATE bt_runs SET unusual = 1
WHERE status <> 'COMPLETED'
   OR nodes LIKE '%"RUNNING"%' OR nodes LIKE '%"HELD"%' OR nodes LIKE '%"FAILED"%'
   OR nodes LIKE '%"IGNORED"%' OR nodes LIKE '%"STOPPED"%'
   OR attempts LIKE '%"FAILED"%' OR attempts LIKE '%"TIMEDOUT"%'
   OR attempts LIKE '%"LOST"%' OR attempts LIKE '%"STOPPED"%';
-- The other conditions follow from the first, and let the planner see that a query on the status may use the index.
CREATE INDEX bt_runs_unusual ON bt_runs (eventid)
WHERE unusual = 1 OR status = 'RUNNING' OR status = 'SUSPENDED' OR status = 'FAILED' OR status = 'STOPPED'
   OR status = 'ABANDONED' OR status = 'REJECTED';
CREATE INDEX bt_runs_start ON bt_runs (strftime('%Y-%m-%d %H:%M:%f', starttime / 1e6, 'unixepoch'));

-- Each status has a branch, so that a query on the status reads only the rows that may have it.
DROP VIEW bt_nodesrunlog;
CREATE VIEW bt_nodesrunlog AS
SELECT r.eventid, r.scope || json_extract(n.value, '$[0]') AS path,
       json_extract(n.value, '$[1]') AS name, r.status,
       json_extract(n.value, '$[3]') AS total, json_extract(n.value, '$[4]') AS done,
       json_extract(n.value, '$[5]') AS failed,
       strftime('%Y-%m-%d %H:%M:%f', (r.starttime + json_extract(n.value, '$[6]')) / 1e6, 'unixepoch') AS starttime,
       strftime('%Y-%m-%d %H:%M:%f', (r.starttime + json_extract(n.value, '$[7]')) / 1e6, 'unixepoch') AS endtime,
       json_extract(n.value, '$[8]') AS message,
       strftime('%Y-%m-%d %H:%M:%f', r.starttime / 1e6, 'unixepoch') AS eventstart
FROM (
  SELECT eventid, starttime, scope, nodes, 'COMPLETED' AS status FROM bt_runs
  UNION ALL SELECT eventid, starttime, scope, nodes, 'SKIPPED' FROM bt_runs WHERE instr(nodes, '"SKIPPED"')
  UNION ALL SELECT eventid, starttime, scope, nodes, 'RUNNING' FROM bt_runs WHERE unusual = 1 AND instr(nodes, '"RUNNING"')
  UNION ALL SELECT eventid, starttime, scope, nodes, 'HELD' FROM bt_runs WHERE unusual = 1 AND instr(nodes, '"HELD"')
  UNION ALL SELECT eventid, starttime, scope, nodes, 'FAILED' FROM bt_runs WHERE unusual = 1 AND instr(nodes, '"FAILED"')
  UNION ALL SELECT eventid, starttime, scope, nodes, 'IGNORED' FROM bt_runs WHERE unusual = 1 AND instr(nodes, '"IGNORED"')
  UNION ALL SELECT eventid, starttime, scope, nodes, 'STOPPED' FROM bt_runs WHERE unusual = 1 AND instr(nodes, '"STOPPED"')
) r, json_each(r.nodes) n
WHERE json_extract(n.value, '$[2]') = r.status;

DROP VIEW bt_tasksrunlog;
CREATE VIEW bt_tasksrunlog AS
SELECT r.eventid, json_extract(a.value, '$[0]') AS execution, json_extract(a.value, '$[1]') AS path,
       json_extract(a.value, '$[2]') AS name, json_extract(a.value, '$[3]') AS splitkey,
       json_extract(a.value, '$[4]') AS attempt, r.status,
       json_extract(a.value, '$[6]') AS server,
       strftime('%Y-%m-%d %H:%M:%f', (r.starttime + json_extract(a.value, '$[7]')) / 1e6, 'unixepoch') AS starttime,
       strftime('%Y-%m-%d %H:%M:%f', (r.starttime + json_extract(a.value, '$[8]')) / 1e6, 'unixepoch') AS endtime,
       json_extract(a.value, '$[9]') AS message,
       strftime('%Y-%m-%d %H:%M:%f', r.starttime / 1e6, 'unixepoch') AS eventstart
FROM (
  SELECT eventid, starttime, attempts, 'COMPLETED' AS status FROM bt_runs
  UNION ALL SELECT eventid, starttime, attempts, 'FAILED' FROM bt_runs WHERE unusual = 1 AND instr(attempts, '"FAILED"')
  UNION ALL SELECT eventid, starttime, attempts, 'TIMEDOUT' FROM bt_runs WHERE unusual = 1 AND instr(attempts, '"TIMEDOUT"')
  UNION ALL SELECT eventid, starttime, attempts, 'LOST' FROM bt_runs WHERE unusual = 1 AND instr(attempts, '"LOST"')
  UNION ALL SELECT eventid, starttime, attempts, 'STOPPED' FROM bt_runs WHERE unusual = 1 AND instr(attempts, '"STOPPED"')
) r, json_each(r.attempts) a
WHERE json_extract(a.value, '$[5]') = r.status;
