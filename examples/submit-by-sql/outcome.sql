-- No row until a controller takes the event; then RUNNING, and at last its outcome and outputs.
SELECT status, message, outputs FROM bt_eventsrunlog WHERE eventid = 'annual-2025';
