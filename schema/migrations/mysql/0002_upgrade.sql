-- Upgrades the tables of version 0.1.0.
-- DDL commits by itself here, so every statement can be run again after an interruption.

-- The sender's key for a command, which keeps a repeat from being stored.
SET @ddl = IF(
  EXISTS (SELECT 1 FROM information_schema.columns
          WHERE table_schema = DATABASE() AND table_name = 'bt_commands' AND column_name = 'commandkey'),
  'DO 0',
  'ALTER TABLE bt_commands ADD COLUMN commandkey VARCHAR(200), ADD UNIQUE KEY bt_commands_key (eventid, commandkey)');
PREPARE ddl FROM @ddl; EXECUTE ddl;

-- 1 lets a RESTART write the committed rows of loads again.
SET @ddl = IF(
  EXISTS (SELECT 1 FROM information_schema.columns
          WHERE table_schema = DATABASE() AND table_name = 'bt_commands' AND column_name = 'writeagain'),
  'DO 0',
  'ALTER TABLE bt_commands ADD COLUMN writeagain INTEGER');
PREPARE ddl FROM @ddl; EXECUTE ddl;

-- 1 lets an ABANDON free the event's values of `unique_by`.
SET @ddl = IF(
  EXISTS (SELECT 1 FROM information_schema.columns
          WHERE table_schema = DATABASE() AND table_name = 'bt_commands' AND column_name = 'releasekey'),
  'DO 0',
  'ALTER TABLE bt_commands ADD COLUMN releasekey INT');
PREPARE ddl FROM @ddl; EXECUTE ddl;

-- Further keys of maps, steps and schedules.
SET @ddl = IF(
  EXISTS (SELECT 1 FROM information_schema.columns
          WHERE table_schema = DATABASE() AND table_name = 'bt_nodemap' AND column_name = 'unique_by'),
  'DO 0',
  'ALTER TABLE bt_nodemap ADD COLUMN unique_by TEXT, ADD COLUMN locks TEXT, ADD COLUMN due TEXT');
PREPARE ddl FROM @ddl; EXECUTE ddl;
SET @ddl = IF(
  EXISTS (SELECT 1 FROM information_schema.columns
          WHERE table_schema = DATABASE() AND table_name = 'bt_nodes' AND column_name = 'pool'),
  'DO 0',
  'ALTER TABLE bt_nodes ADD COLUMN pool TEXT');
PREPARE ddl FROM @ddl; EXECUTE ddl;
SET @ddl = IF(
  EXISTS (SELECT 1 FROM information_schema.columns
          WHERE table_schema = DATABASE() AND table_name = 'bt_treenodemaprela' AND column_name = 'run_when'),
  'DO 0',
  'ALTER TABLE bt_treenodemaprela ADD COLUMN run_when TEXT, ADD COLUMN with_params LONGTEXT, ADD COLUMN locks TEXT');
PREPARE ddl FROM @ddl; EXECUTE ddl;
SET @ddl = IF(
  EXISTS (SELECT 1 FROM information_schema.columns
          WHERE table_schema = DATABASE() AND table_name = 'bt_layernodemaprela' AND column_name = 'run_when'),
  'DO 0',
  'ALTER TABLE bt_layernodemaprela ADD COLUMN run_when TEXT, ADD COLUMN with_params LONGTEXT, ADD COLUMN locks TEXT');
PREPARE ddl FROM @ddl; EXECUTE ddl;
SET @ddl = IF(
  EXISTS (SELECT 1 FROM information_schema.columns
          WHERE table_schema = DATABASE() AND table_name = 'bt_schedules' AND column_name = 'day_starts'),
  'DO 0',
  'ALTER TABLE bt_schedules ADD COLUMN day_starts TEXT, ADD COLUMN from_date TEXT, ADD COLUMN until_date TEXT');
PREPARE ddl FROM @ddl; EXECUTE ddl;

