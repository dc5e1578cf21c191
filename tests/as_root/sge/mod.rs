//! Jobs on a real Grid Engine.
