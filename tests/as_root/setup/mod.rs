//! Packages, `gpulatch setup` and `gpulatch doctor`.
