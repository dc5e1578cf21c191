//! The promises that need root to test.
