//! A batch framework whose queue is your own database.
