//! What cron lines mean, and how `migrate` keeps the days of stored ones.
