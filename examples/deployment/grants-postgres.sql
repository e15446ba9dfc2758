-- The least rights for each role. Create the five users, run `rowcall migrate`, and then run
-- this in Rowcall's database as its owner.

-- Submits events and reads their outcome.
GRANT INSERT ON bt_events TO rowcall_application;
GRANT SELECT ON bt_eventsrunlog TO rowcall_application;

-- `rowcall controller`, and `rowcall purge`.
GRANT SELECT ON bt_migrations, bt_nodemap, bt_nodes, bt_treenodemaprela, bt_layernodemaprela,
  bt_finynoderela, bt_schedules, bt_calendars TO rowcall_controller;
GRANT INSERT ON bt_events TO rowcall_controller;
GRANT SELECT, DELETE ON bt_switches TO rowcall_controller;
GRANT SELECT, UPDATE, DELETE ON bt_events, bt_commands TO rowcall_controller;
GRANT SELECT, INSERT, UPDATE, DELETE ON bt_lease, bt_servers, bt_plans, bt_runs, bt_journal,
  bt_tasks, bt_claims, bt_taskinfos, bt_signals, bt_tasklogs, bt_purges, bt_cursors, bt_firings,
  bt_alerts, bt_tallies, bt_outcomes, bt_values TO rowcall_controller;
GRANT INSERT ON bt_damage TO rowcall_controller;
GRANT SELECT ON bt_triggers, bt_locks TO rowcall_controller;
GRANT SELECT, INSERT, DELETE ON bt_uniques TO rowcall_controller;
GRANT SELECT, UPDATE, DELETE ON bt_waits TO rowcall_controller;
GRANT SELECT, UPDATE ON bt_arrivals TO rowcall_controller;

-- `rowcall taskserver`. It can neither change maps nor submit events, but for the files of triggers.
GRANT SELECT ON bt_migrations, bt_signals, bt_values TO rowcall_taskserver;
GRANT SELECT, INSERT ON bt_taskinfos, bt_waits TO rowcall_taskserver;
GRANT SELECT, INSERT, UPDATE ON bt_tasklogs TO rowcall_taskserver;
GRANT SELECT, UPDATE, DELETE ON bt_tasks TO rowcall_taskserver;
GRANT SELECT, DELETE ON bt_purges TO rowcall_taskserver;
GRANT SELECT ON bt_triggers TO rowcall_taskserver;
GRANT SELECT, INSERT, UPDATE ON bt_arrivals TO rowcall_taskserver;
GRANT SELECT, INSERT, UPDATE ON bt_looks TO rowcall_taskserver;
GRANT SELECT, INSERT, UPDATE, DELETE ON bt_servers, bt_claims, bt_marks, bt_skips TO rowcall_taskserver;

-- Looks at everything, submits events and gives commands.
GRANT SELECT ON bt_migrations, bt_nodemap, bt_nodes, bt_treenodemaprela, bt_layernodemaprela,
  bt_finynoderela, bt_lease, bt_servers, bt_plans, bt_runs, bt_journal, bt_claims, bt_tasklogs,
  bt_eventsrunlog, bt_nodesrunlog, bt_tasksrunlog, bt_running, bt_skips, bt_schedules, bt_calendars,
  bt_cursors, bt_tasks, bt_tallies TO rowcall_operator;
GRANT SELECT, INSERT ON bt_events, bt_commands, bt_firings TO rowcall_operator;
GRANT SELECT ON bt_damage TO rowcall_operator;
GRANT SELECT, UPDATE (enabled) ON bt_triggers TO rowcall_operator;
GRANT SELECT ON bt_arrivals TO rowcall_operator;
GRANT SELECT ON bt_looks, bt_locks, bt_uniques, bt_waits TO rowcall_operator;
GRANT UPDATE (enabled) ON bt_schedules TO rowcall_operator;

-- `rowcall apply`, `export`, `check` and `graph`.
GRANT SELECT ON bt_migrations TO rowcall_author;
GRANT SELECT, INSERT, DELETE ON bt_nodemap, bt_nodes, bt_treenodemaprela, bt_layernodemaprela,
  bt_finynoderela, bt_schedules, bt_calendars, bt_drafts TO rowcall_author;
GRANT INSERT ON bt_switches TO rowcall_author;
GRANT SELECT, INSERT, DELETE ON bt_triggers, bt_locks TO rowcall_author;
