-- DDL commits by itself here, so every statement can be run again after an interruption.
-- {exact} stands for the one character set and collation that compare text exactly.

-- Tables that users write.

CREATE TABLE IF NOT EXISTS bt_events (
  id          BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
  eventid     VARCHAR(200) NOT NULL UNIQUE,
  params      LONGTEXT,
  createtime  TIMESTAMP(6) NULL DEFAULT CURRENT_TIMESTAMP(6),
  rectime     TIMESTAMP(6) NULL,
  nodemapid   VARCHAR(200) NOT NULL,
  weight      INT DEFAULT 1,
  description TEXT,
  priority    INT DEFAULT 0,
  runat       TIMESTAMP(6) NULL,
  -- Internal: why the broker's message that the row stands for could not become an event.
  refusal     TEXT,
  -- Internal: from when its deadline counts, negated once that has been told as missed.
  since       BIGINT,
  -- Internal: the queue in which the event waits, until when, and its place there.
  lane        VARCHAR(201) DEFAULT '',
  due         BIGINT DEFAULT 0,
  sortkey     BIGINT AS (-COALESCE(priority, 0)) STORED,
  KEY bt_events_waiting (lane, due, sortkey, id)
) ENGINE = InnoDB {exact};

CREATE TABLE IF NOT EXISTS bt_nodemap (
  nodemapid   VARCHAR(200) NOT NULL PRIMARY KEY,
  name        TEXT,
  params      LONGTEXT,
  type        INT DEFAULT 0,
  document    LONGTEXT,
  maxparallel INT,
  timeout     DOUBLE,
  deadline    DOUBLE
) ENGINE = InnoDB {exact};

CREATE TABLE IF NOT EXISTS bt_nodes (
  nodeid      VARCHAR(200) NOT NULL PRIMARY KEY,
  params      LONGTEXT,
  weight      INT DEFAULT 1,
  rerun       INT DEFAULT 0,
  name        VARCHAR(200),
  alias       TEXT,
  maxattempts INT,
  retrydelay  DOUBLE,
  timeout     DOUBLE,
  maxparallel INT,
  once        INT DEFAULT 0,
  KEY bt_nodes_name (name)
) ENGINE = InnoDB {exact};

CREATE TABLE IF NOT EXISTS bt_treenodemaprela (
  relaid    VARCHAR(200) NOT NULL,
  nodemapid VARCHAR(200) NOT NULL,
  parentids LONGTEXT,
  type      INT DEFAULT 0,
  sourceid  VARCHAR(200) NOT NULL,
  splitby   VARCHAR(200),
  runif     TEXT,
  mapkey    VARCHAR(200) AS (TRIM(nodemapid)) STORED /*M! INVISIBLE */ /*!80023 INVISIBLE */,
  PRIMARY KEY (nodemapid, relaid),
  KEY bt_treenodemaprela_map (mapkey)
) ENGINE = InnoDB {exact};

CREATE TABLE IF NOT EXISTS bt_layernodemaprela (
  relaid    VARCHAR(200) NOT NULL,
  nodemapid VARCHAR(200) NOT NULL,
  layer     INT,
  type      INT DEFAULT 0,
  sourceid  VARCHAR(200) NOT NULL,
  splitby   VARCHAR(200),
  runif     TEXT,
  mapkey    VARCHAR(200) AS (TRIM(nodemapid)) STORED /*M! INVISIBLE */ /*!80023 INVISIBLE */,
  PRIMARY KEY (nodemapid, relaid),
  KEY bt_layernodemaprela_map (mapkey)
) ENGINE = InnoDB {exact};

CREATE TABLE IF NOT EXISTS bt_finynoderela (
  nodemapid VARCHAR(200) NOT NULL,
  ordercode INT NOT NULL,
  nodeid    VARCHAR(200) NOT NULL,
  mapkey    VARCHAR(200) AS (TRIM(nodemapid)) STORED /*M! INVISIBLE */ /*!80023 INVISIBLE */,
  PRIMARY KEY (nodemapid, ordercode),
  KEY bt_finynoderela_map (mapkey)
) ENGINE = InnoDB {exact};

