-- The least rights for each role. Create the five users, run `rowcall migrate`, and then run
-- this in Rowcall's database as its owner.
-- An application that spells BT_EVENTS in upper case needs its grant in that spelling.

-- Submits events and reads their outcome.
GRANT INSERT ON bt_events TO rowcall_application;
GRANT SELECT ON bt_eventsrunlog TO rowcall_application;

-- `rowcall controller`, and `rowcall purge`.
GRANT SELECT ON bt_migrations TO rowcall_controller;
GRANT SELECT ON bt_nodemap TO rowcall_controller;
GRANT SELECT ON bt_nodes TO rowcall_controller;
GRANT SELECT ON bt_treenodemaprela TO rowcall_controller;
GRANT SELECT ON bt_layernodemaprela TO rowcall_controller;
GRANT SELECT ON bt_finynoderela TO rowcall_controller;
GRANT SELECT ON bt_schedules TO rowcall_controller;
GRANT SELECT, DELETE ON bt_switches TO rowcall_controller;
GRANT SELECT ON bt_calendars TO rowcall_controller;
GRANT SELECT, INSERT, UPDATE, DELETE ON bt_events TO rowcall_controller;
GRANT SELECT, UPDATE, DELETE ON bt_commands TO rowcall_controller;
GRANT SELECT, INSERT, UPDATE, DELETE ON bt_lease TO rowcall_controller;
GRANT SELECT, INSERT, UPDATE, DELETE ON bt_servers TO rowcall_controller;
GRANT SELECT, INSERT, UPDATE, DELETE ON bt_plans TO rowcall_controller;
GRANT SELECT, INSERT, UPDATE, DELETE ON bt_runs TO rowcall_controller;
GRANT SELECT, INSERT, UPDATE, DELETE ON bt_journal TO rowcall_controller;
GRANT SELECT, INSERT, UPDATE, DELETE ON bt_tasks TO rowcall_controller;
GRANT SELECT, INSERT, UPDATE, DELETE ON bt_claims TO rowcall_controller;
GRANT SELECT, INSERT, UPDATE, DELETE ON bt_taskinfos TO rowcall_controller;
GRANT SELECT, INSERT, UPDATE, DELETE ON bt_signals TO rowcall_controller;
GRANT SELECT, INSERT, UPDATE, DELETE ON bt_tasklogs TO rowcall_controller;
GRANT SELECT, INSERT, UPDATE, DELETE ON bt_tallies TO rowcall_controller;
GRANT SELECT, INSERT, DELETE ON bt_outcomes TO rowcall_controller;
GRANT SELECT, INSERT, UPDATE, DELETE ON bt_purges TO rowcall_controller;
GRANT SELECT, INSERT, UPDATE, DELETE ON bt_cursors TO rowcall_controller;
GRANT SELECT, INSERT, UPDATE, DELETE ON bt_firings TO rowcall_controller;
GRANT SELECT, INSERT, UPDATE, DELETE ON bt_alerts TO rowcall_controller;
GRANT SELECT, INSERT, UPDATE, DELETE ON bt_values TO rowcall_controller;
GRANT INSERT ON bt_damage TO rowcall_controller;
GRANT SELECT ON bt_triggers TO rowcall_controller;
GRANT SELECT ON bt_locks TO rowcall_controller;
GRANT SELECT, INSERT, DELETE ON bt_uniques TO rowcall_controller;
GRANT SELECT, UPDATE, DELETE ON bt_waits TO rowcall_controller;
GRANT SELECT, UPDATE ON bt_arrivals TO rowcall_controller;

-- `rowcall taskserver`. It can neither change maps nor submit events, but for the files of triggers.
GRANT SELECT ON bt_migrations TO rowcall_taskserver;
GRANT SELECT ON bt_signals TO rowcall_taskserver;
GRANT SELECT ON bt_values TO rowcall_taskserver;
GRANT SELECT, INSERT ON bt_taskinfos TO rowcall_taskserver;
GRANT SELECT, INSERT ON bt_waits TO rowcall_taskserver;
GRANT SELECT, INSERT, UPDATE ON bt_tasklogs TO rowcall_taskserver;
GRANT SELECT, UPDATE, DELETE ON bt_tasks TO rowcall_taskserver;
GRANT SELECT, DELETE ON bt_purges TO rowcall_taskserver;
GRANT SELECT ON bt_triggers TO rowcall_taskserver;
GRANT SELECT, INSERT, UPDATE ON bt_arrivals TO rowcall_taskserver;
GRANT SELECT, INSERT, UPDATE ON bt_looks TO rowcall_taskserver;
GRANT SELECT, INSERT, UPDATE, DELETE ON bt_servers TO rowcall_taskserver;
GRANT SELECT, INSERT, UPDATE, DELETE ON bt_claims TO rowcall_taskserver;
GRANT SELECT, INSERT, UPDATE, DELETE ON bt_marks TO rowcall_taskserver;
GRANT SELECT, INSERT, UPDATE, DELETE ON bt_skips TO rowcall_taskserver;

