//! Large parameters, and many events that wait.
