//! TORQUE's hooks.
