//! Where a card sits in the node. A query that fails only makes placement less informed.

use super::Handle;
use crate::placement::Link;
use nvml_wrapper::enum_wrappers::device::{P2pCapabilitiesIndex, P2pStatus, TopologyLevel};
use std::ffi::c_ulong;

const MAX_CPUS: usize = 4096;

impl Handle<'_> {
    pub fn link_to(&self, other: &Handle) -> Link {
        // Peer-to-peer status also sees cards that are joined through an NVSwitch.
        if matches!(
            self.device
                .p2p_status(&other.device, P2pCapabilitiesIndex::NvLink),
            Ok(P2pStatus::Ok)
        ) {
            return Link::NvLink;
        }
        match self.device.topology_common_ancestor(other.owned_device()) {
            Ok(TopologyLevel::Internal | TopologyLevel::Single | TopologyLevel::Multiple) => {
                Link::PcieSwitch
            }
            Ok(TopologyLevel::HostBridge | TopologyLevel::Node) => Link::NumaNode,
            _ => Link::Distant,
        }
    }

    pub fn nearby_cpus(&self) -> Vec<usize> {
        let bits = c_ulong::BITS as usize;
        let mask = self
            .device
            .cpu_affinity(MAX_CPUS / bits)
            .unwrap_or_default();
        (0..mask.len() * bits)
            .filter(|cpu| mask[cpu / bits] >> (cpu % bits) & 1 == 1)
            .collect()
    }
}