CREATE TABLE IF NOT EXISTS bt_commands (
  id         BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
  eventid    VARCHAR(200) NOT NULL,
  command    VARCHAR(200),
  target     TEXT,
  params     LONGTEXT,
  issuer     TEXT,
  reason     TEXT,
  createtime TIMESTAMP(6) NULL DEFAULT CURRENT_TIMESTAMP(6),
  rectime    TIMESTAMP(6) NULL,
  result     TEXT,
  KEY bt_commands_waiting (rectime, id),
  KEY bt_commands_event (eventid)
) ENGINE = InnoDB {exact};

CREATE TABLE IF NOT EXISTS bt_schedules (
  scheduleid VARCHAR(200) NOT NULL PRIMARY KEY,
  nodemapid  VARCHAR(200) NOT NULL,
  cron       TEXT,
  timezone   VARCHAR(200) DEFAULT 'UTC',
  params     LONGTEXT,
  calendar   VARCHAR(200),
  dayrule    VARCHAR(40),
  misfire    VARCHAR(40),
  overlap    VARCHAR(40),
  enabled    INT DEFAULT 1
) ENGINE = InnoDB {exact};

-- A day is a date, or the name of a weekday.
CREATE TABLE IF NOT EXISTS bt_calendars (
  calendar    VARCHAR(200) NOT NULL,
  day         VARCHAR(40) NOT NULL,
  working     INT DEFAULT 0,
  description TEXT,
  PRIMARY KEY (calendar, day)
) ENGINE = InnoDB {exact};

-- Firings that were dropped, that wait for their turn, or whose events have been purged.
-- Times are spelt as in the events' ids. Only Rowcall writes here.
CREATE TABLE IF NOT EXISTS bt_firings (
  outcome    VARCHAR(40) NOT NULL,
  scheduleid VARCHAR(200) NOT NULL,
  firsttime  VARCHAR(40) NOT NULL,
  lasttime   VARCHAR(40) NOT NULL,
  firings    BIGINT NOT NULL,
  reason     TEXT,
  PRIMARY KEY (outcome, scheduleid, firsttime)
) ENGINE = InnoDB {exact};

-- Internal tables. Their times are microseconds since 1970, UTC.

-- Which controller leads.
CREATE TABLE IF NOT EXISTS bt_lease (
  id        INT NOT NULL PRIMARY KEY,
  holder    VARCHAR(64),
  guest     INT NOT NULL,
  epoch     BIGINT NOT NULL,
  tick      BIGINT NOT NULL,
  renewtime BIGINT NOT NULL,
  -- Random: tells this database from another that uses the same broker.
  site      BIGINT NOT NULL
) ENGINE = InnoDB {exact};

-- Running processes, and those that were lost.
CREATE TABLE IF NOT EXISTS bt_servers (
  serverid  VARCHAR(64) NOT NULL PRIMARY KEY,
  name      TEXT NOT NULL,
  host      TEXT NOT NULL,
  pid       BIGINT NOT NULL,
  state     VARCHAR(16) NOT NULL,
  beats     BIGINT NOT NULL,
  exchanges BIGINT NOT NULL,
  starttime BIGINT NOT NULL,
  beattime  BIGINT NOT NULL,
  profile   LONGTEXT NOT NULL,
  -- 1 once its loss has been told.
  told      INT,
  progress  LONGTEXT
) ENGINE = InnoDB {exact};

-- The definitions that events started with, by content hash.
CREATE TABLE IF NOT EXISTS bt_plans (
  planid   VARCHAR(64) NOT NULL PRIMARY KEY,
  document LONGTEXT NOT NULL
) ENGINE = InnoDB {exact};

