//! Recorded calls of a real TORQUE, replayed.
