//! Clocks that are wrong, and are then set right.