-- Each event's state and history. Part 0 is its head; most events need no other.
CREATE TABLE IF NOT EXISTS bt_runs (
  runid     BIGINT NOT NULL,
  part      BIGINT NOT NULL,
  eventid   VARCHAR(200) NOT NULL,
  starttime BIGINT NOT NULL,
  scope     MEDIUMTEXT,
  live      SMALLINT,
  nodemapid VARCHAR(200),
  status    VARCHAR(16),
  execution INT,
  endtime   BIGINT,
  message   TEXT,
  outputs   LONGTEXT,
  state     LONGTEXT,
  nodes     LONGTEXT,
  attempts  LONGTEXT,
  data      LONGBLOB,
  PRIMARY KEY (runid, part),
  KEY bt_runs_event (eventid),
  KEY bt_runs_live (live, runid, part)
) ENGINE = InnoDB {exact};

-- Under load: what has happened to running events since bt_runs was written, a row for each tick.
CREATE TABLE IF NOT EXISTS bt_journal (
  id      BIGINT NOT NULL PRIMARY KEY,
  format  INT NOT NULL,
  payload LONGBLOB NOT NULL
) ENGINE = InnoDB {exact};

-- Tasks that are ready. A row holds many of one name and priority.
CREATE TABLE IF NOT EXISTS bt_tasks (
  place    BIGINT NOT NULL PRIMARY KEY,
  name     VARCHAR(200) NOT NULL,
  firstrun BIGINT NOT NULL,
  lastrun  BIGINT NOT NULL,
  payload  LONGBLOB NOT NULL
) ENGINE = InnoDB {exact};

-- Tasks that a server has claimed and not yet reported, by the exchange that granted them.
CREATE TABLE IF NOT EXISTS bt_claims (
  serverid  VARCHAR(64) NOT NULL,
  exchange  BIGINT NOT NULL,
  server    VARCHAR(200) NOT NULL,
  starttime BIGINT NOT NULL,
  running   LONGTEXT NOT NULL,
  payload   LONGBLOB NOT NULL,
  PRIMARY KEY (serverid, exchange)
) ENGINE = InnoDB {exact};

-- Reports that the controller has yet to take in.
CREATE TABLE IF NOT EXISTS bt_taskinfos (
  id      BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
  server  VARCHAR(200) NOT NULL,
  halts   MEDIUMTEXT,
  payload LONGBLOB NOT NULL,
  KEY bt_taskinfos_halts (halts(1))
) ENGINE = InnoDB {exact};

-- Ends of events that are yet to be published through the broker.
CREATE TABLE IF NOT EXISTS bt_outcomes (
  id      BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
  payload LONGBLOB NOT NULL
) ENGINE = InnoDB {exact};

-- How far each schedule has come.
CREATE TABLE IF NOT EXISTS bt_cursors (
  scheduleid VARCHAR(200) NOT NULL PRIMARY KEY,
  state      TEXT NOT NULL
) ENGINE = InnoDB {exact};

-- Causes for alerts that are yet to be told.
CREATE TABLE IF NOT EXISTS bt_alerts (
  id    INT NOT NULL PRIMARY KEY,
  state LONGTEXT NOT NULL
) ENGINE = InnoDB {exact};

-- Running attempts that are to pause or end.
CREATE TABLE IF NOT EXISTS bt_signals (
  runid   BIGINT NOT NULL PRIMARY KEY,
  payload LONGBLOB NOT NULL
) ENGINE = InnoDB {exact};

-- What attempts printed.
CREATE TABLE IF NOT EXISTS bt_tasklogs (
  runid     BIGINT NOT NULL,
  pathhash  BIGINT NOT NULL,
  keyhash   BIGINT NOT NULL,
  execution INT NOT NULL,
  attempt   INT NOT NULL,
  path      MEDIUMTEXT NOT NULL,
  splitkey  TEXT,
  logtime   BIGINT NOT NULL,
  head      MEDIUMTEXT NOT NULL,
  tail      MEDIUMTEXT NOT NULL,
  size      BIGINT NOT NULL,
  PRIMARY KEY (runid, pathhash, keyhash, execution, attempt)
) ENGINE = InnoDB {exact};

