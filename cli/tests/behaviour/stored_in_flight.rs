//! Work that a release left in flight keeps the rules that it began under.
