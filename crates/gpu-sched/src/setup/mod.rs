//! Hooks gpulatch into a scheduler, and takes it out again.
