//! Durations that look like times of day.
