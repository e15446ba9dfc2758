-- What each task has done in this database. A mark commits with the task's own rows.
CREATE TABLE IF NOT EXISTS bt_marks (
  runkey  VARCHAR(64) NOT NULL,
  taskkey VARCHAR(64) NOT NULL,
  fence   BIGINT NOT NULL,
  state   VARCHAR(16) NOT NULL,
  payload LONGTEXT,
  PRIMARY KEY (runkey, taskkey)
) ENGINE = InnoDB {exact};
