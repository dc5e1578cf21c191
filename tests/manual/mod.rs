//! gpu-claim, gpu-release and gpu-status.
