-- What each task has done in this database. A mark commits with the task's own rows.
CREATE TABLE IF NOT EXISTS bt_marks (
  runkey  text COLLATE "C" NOT NULL,
  taskkey text COLLATE "C" NOT NULL,
  fence   bigint NOT NULL,
  state   text NOT NULL,
  payload text,
  PRIMARY KEY (runkey, taskkey)
);
