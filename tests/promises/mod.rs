//! The promises of docs/architecture.md, under races, kills and faults.
