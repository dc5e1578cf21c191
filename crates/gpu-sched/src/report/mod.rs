//! What the sensor tells each scheduler.
