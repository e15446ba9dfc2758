-- Tables that users write. Times are UTC unless they name an offset.

CREATE TABLE bt_events (
  id          INTEGER PRIMARY KEY AUTOINCREMENT,
  eventid     TEXT NOT NULL UNIQUE,
  params      TEXT,
  createtime  TEXT DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')),
  rectime     TEXT,
  nodemapid   TEXT NOT NULL,
  weight      INTEGER DEFAULT 1,
  description TEXT,
  priority    INTEGER DEFAULT 0,
  runat       TEXT,
  -- Internal: why the broker's message that the row stands for could not become an event.
  refusal     TEXT,
  -- Internal: from when its deadline counts, negated once that has been told as missed.
  since       INTEGER,
  -- Internal: the queue in which the event waits, until when, and its place there.
  lane        TEXT DEFAULT '',
  due         INTEGER DEFAULT 0,
  sortkey     INTEGER GENERATED ALWAYS AS (-CAST(COALESCE(priority, 0) AS INTEGER))
);
CREATE INDEX bt_events_waiting ON bt_events (lane, due, sortkey, id) WHERE lane IS NOT NULL;

CREATE TABLE bt_nodemap (
  nodemapid   TEXT NOT NULL PRIMARY KEY,
  name        TEXT,
  params      TEXT,
  type        INTEGER DEFAULT 0,
  document    TEXT,
  maxparallel INTEGER,
  timeout     REAL,
  deadline    REAL
);

CREATE TABLE bt_nodes (
  nodeid      TEXT NOT NULL PRIMARY KEY,
  params      TEXT,
  weight      INTEGER DEFAULT 1,
  rerun       INTEGER DEFAULT 0,
  name        TEXT,
  alias       TEXT,
  maxattempts INTEGER,
  retrydelay  REAL,
  timeout     REAL,
  maxparallel INTEGER,
  once        INTEGER DEFAULT 0
);
CREATE INDEX bt_nodes_name ON bt_nodes (name);

CREATE TABLE bt_treenodemaprela (
  relaid    TEXT NOT NULL,
  nodemapid TEXT NOT NULL,
  parentids TEXT,
  type      INTEGER DEFAULT 0,
  sourceid  TEXT NOT NULL,
  splitby   TEXT,
  runif     TEXT,
  PRIMARY KEY (nodemapid, relaid)
);
CREATE INDEX bt_treenodemaprela_map ON bt_treenodemaprela (TRIM(nodemapid));

CREATE TABLE bt_layernodemaprela (
  relaid    TEXT NOT NULL,
  nodemapid TEXT NOT NULL,
  layer     INTEGER,
  type      INTEGER DEFAULT 0,
  sourceid  TEXT NOT NULL,
  splitby   TEXT,
  runif     TEXT,
  PRIMARY KEY (nodemapid, relaid)
);
CREATE INDEX bt_layernodemaprela_map ON bt_layernodemaprela (TRIM(nodemapid));

CREATE TABLE bt_finynoderela (
  nodemapid TEXT NOT NULL,
  ordercode INTEGER NOT NULL,
  nodeid    TEXT NOT NULL,
  PRIMARY KEY (nodemapid, ordercode)
);
CREATE INDEX bt_finynoderela_map ON bt_finynoderela (TRIM(nodemapid));

CREATE TABLE bt_commands (
  id         INTEGER PRIMARY KEY AUTOINCREMENT,
  eventid    TEXT NOT NULL,
  command    TEXT,
  target     TEXT,
  params     TEXT,
  issuer     TEXT,
  reason     TEXT,
  createtime TEXT DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')),
  rectime    TEXT,
  result     TEXT
);
CREATE INDEX bt_commands_waiting ON bt_commands (id) WHERE NULLIF(rectime, '') IS NULL;
CREATE INDEX bt_commands_event ON bt_commands (eventid);

CREATE TABLE bt_schedules (
  scheduleid TEXT NOT NULL PRIMARY KEY,
  nodemapid  TEXT NOT NULL,
  cron       TEXT,
  timezone   TEXT DEFAULT 'UTC',
  params     TEXT,
  calendar   TEXT,
  dayrule    TEXT,
  misfire    TEXT,
  overlap    TEXT,
  enabled    INTEGER DEFAULT 1
);

