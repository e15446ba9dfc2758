//! The lists that a split outputs line up with its values.
