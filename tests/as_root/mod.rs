//! Tests that need root. `scripts/test` leaves them out, and says so, for anyone else.

mod machine;
