//! gpu-health, drains and the clean-up after a job.