-- A day is a date, or the name of a weekday.
CREATE TABLE bt_calendars (
  calendar    TEXT NOT NULL,
  day         TEXT NOT NULL,
  working     INTEGER DEFAULT 0,
  description TEXT,
  PRIMARY KEY (calendar, day)
);

-- Firings that were dropped, that wait for their turn, or whose events have been purged.
-- Times are spelt as in the events' ids. Only Rowcall writes here.
CREATE TABLE bt_firings (
  outcome    TEXT NOT NULL,
  scheduleid TEXT NOT NULL,
  firsttime  TEXT NOT NULL,
  lasttime   TEXT NOT NULL,
  firings    INTEGER NOT NULL,
  reason     TEXT,
  PRIMARY KEY (outcome, scheduleid, firsttime)
);

-- Internal tables. Their times are microseconds since 1970, UTC.

-- Which controller leads.
CREATE TABLE bt_lease (
  id        INTEGER PRIMARY KEY,
  holder    TEXT,
  guest     INTEGER NOT NULL,
  epoch     INTEGER NOT NULL,
  tick      INTEGER NOT NULL,
  renewtime INTEGER NOT NULL,
  -- Random: tells this database from another that uses the same broker.
  site      INTEGER NOT NULL
);

-- Running processes, and those that were lost.
CREATE TABLE bt_servers (
  serverid  TEXT NOT NULL PRIMARY KEY,
  name      TEXT NOT NULL,
  host      TEXT NOT NULL,
  pid       INTEGER NOT NULL,
  state     TEXT NOT NULL,
  beats     INTEGER NOT NULL,
  exchanges INTEGER NOT NULL,
  starttime INTEGER NOT NULL,
  beattime  INTEGER NOT NULL,
  profile   TEXT NOT NULL,
  -- 1 once its loss has been told.
  told      INTEGER,
  progress  TEXT
);

-- The definitions that events started with, by content hash.
CREATE TABLE bt_plans (
  planid   TEXT NOT NULL PRIMARY KEY,
  document TEXT NOT NULL
);

-- Each event's state and history. Part 0 is its head; most events need no other.
CREATE TABLE bt_runs (
  runid     INTEGER NOT NULL,
  part      INTEGER NOT NULL,
  eventid   TEXT NOT NULL,
  starttime INTEGER NOT NULL,
  scope     TEXT,
  live      INTEGER,
  nodemapid TEXT,
  status    TEXT,
  execution INTEGER,
  endtime   INTEGER,
  message   TEXT,
  outputs   TEXT,
  state     TEXT,
  nodes     TEXT,
  attempts  TEXT,
  data      BLOB,
  PRIMARY KEY (runid, part)
);
CREATE INDEX bt_runs_event ON bt_runs (eventid);
CREATE INDEX bt_runs_live ON bt_runs (live, runid, part) WHERE live IS NOT NULL;

-- Under load: what has happened to running events since bt_runs was written, a row for each tick.
CREATE TABLE bt_journal (
  id      INTEGER PRIMARY KEY,
  format  INTEGER NOT NULL,
  payload BLOB NOT NULL
);

-- Tasks that are ready. A row holds many of one name and priority.
CREATE TABLE bt_tasks (
  place    INTEGER PRIMARY KEY,
  name     TEXT NOT NULL,
  firstrun INTEGER NOT NULL,
  lastrun  INTEGER NOT NULL,
  payload  BLOB NOT NULL
);

-- Tasks that a server has claimed and not yet reported, by the exchange that granted them.
CREATE TABLE bt_claims (
  serverid  TEXT NOT NULL,
  exchange  INTEGER NOT NULL,
  server    TEXT NOT NULL,
  starttime INTEGER NOT NULL,
  running   TEXT NOT NULL,
  payload   BLOB NOT NULL,
  PRIMARY KEY (serverid, exchange)
);

-- Reports that the controller has yet to take in.
CREATE TABLE bt_taskinfos (
  id      INTEGER PRIMARY KEY AUTOINCREMENT,
  server  TEXT NOT NULL,
  halts   TEXT,
  payload BLOB NOT NULL
);

-- Ends of events that are yet to be published through the broker.
CREATE TABLE bt_outcomes (
  id      INTEGER PRIMARY KEY AUTOINCREMENT,
  payload BLOB NOT NULL
);

