//! A stateful stand-in for libnvidia-ml.so.1.
