//! The commands. Each binary is one call into this library.
