//! Rowcall's controller: plans, the state machine and the leader's loop.
