-- Upgrades the tables of version 0.1.0.

-- The sender's key for a command, which keeps a repeat from being stored.
ALTER TABLE bt_commands ADD COLUMN commandkey varchar(200);
CREATE UNIQUE INDEX bt_commands_key ON bt_commands (eventid, commandkey);

-- The maps, nodes and calendars that `rowcall run` has stored, each with a hash of what it stored.
CREATE TABLE bt_drafts (
  sort        varchar(20) NOT NULL,
  id          varchar(200) NOT NULL,
  fingerprint varchar(64) NOT NULL,
  PRIMARY KEY (sort, id)
);
