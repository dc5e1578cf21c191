//! gpu-sensor.
