//! TORQUE replayed as it is installed: through the links, with jobs as alice and real sudo.

mod first_node;
mod sister;
