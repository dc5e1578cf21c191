//! Ordinary users, through real sudo.
