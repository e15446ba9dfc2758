//! What schedules do about restarts, pauses and changes of the clocks.
