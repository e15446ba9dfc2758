-- Starts the annual report from plain SQL, on any of the databases. In examples/annual-report, run
-- `rowcall apply annual-report.toml` and `rowcall serve` first.
BEGIN;

-- The application's own changes go here: the event commits with them, or not at all.

INSERT INTO bt_events (eventid, nodemapid, params, description)
VALUES ('annual-2025', 'annual-report', 'year=2025,dtpnum=001;002', 'Submitted by SQL');

COMMIT;