-- Looks at everything, submits events and gives commands.
GRANT SELECT ON bt_migrations TO rowcall_operator;
GRANT SELECT ON bt_nodemap TO rowcall_operator;
GRANT SELECT ON bt_nodes TO rowcall_operator;
GRANT SELECT ON bt_treenodemaprela TO rowcall_operator;
GRANT SELECT ON bt_layernodemaprela TO rowcall_operator;
GRANT SELECT ON bt_finynoderela TO rowcall_operator;
GRANT SELECT ON bt_lease TO rowcall_operator;
GRANT SELECT ON bt_servers TO rowcall_operator;
GRANT SELECT ON bt_plans TO rowcall_operator;
GRANT SELECT ON bt_runs TO rowcall_operator;
GRANT SELECT ON bt_journal TO rowcall_operator;
GRANT SELECT ON bt_claims TO rowcall_operator;
GRANT SELECT ON bt_tasklogs TO rowcall_operator;
GRANT SELECT ON bt_eventsrunlog TO rowcall_operator;
GRANT SELECT ON bt_nodesrunlog TO rowcall_operator;
GRANT SELECT ON bt_tasksrunlog TO rowcall_operator;
GRANT SELECT ON bt_running TO rowcall_operator;
GRANT SELECT ON bt_skips TO rowcall_operator;
GRANT SELECT ON bt_tasks TO rowcall_operator;
GRANT SELECT ON bt_tallies TO rowcall_operator;
GRANT SELECT ON bt_damage TO rowcall_operator;
GRANT SELECT, UPDATE (enabled) ON bt_triggers TO rowcall_operator;
GRANT SELECT ON bt_arrivals TO rowcall_operator;
GRANT SELECT ON bt_looks TO rowcall_operator;
GRANT SELECT ON bt_locks TO rowcall_operator;
GRANT SELECT ON bt_uniques TO rowcall_operator;
GRANT SELECT ON bt_waits TO rowcall_operator;
GRANT SELECT ON bt_calendars TO rowcall_operator;
GRANT SELECT ON bt_cursors TO rowcall_operator;
GRANT SELECT, UPDATE (enabled) ON bt_schedules TO rowcall_operator;
GRANT INSERT ON bt_switches TO rowcall_operator;
GRANT SELECT, INSERT ON bt_firings TO rowcall_operator;
GRANT SELECT, INSERT ON bt_events TO rowcall_operator;
GRANT SELECT, INSERT ON bt_commands TO rowcall_operator;

-- `rowcall apply`, `export`, `check` and `graph`.
GRANT SELECT ON bt_migrations TO rowcall_author;
GRANT SELECT, INSERT, DELETE ON bt_nodemap TO rowcall_author;
GRANT SELECT, INSERT, DELETE ON bt_nodes TO rowcall_author;
GRANT SELECT, INSERT, DELETE ON bt_treenodemaprela TO rowcall_author;
GRANT SELECT, INSERT, DELETE ON bt_layernodemaprela TO rowcall_author;
GRANT SELECT, INSERT, DELETE ON bt_finynoderela TO rowcall_author;
GRANT SELECT, INSERT, DELETE ON bt_schedules TO rowcall_author;
GRANT INSERT ON bt_switches TO rowcall_author;
GRANT SELECT, INSERT, DELETE ON bt_triggers TO rowcall_author;
GRANT SELECT, INSERT, DELETE ON bt_locks TO rowcall_author;
GRANT SELECT, INSERT, DELETE ON bt_calendars TO rowcall_author;
GRANT SELECT, INSERT, DELETE ON bt_drafts TO rowcall_author;