-- The locks that may have more than one holder at a time.
CREATE TABLE IF NOT EXISTS bt_locks (
  lockid  VARCHAR(200) NOT NULL PRIMARY KEY,
  holders INT NOT NULL
) ENGINE = InnoDB {exact};

-- Which event has each set of values of a map's `unique_by`. A purge leaves these rows alone.
CREATE TABLE IF NOT EXISTS bt_uniques (
  uniquekey VARCHAR(64) NOT NULL PRIMARY KEY,
  nodemapid VARCHAR(200) NOT NULL,
  params    TEXT NOT NULL,
  eventid   VARCHAR(200) NOT NULL,
  runkey    VARCHAR(64) NOT NULL,
  KEY bt_uniques_event (eventid)
) ENGINE = InnoDB {exact};

-- Tasks that wait for another event. A task server asks, and the leader answers.
CREATE TABLE IF NOT EXISTS bt_waits (
  waitkey    VARCHAR(64) NOT NULL PRIMARY KEY,
  changetime BIGINT NOT NULL,
  request    LONGTEXT NOT NULL,
  answer     LONGTEXT,
  isfinal    INT NOT NULL
) ENGINE = InnoDB {exact};

-- The maps, nodes, locks and calendars that `rowcall run` has stored, each with a hash of what it stored.
CREATE TABLE IF NOT EXISTS bt_drafts (
  sort        VARCHAR(20) NOT NULL,
  id          VARCHAR(200) NOT NULL,
  fingerprint VARCHAR(64) NOT NULL,
  PRIMARY KEY (sort, id)
) ENGINE = InnoDB {exact};

-- Each starts an event for every file that the file wait `watch` finds.
CREATE TABLE IF NOT EXISTS bt_triggers (
  triggerid VARCHAR(200) NOT NULL PRIMARY KEY,
  nodemapid VARCHAR(200) NOT NULL,
  watch     VARCHAR(200) NOT NULL,
  params    LONGTEXT,
  enabled   INT DEFAULT 1
) ENGINE = InnoDB {exact};

-- The files that triggers have found. `pending` is 1 until the file's event has been inserted.
CREATE TABLE IF NOT EXISTS bt_arrivals (
  triggerid VARCHAR(200) NOT NULL,
  filekey   VARCHAR(64) NOT NULL,
  file      TEXT NOT NULL,
  version   TEXT NOT NULL,
  eventid   VARCHAR(200) NOT NULL,
  seentime  BIGINT NOT NULL,
  pending   BIGINT NOT NULL,
  PRIMARY KEY (triggerid, filekey),
  KEY bt_arrivals_pending (pending, seentime),
  KEY bt_arrivals_latest (triggerid, seentime)
) ENGINE = InnoDB {exact};

-- The last time that a task server looked for each trigger's files.
CREATE TABLE IF NOT EXISTS bt_looks (
  triggerid VARCHAR(200) NOT NULL PRIMARY KEY,
  looktime  BIGINT NOT NULL,
  server    TEXT NOT NULL,
  waiting   TEXT,
  fault     TEXT
) ENGINE = InnoDB {exact};

-- For a log whose middle is left out: where the file with all of it is, as JSON.
SET @ddl = IF(
  EXISTS (SELECT 1 FROM information_schema.columns
          WHERE table_schema = DATABASE() AND table_name = 'bt_tasklogs' AND column_name = 'whole'),
  'DO 0',
  'ALTER TABLE bt_tasklogs ADD COLUMN whole TEXT');
PREPARE ddl FROM @ddl; EXECUTE ddl;

-- Each disabling and enabling of a schedule, until a controller has taken note of it. The time is in
-- microseconds since 1970.
CREATE TABLE IF NOT EXISTS bt_switches (
  id         BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
  scheduleid VARCHAR(200) NOT NULL,
  enabled    INT NOT NULL,
  switchtime BIGINT NOT NULL
) ENGINE = InnoDB {exact};