-- How far each schedule has come.
CREATE TABLE bt_cursors (
  scheduleid TEXT NOT NULL PRIMARY KEY,
  state      TEXT NOT NULL
);

-- Causes for alerts that are yet to be told.
CREATE TABLE bt_alerts (
  id    INTEGER NOT NULL PRIMARY KEY,
  state TEXT NOT NULL
);

-- Running attempts that are to pause or end.
CREATE TABLE bt_signals (
  runid   INTEGER PRIMARY KEY,
  payload BLOB NOT NULL
);

-- What attempts printed.
CREATE TABLE bt_tasklogs (
  runid     INTEGER NOT NULL,
  pathhash  INTEGER NOT NULL,
  keyhash   INTEGER NOT NULL,
  execution INTEGER NOT NULL,
  attempt   INTEGER NOT NULL,
  path      TEXT NOT NULL,
  splitkey  TEXT,
  logtime   INTEGER NOT NULL,
  head      TEXT NOT NULL,
  tail      TEXT NOT NULL,
  size      INTEGER NOT NULL,
  PRIMARY KEY (runid, pathhash, keyhash, execution, attempt)
);

-- How many events and attempts had ever ended, as of each of the latest minutes in which any did.
CREATE TABLE bt_tallies (
  minute INTEGER PRIMARY KEY,
  counts TEXT NOT NULL,
  total  INTEGER NOT NULL
);

-- What is left to delete of purged events: their marks in a source or, with no source, their history.
CREATE TABLE bt_purges (
  source TEXT NOT NULL,
  runid  INTEGER NOT NULL,
  runkey TEXT NOT NULL,
  PRIMARY KEY (source, runid)
);

-- Views that users read. Times inside the JSON count from the event's start.

CREATE VIEW bt_eventsrunlog AS
SELECT eventid, nodemapid, status, execution,
       strftime('%Y-%m-%d %H:%M:%f', starttime / 1e6, 'unixepoch') AS starttime,
       strftime('%Y-%m-%d %H:%M:%f', endtime / 1e6, 'unixepoch') AS endtime,
       message, outputs
FROM bt_runs
WHERE part = 0;

CREATE VIEW bt_nodesrunlog AS
SELECT r.eventid, r.scope || json_extract(n.value, '$[0]') AS path,
       json_extract(n.value, '$[1]') AS name, json_extract(n.value, '$[2]') AS status,
       json_extract(n.value, '$[3]') AS total, json_extract(n.value, '$[4]') AS done,
       json_extract(n.value, '$[5]') AS failed,
       strftime('%Y-%m-%d %H:%M:%f', (r.starttime + json_extract(n.value, '$[6]')) / 1e6, 'unixepoch') AS starttime,
       strftime('%Y-%m-%d %H:%M:%f', (r.starttime + json_extract(n.value, '$[7]')) / 1e6, 'unixepoch') AS endtime,
       json_extract(n.value, '$[8]') AS message
FROM bt_runs r, json_each(r.nodes) n
WHERE json_extract(n.value, '$[2]') IS NOT NULL;

CREATE VIEW bt_tasksrunlog AS
SELECT r.eventid, json_extract(a.value, '$[0]') AS execution, json_extract(a.value, '$[1]') AS path,
       json_extract(a.value, '$[2]') AS name, json_extract(a.value, '$[3]') AS splitkey,
       json_extract(a.value, '$[4]') AS attempt, json_extract(a.value, '$[5]') AS status,
       json_extract(a.value, '$[6]') AS server,
       strftime('%Y-%m-%d %H:%M:%f', (r.starttime + json_extract(a.value, '$[7]')) / 1e6, 'unixepoch') AS starttime,
       strftime('%Y-%m-%d %H:%M:%f', (r.starttime + json_extract(a.value, '$[8]')) / 1e6, 'unixepoch') AS endtime,
       json_extract(a.value, '$[9]') AS message
FROM bt_runs r, json_each(r.attempts) a;

CREATE VIEW bt_running AS
SELECT json_extract(t.value, '$[0]') AS eventid, json_extract(t.value, '$[1]') AS path,
       json_extract(t.value, '$[2]') AS splitkey, json_extract(t.value, '$[3]') AS attempt,
       c.server, strftime('%Y-%m-%d %H:%M:%f', c.starttime / 1e6, 'unixepoch') AS starttime
FROM bt_claims c, json_each(c.running) t;
