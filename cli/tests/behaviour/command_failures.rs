//! Commands: names of parameters, scripts that fail, sessions and the messages of failures.
