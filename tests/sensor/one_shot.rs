//! TORQUE's dynamic resource, and HTCondor's inventory and ads.

use std::os::unix::process::CommandExt;

use super::values::claim_as_job;
use crate::promises::claims::claim;
use crate::support::{Effect, Mode, Node, Output, Run};

/// As the scheduler does: through a link, with no argument.
fn ask(node: &Node, link: &str) -> Output {
    let mut command = node.command("gpu-sensor");
    let path = format!("/usr/libexec/gpulatch/{link}");
    command.arg0(path).run().succeeds()
}

#[test]
fn torque_gets_the_number_free_or_zero() {
    let node = Node::new(3);
    claim(&node, "-n 1");
    assert_eq!(ask(&node, "torque-sensor").stdout, "2\n");
    node.edit(|node| node.fault = vec![Effect::LibraryMismatch.always()]);
    let failed = node.command("gpu-sensor").arg("torque").run().succeeds();
    assert_eq!(failed.stderr_has("mismatch").stdout, "0\n");
}

#[test]
fn the_mom_waits_for_a_hung_driver_less_long_than_a_job_does() {
    let nodes = [(); 2].map(|()| Node::new(1));
    for node in &nodes {
        node.configure("nvml_timeout = '30s'");
        node.edit(|node| node.fault = vec![Effect::Hang.always()]);
    }
    let mut check = nodes[0].command("gpu-health");
    let check = check.args(["--format", "torque"]).start();
    let sensor = ask(&nodes[1], "torque-sensor");
    assert_eq!(sensor.stderr_has("within 9s").stdout, "0\n");
    check.finish().stdout_has("ERROR").stdout_has("within 10s");
}

#[test]
fn the_inventory_lists_every_card_even_with_the_driver_down() {
    let node = Node::from_toml(
        "[[gpu]]\nuuid = 'GPU-aaaa-1'\nname = 'A \"100\" \\'\nmemory_mib = 40960\n\
         [[gpu]]\nuuid = 'GPU-bbbb-2'",
    );
    let detected = "DetectedGPUs=\"GPU-aaaa-1, GPU-bbbb-2\"\n";
    ask(&node, "condor-inventory").stdout_has(&format!(
        "{detected}GPU_aaaa_1=[ id=\"GPU-aaaa-1\"; DeviceUuid=\"aaaa-1\"; DeviceName=\"A '100' /\"; \
         DevicePciBusId=\"0000:01:00.0\"; GlobalMemoryMb=40960; Capability=9.0; ]\n"
    ));
    node.edit(|node| node.fault = vec![Effect::DriverNotLoaded.always()]);
    ask(&node, "condor-inventory").stdout_has(detected);

    let none = ask(&Node::new(0), "condor-inventory");
    assert_eq!(none.stdout, "DetectedGPUs=0\n");
}

#[test]
fn ads_call_a_gpu_usable_unless_something_other_than_htcondor_has_it() {
    let node = Node::new(5);
    claim_as_job(&node, 0, "condor");
    claim(&node, "--gpu 1");
    node.set_mode(4, Mode::ExclusiveProcess);
    node.edit(|node| node.gpu[2].fault = vec![Effect::Lost.always()]);
    let [first, _, lost, idle, exclusive] = [0, 1, 2, 3, 4].map(|card| node.uuid(card));
    let ads = ask(&node, "condor-sensor")
        .stdout_has(&format!(
            "GpuUsableIds = \"{first}, {idle}, {exclusive}\"\n"
        ))
        .stdout;
    let ad = ads.split("\n- ").find(|ad| ad.contains(&lost)).unwrap();
    let unknown = "GpuUtilization = undefined\nGpuHealthy = false\nGpuState = \"lost\"";
    assert!(ad.contains(unknown), "{ad}");

    node.write("config.toml", "broken");
    ask(&node, "condor-sensor").stdout_has("GpuUsableIds = \"\"\nGpuUpdateTime = ");
}