-- With binary logging, creating a trigger needs SUPER. So only Rowcall writes to bt_switches, and a
-- pause by plain SQL shows in these columns. They are invisible, so that INSERTs need not name them.
SET @ddl = IF(
  EXISTS (SELECT 1 FROM information_schema.columns
          WHERE table_schema = DATABASE() AND table_name = 'bt_schedules' AND column_name = 'updatetime'),
  'DO 0',
  'ALTER TABLE bt_schedules ADD COLUMN updatetime TIMESTAMP(6) NULL DEFAULT NULL ON UPDATE CURRENT_TIMESTAMP(6) /*!80023 INVISIBLE */ /*M! INVISIBLE */');
PREPARE ddl FROM @ddl; EXECUTE ddl;
SET @ddl = IF(
  EXISTS (SELECT 1 FROM information_schema.columns
          WHERE table_schema = DATABASE() AND table_name = 'bt_schedules' AND column_name = 'inserttime'),
  'DO 0',
  'ALTER TABLE bt_schedules ADD COLUMN inserttime TIMESTAMP(6) NULL DEFAULT CURRENT_TIMESTAMP(6) /*!80023 INVISIBLE */ /*M! INVISIBLE */');
PREPARE ddl FROM @ddl; EXECUTE ddl;

-- Rows of the internal tables that could not be read, as they were found. Nothing reads them here.
CREATE TABLE IF NOT EXISTS bt_damage (
  id        BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
  findtime  TIMESTAMP(6) NULL,
  tablename TEXT NOT NULL,
  rowkey    TEXT NOT NULL,
  cause     TEXT NOT NULL,
  content   LONGBLOB NOT NULL
) ENGINE = InnoDB {exact};

-- Large parameters, which the ready and claimed tasks of an event only refer to.
CREATE TABLE IF NOT EXISTS bt_values (
  runid   BIGINT NOT NULL,
  hash    VARCHAR(32) NOT NULL,
  payload LONGBLOB NOT NULL,
  PRIMARY KEY (runid, hash)
) ENGINE = InnoDB {exact};

-- What the tables held after the last tick, by which the next leader notices deleted rows.
SET @ddl = (SELECT IF(COUNT(*) = 0, 'ALTER TABLE bt_lease ADD inventory VARCHAR(400)', 'DO 0')
            FROM information_schema.columns
            WHERE table_schema = DATABASE() AND table_name = 'bt_lease' AND column_name = 'inventory');
PREPARE ddl FROM @ddl; EXECUTE ddl;

-- 1 if the row has an event, a step or an attempt whose status is neither COMPLETED nor SKIPPED.
-- `started` is `starttime` as the run logs show it, since no index can be on an expression that depends on the zone.
SET @zone = @@time_zone, time_zone = '+00:00';
SET @ddl = IF(
  EXISTS (SELECT 1 FROM information_schema.columns
          WHERE table_schema = DATABASE() AND table_name = 'bt_runs' AND column_name = 'unusual'),
  'DO 0',
  'ALTER TABLE bt_runs ADD unusual TINYINT, ADD started TIMESTAMP(6) NULL DEFAULT (
     CASE WHEN starttime BETWEEN 1000000 AND 2147483647000000 THEN FROM_UNIXTIME(starttime * 0.000001) END),
   ADD KEY bt_runs_unusual (unusual), ADD KEY bt_runs_start (started)');
PREPARE ddl FROM @ddl; EXECUTE ddl;
SET time_zone = @zone;
UPDATE bt_runs SET unusual = 1
WHERE status <> 'COMPLETED'
   OR nodes LIKE '%"RUNNING"%' OR nodes LIKE '%"HELD"%' OR nodes LIKE '%"FAILED"%'
   OR nodes LIKE '%"IGNORED"%' OR nodes LIKE '%"STOPPED"%'
   OR attempts LIKE '%"FAILED"%' OR attempts LIKE '%"TIMEDOUT"%'
   OR attempts LIKE '%"LOST"%' OR attempts LIKE '%"STOPPED"%';

