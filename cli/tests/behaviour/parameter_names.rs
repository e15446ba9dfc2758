//! Every name that Rowcall accepts for a parameter arrives wherever parameters are used.