-- How many events and attempts had ever ended, as of each of the latest minutes in which any did.
CREATE TABLE IF NOT EXISTS bt_tallies (
  minute BIGINT NOT NULL PRIMARY KEY,
  counts TEXT NOT NULL,
  total  BIGINT NOT NULL
) ENGINE = InnoDB {exact};

-- What is left to delete of purged events: their marks in a source or, with no source, their history.
CREATE TABLE IF NOT EXISTS bt_purges (
  source VARCHAR(200) NOT NULL,
  runid  BIGINT NOT NULL,
  runkey VARCHAR(64) NOT NULL,
  PRIMARY KEY (source, runid)
) ENGINE = InnoDB {exact};

-- Views that users read. Times inside the JSON count from the event's start.

CREATE OR REPLACE VIEW bt_eventsrunlog AS
SELECT eventid, nodemapid, status, execution,
       FROM_UNIXTIME(starttime * 0.000001) AS starttime, FROM_UNIXTIME(endtime * 0.000001) AS endtime,
       message, outputs
FROM bt_runs
WHERE part = 0;

CREATE OR REPLACE VIEW bt_nodesrunlog AS
SELECT r.eventid, CONCAT(r.scope, n.relaid) AS path, n.name, n.status, n.total, n.done, n.failed,
       FROM_UNIXTIME((r.starttime + n.started) * 0.000001) AS starttime,
       FROM_UNIXTIME((r.starttime + n.ended) * 0.000001) AS endtime,
       n.message
FROM bt_runs r, JSON_TABLE(r.nodes, '$[*]' COLUMNS (
  relaid  VARCHAR(400) {exact} PATH '$[0]',
  name    VARCHAR(200) {exact} PATH '$[1]',
  status  VARCHAR(16) {exact} PATH '$[2]',
  total   INT PATH '$[3]',
  done    INT PATH '$[4]',
  failed  INT PATH '$[5]',
  started BIGINT PATH '$[6]',
  ended   BIGINT PATH '$[7]',
  message TEXT {exact} PATH '$[8]')) n
WHERE n.status IS NOT NULL;

CREATE OR REPLACE VIEW bt_tasksrunlog AS
SELECT r.eventid, a.execution, a.path, a.name, a.splitkey, a.attempt, a.status, a.server,
       FROM_UNIXTIME((r.starttime + a.started) * 0.000001) AS starttime,
       FROM_UNIXTIME((r.starttime + a.ended) * 0.000001) AS endtime,
       a.message
FROM bt_runs r, JSON_TABLE(r.attempts, '$[*]' COLUMNS (
  execution INT PATH '$[0]',
  path      MEDIUMTEXT {exact} PATH '$[1]',
  name      VARCHAR(200) {exact} PATH '$[2]',
  splitkey  TEXT {exact} PATH '$[3]',
  attempt   INT PATH '$[4]',
  status    VARCHAR(16) {exact} PATH '$[5]',
  server    VARCHAR(200) {exact} PATH '$[6]',
  started   BIGINT PATH '$[7]',
  ended     BIGINT PATH '$[8]',
  message   TEXT {exact} PATH '$[9]')) a;

CREATE OR REPLACE VIEW bt_running AS
SELECT t.eventid, t.path, t.splitkey, t.attempt, c.server,
       FROM_UNIXTIME(c.starttime * 0.000001) AS starttime
FROM bt_claims c, JSON_TABLE(c.running, '$[*]' COLUMNS (
  eventid  VARCHAR(200) {exact} PATH '$[0]',
  path     MEDIUMTEXT {exact} PATH '$[1]',
  splitkey TEXT {exact} PATH '$[2]',
  attempt  INT PATH '$[3]')) t;
