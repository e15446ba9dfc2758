-- What each task has done in this database. A mark commits with the task's own rows.
CREATE TABLE IF NOT EXISTS bt_marks (
  runkey  text COLLATE "C" NOT NULL,
  taskkey text COLLATE "C" NOT NULL,
  format  bigint NOT NULL,
  fence   bigint NOT NULL,
  state   text NOT NULL,
  payload text,
  PRIMARY KEY (runkey, taskkey)
);

-- The bad records that chunk tasks passed over. Each commits with its task's mark.
CREATE TABLE IF NOT EXISTS bt_skips (
  runkey  text COLLATE "C" NOT NULL,
  taskkey text COLLATE "C" NOT NULL,
  number  bigint NOT NULL,
  eventid text NOT NULL,
  path    text NOT NULL,
  file    text NOT NULL,
  line    bigint NOT NULL,
  cause   text NOT NULL,
  record  text NOT NULL,
  head    text NOT NULL,
  encoding text NOT NULL,
  blocks  bigint NOT NULL,
  PRIMARY KEY (runkey, taskkey, number)
);
