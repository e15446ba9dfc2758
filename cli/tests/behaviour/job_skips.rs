//! What an operator may skip in a job, and what `status` suggests.
