//! Steps of a job whose outcome is unknown.
