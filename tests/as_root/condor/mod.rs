//! Jobs on a real HTCondor.
