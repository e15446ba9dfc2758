//! Work goes on when the database allows no further connection.
