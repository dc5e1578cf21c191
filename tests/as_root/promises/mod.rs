//! The promises where they take root to test.

mod full_disk;
mod setter;
