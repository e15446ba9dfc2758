-- What each task has done in this database. A mark commits with the task's own rows.
CREATE TABLE IF NOT EXISTS bt_marks (
  runkey  TEXT NOT NULL,
  taskkey TEXT NOT NULL,
  format  INTEGER NOT NULL,
  fence   INTEGER NOT NULL,
  state   TEXT NOT NULL,
  payload TEXT,
  PRIMARY KEY (runkey, taskkey)
) WITHOUT ROWID;

-- The bad records that chunk tasks passed over. Each commits with its task's mark.
CREATE TABLE IF NOT EXISTS bt_skips (
  runkey  TEXT NOT NULL,
  taskkey TEXT NOT NULL,
  number  INTEGER NOT NULL,
  eventid TEXT NOT NULL,
  path    TEXT NOT NULL,
  file    TEXT NOT NULL,
  line    INTEGER NOT NULL,
  cause   TEXT NOT NULL,
  record  TEXT NOT NULL,
  head    TEXT NOT NULL,
  encoding TEXT NOT NULL,
  blocks  INTEGER NOT NULL,
  PRIMARY KEY (runkey, taskkey, number)
);
