-- What each task has done in this database. A mark commits with the task's own rows.
CREATE TABLE IF NOT EXISTS bt_marks (
  runkey  VARCHAR(64) NOT NULL,
  taskkey VARCHAR(64) NOT NULL,
  format  BIGINT NOT NULL,
  fence   BIGINT NOT NULL,
  state   VARCHAR(16) NOT NULL,
  payload LONGTEXT,
  PRIMARY KEY (runkey, taskkey)
) ENGINE = InnoDB {exact};

-- The bad records that chunk tasks passed over. Each commits with its task's mark.
CREATE TABLE IF NOT EXISTS bt_skips (
  runkey  VARCHAR(64) NOT NULL,
  taskkey VARCHAR(64) NOT NULL,
  number  BIGINT NOT NULL,
  eventid TEXT NOT NULL,
  path    LONGTEXT NOT NULL,
  file    TEXT NOT NULL,
  line    BIGINT NOT NULL,
  cause   TEXT NOT NULL,
  record  LONGTEXT NOT NULL,
  head    LONGTEXT NOT NULL,
  encoding TEXT NOT NULL,
  blocks  BIGINT NOT NULL,
  PRIMARY KEY (runkey, taskkey, number)
) ENGINE = InnoDB {exact};
