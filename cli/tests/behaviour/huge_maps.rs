//! Maps with far more steps than the limit.
