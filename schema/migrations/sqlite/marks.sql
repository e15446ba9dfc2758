-- What each task has done in this database. A mark commits with the task's own rows.
CREATE TABLE IF NOT EXISTS bt_marks (
  runkey  TEXT NOT NULL,
  taskkey TEXT NOT NULL,
  fence   INTEGER NOT NULL,
  state   TEXT NOT NULL,
  payload TEXT,
  PRIMARY KEY (runkey, taskkey)
) WITHOUT ROWID;