-- The conditions on `unusual` always hold. They let a query for one status use its index.
-- The run logs refuse writes. A subquery makes a view read-only, and costs nothing
-- once it is planned. Beside JSON_TABLE, MariaDB needs it in FROM, and MySQL in WHERE.

CREATE OR REPLACE VIEW bt_eventsrunlog AS
SELECT eventid, nodemapid, status, execution,
       started AS starttime, FROM_UNIXTIME(endtime * 0.000001) AS endtime,
       message, outputs
FROM (SELECT * FROM bt_runs) r
WHERE part = 0 AND (status = 'COMPLETED' OR unusual = 1);

CREATE OR REPLACE VIEW bt_nodesrunlog AS
SELECT r.eventid, CONCAT(r.scope, n.relaid) AS path, n.name, n.status, n.total, n.done, n.failed,
       FROM_UNIXTIME((r.starttime + n.started) * 0.000001) AS starttime,
       FROM_UNIXTIME((r.starttime + n.ended) * 0.000001) AS endtime,
       n.message, r.started AS eventstart
FROM /*M! (SELECT * FROM */ bt_runs /*M! ) */ r, JSON_TABLE(r.nodes, '$[*]' COLUMNS (
  relaid  VARCHAR(400) {exact} PATH '$[0]',
  name    VARCHAR(200) {exact} PATH '$[1]',
  status  VARCHAR(16) {exact} PATH '$[2]',
  total   INT PATH '$[3]',
  done    INT PATH '$[4]',
  failed  INT PATH '$[5]',
  started BIGINT PATH '$[6]',
  ended   BIGINT PATH '$[7]',
  message TEXT {exact} PATH '$[8]')) n
WHERE n.status IS NOT NULL AND (n.status = 'COMPLETED' OR n.status = 'SKIPPED' OR r.unusual = 1)
/*!80000 AND (TRUE OR EXISTS (SELECT 1 FROM bt_runs)) */;

CREATE OR REPLACE VIEW bt_tasksrunlog AS
SELECT r.eventid, a.execution, a.path, a.name, a.splitkey, a.attempt, a.status, a.server,
       FROM_UNIXTIME((r.starttime + a.started) * 0.000001) AS starttime,
       FROM_UNIXTIME((r.starttime + a.ended) * 0.000001) AS endtime,
       a.message, r.started AS eventstart
FROM /*M! (SELECT * FROM */ bt_runs /*M! ) */ r, JSON_TABLE(r.attempts, '$[*]' COLUMNS (
  execution INT PATH '$[0]',
  path      MEDIUMTEXT {exact} PATH '$[1]',
  name      VARCHAR(200) {exact} PATH '$[2]',
  splitkey  TEXT {exact} PATH '$[3]',
  attempt   INT PATH '$[4]',
  status    VARCHAR(16) {exact} PATH '$[5]',
  server    VARCHAR(200) {exact} PATH '$[6]',
  started   BIGINT PATH '$[7]',
  ended     BIGINT PATH '$[8]',
  message   TEXT {exact} PATH '$[9]')) a
WHERE (a.status = 'COMPLETED' OR r.unusual = 1) /*!80000 AND (TRUE OR EXISTS (SELECT 1 FROM bt_runs)) */;

CREATE OR REPLACE VIEW bt_running AS
SELECT t.eventid, t.path, t.splitkey, t.attempt, c.server,
       FROM_UNIXTIME(c.starttime * 0.000001) AS starttime
FROM /*M! (SELECT * FROM */ bt_claims /*M! ) */ c, JSON_TABLE(c.running, '$[*]' COLUMNS (
  eventid  VARCHAR(200) {exact} PATH '$[0]',
  path     MEDIUMTEXT {exact} PATH '$[1]',
  splitkey TEXT {exact} PATH '$[2]',
  attempt  INT PATH '$[3]')) t
/*!80000 WHERE TRUE OR EXISTS (SELECT 1 FROM bt_claims) */;
