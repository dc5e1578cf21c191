use crate::promises::claims::*;
use crate::support::{Effect, Mode, Node};

/// Any other user gets the lock without the mode, but root's claims promise the mode.
#[test]
fn root_is_not_granted_a_card_that_it_may_not_switch() {
    let node = Node::new(2);
    let fault = Effect::NoPermission.on("nvmlDeviceSetComputeMode");
    node.edit(|sim| sim.gpu[0].fault = vec![fault]);
    try_claim(&node, "-n 2")
        .exits(75)
        .stderr_has("no permission");
    assert_nothing_is_held(&node, Mode::Default);
    assert_eq!(claim(&node, "").gpus, [node.uuid(1)]);
}
