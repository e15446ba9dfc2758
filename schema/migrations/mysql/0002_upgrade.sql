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
