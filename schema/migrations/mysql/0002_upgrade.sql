-- Upgrades the tables of version 0.1.0.
-- DDL commits by itself here, so every statement can be run again after an interruption.

-- The sender's key for a command, which keeps a repeat from being stored.
SET @ddl = IF(
  EXISTS (SELECT 1 FROM information_schema.columns
          WHERE table_schema = DATABASE() AND table_name = 'bt_commands' AND column_name = 'commandkey'),
  'DO 0',
  'ALTER TABLE bt_commands ADD COLUMN commandkey VARCHAR(200), ADD UNIQUE KEY bt_commands_key (eventid, commandkey)');
PREPARE ddl FROM @ddl; EXECUTE ddl;

-- The maps, nodes and calendars that `rowcall run` has stored, each with a hash of what it stored.
CREATE TABLE IF NOT EXISTS bt_drafts (
  sort        VARCHAR(20) NOT NULL,
  id          VARCHAR(200) NOT NULL,
  fingerprint VARCHAR(64) NOT NULL,
  PRIMARY KEY (sort, id)
) ENGINE = InnoDB {exact};

-- Each disabling and enabling of a schedule, until a controller has taken note of it. The time is in
-- microseconds since 1970.
CREATE TABLE IF NOT EXISTS bt_switches (
  id         BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
  scheduleid VARCHAR(200) NOT NULL,
  enabled    INT NOT NULL,
  switchtime BIGINT NOT NULL
) ENGINE = InnoDB {exact};

-- With binary logging, creating a trigger needs SUPER. So only Rowcall writes to bt_switches, and a
-- pause by plain SQL shows in this column. It is invisible, so that INSERTs need not name it.
SET @ddl = IF(
  EXISTS (SELECT 1 FROM information_schema.columns
          WHERE table_schema = DATABASE() AND table_name = 'bt_schedules' AND column_name = 'updatetime'),
  'DO 0',
  'ALTER TABLE bt_schedules ADD COLUMN updatetime TIMESTAMP(6) NULL DEFAULT NULL ON UPDATE CURRENT_TIMESTAMP(6) /*!80023 INVISIBLE */ /*M! INVISIBLE */');
PREPARE ddl FROM @ddl; EXECUTE ddl;
