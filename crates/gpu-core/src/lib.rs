//! Devices, the ledger of claims, placement and health. Knows no scheduler.
