//! Which GPUs a claim gets, on nodes shaped like real ones.

use gpu_core::cpu_share::{format_list, online_cores, parse_list};

use super::*;
use crate::support::Process;

/// Makes a claim that lasts, and returns its `CUDA_VISIBLE_DEVICES`.
#[track_caller]
fn grant(node: &Node, options: &str) -> String {
    let claim = claim(node, options);
    claim["variables"]["CUDA_VISIBLE_DEVICES"]
        .as_str()
        .unwrap()
        .into()
}

#[track_caller]
fn grants<const N: usize>(name: &str, requests: [&str; N]) -> [String; N] {
    let node = Node::named(name);
    requests.map(|options| grant(&node, options))
}

#[test]
fn two_gpus_are_an_nvlink_pair_and_single_ones_break_only_one() {
    let name = "two-nvlink-pairs";
    assert_eq!(grants(name, ["-n 2", "-n 2"]), ["0,2", "1,3"]);
    assert_eq!(grants(name, ["", "", "-n 2"]), ["0", "2", "1,3"]);
    assert_eq!(grants(name, ["--gpu 0", "-n 2"]), ["0", "1,3"]);
}

#[test]
fn gpus_share_a_switch_or_else_a_socket() {
    let name = "eight-cards-two-sockets";
    assert_eq!(
        grants(name, ["", "-n 4", "-n 2", ""]),
        ["0", "4,5,6,7", "2,3", "1"]
    );
    assert_eq!(
        grants(name, ["--gpu 5", "", "-n 2", "-n 4"]),
        ["5", "4", "6,7", "0,1,2,3"]
    );
    assert_eq!(grants(name, ["--gpu 0,2,4,5,6", "-n 2"])[1], "1,3");
}

#[test]
fn one_gpu_is_the_smallest_that_fits() {
    assert_eq!(grants("mixed-models", [""; 4]), ["1", "0", "3", "2"]);
    let sizes = [
        "--min-memory 41GiB",
        "--min-memory 16GiB",
        "--min-memory 80GiB",
    ];
    assert_eq!(grants("mixed-models", sizes), ["3", "0", "2"]);
}

#[test]
fn a_model_is_matched_in_any_case_and_a_gpu_by_the_start_of_its_uuid() {
    let node = Node::named("mixed-models");
    assert_eq!(grant(&node, "--model h100"), "2");
    assert_eq!(
        grant(
            &node,
            &format!("--gpu {}", &node.uuid(3)[..12].to_lowercase())
        ),
        "3"
    );
    assert_eq!(grant(&node, "-n 1 --gpu 0,2,3"), "0");
    run(&node, "gpu-claim --model H100 -- true").exits(75);
}

#[test]
fn blanks_around_a_value_change_nothing_and_gpus_come_in_the_order_of_their_indices() {
    let node = Node::new(4);
    let mut claim = node.command("gpu-claim");
    claim.args(["-n", " 2", "--gpu", "3, 1\r", "--min-memory", "40GiB "]);
    claim.args(["--", "printenv", "CUDA_VISIBLE_DEVICES"]);
    assert_eq!(claim.run().succeeds().stdout, "1,3\n");
}

#[test]
fn a_request_that_cannot_be_met_says_what_the_node_has() {
    let node = Node::named("mixed-models");
    let has = "this node has 1 x NVIDIA A100-PCIE-40GB (40.0 GiB), 1 x NVIDIA H100 80GB HBM3 \
               (79.6 GiB), 1 x NVIDIA L40S (45.0 GiB), 1 x Tesla T4 (15.0 GiB)";
    for options in [
        "--model A10",
        "--min-memory 81GiB",
        "-n 2 --model T4",
        "--gpu 1 --min-memory 20G",
    ] {
        run(&node, &format!("gpu-claim {options} -- true"))
            .exits(65)
            .stderr_has(has);
    }
}

#[test]
fn the_card_that_is_switched_is_the_card_that_the_command_sees() {
    let node = Node::named("mixed-models");
    let claim = claim(&node, "--gpu 0");
    assert_eq!(claim["variables"]["CUDA_VISIBLE_DEVICES"], "0");
    assert_eq!(claim["gpus"][0], node.uuid(0));
    assert_eq!(node.status()["gpus"][0]["minor"], 2);
    assert_eq!(
        node.modes()[..3],
        [Mode::ExclusiveProcess, Mode::Default, Mode::Default]
    );
}

#[test]
fn mig_instances_are_granted_by_uuid_with_no_mode_switch() {
    let node = Node::named("mig-a100");
    assert_eq!(grant(&node, "--min-memory 15GiB"), node.mig_uuid(1, 0));
    assert_eq!(grant(&node, "--model 2g.10gb"), node.mig_uuid(1, 2));
    assert_eq!(node.setter_calls(), 0);
    // Indices would count the instances too.
    assert_eq!(grant(&node, ""), node.uuid(0));
}

#[test]
fn a_partitioned_card_is_never_granted() {
    let node = Node::named("mig-a100");
    run(&node, "gpu-claim --gpu 1 -- true")
        .exits(65)
        .stderr_has("name one of its instances");
    run(&node, "gpu-claim -n 6 -- true").exits(65);
    assert!(!grant(&node, "-n 5").contains(&node.uuid(1)));
}

#[test]
fn several_gpus_are_whole_cards_wherever_possible() {
    let node = Node::named("mig-a100");
    assert_eq!(
        grant(&node, "-n 2"),
        format!("{},{}", node.uuid(0), node.uuid(2))
    );
}

#[test]
fn a_card_with_a_display_comes_last_and_keeps_its_mode_whatever_jobs_may_do() {
    for policy in ["never", "last", "unattended"] {
        let node = Node::named("desktop");
        node.configure(&format!("console = '{policy}'"));
        node.edit(|node| node.gpu[0].memory_mib = 1024);
        assert_eq!([grant(&node, ""), grant(&node, "")], ["1", "0"]);
        assert_eq!(node.modes(), [Mode::Default, Mode::ExclusiveProcess]);
    }
}

#[test]
fn a_display_server_on_a_headless_node_is_no_console() {
    let (node, xorg) = (Node::new(1), Running::idle());
    node.edit(|node| {
        node.gpu[0].display_active = true;
        node.gpu[0].graphics_processes = vec![Process::new(xorg.id())];
    });
    assert_eq!(node.states(), ["free"]);
    grant(&node, "");
    assert_eq!(node.modes(), [Mode::ExclusiveProcess]);
}

#[test]
fn the_topology_is_read_once_for_each_boot() {
    let node = Node::named("two-nvlink-pairs");
    let queries = || node.calls("nvmlDeviceGetP2PStatus");
    for _ in 0..3 {
        run(&node, "gpu-claim -n 2 -- printenv CUDA_VISIBLE_DEVICES").stdout_has("0,2");
        assert_eq!(queries(), 6);
    }
    assert_eq!(node.calls("nvmlDeviceGetCpuAffinity"), 0);

    let kept = node.state_dir().join("topology.json");
    let mut topology: Value = serde_json::from_slice(&std::fs::read(&kept).unwrap()).unwrap();
    topology["boot_id"] = "an earlier one".into();
    for (content, total) in [(topology.to_string(), 12), ("{\"schema\":1,".into(), 18)] {
        std::fs::write(&kept, content).unwrap();
        run(&node, "gpu-claim -n 2 -- printenv CUDA_VISIBLE_DEVICES").stdout_has("0,2");
        assert_eq!(queries(), total);
    }
}

const SHOW_CPUS: &str =
    "echo $GPULATCH_CPUS $OMP_NUM_THREADS $(grep Cpus_allowed_list /proc/$$/status | cut -f2)";

fn allowed_cpus() -> Vec<usize> {
    let plain = Command::new("sh").args(["-c", SHOW_CPUS]).env_clear().run();
    parse_list(&plain.stdout).unwrap()
}

#[test]
fn cpu_share_binds_the_command_to_an_even_share_near_its_gpu() {
    let node = Node::new(2);
    let cores = online_cores().unwrap();
    let last = cores.last().unwrap()[0];
    node.configure("cpu_share = true");
    node.edit(|node| node.gpu[0].cpus = [last, last]);

    let shares = ["--gpu 0", "--gpu 1"].map(|gpu| {
        let shown = with_script(&node, gpu, SHOW_CPUS).run().succeeds().stdout;
        let share = parse_list(shown.split(' ').next().unwrap()).unwrap();
        // The tests may themselves be confined to some of the machine's CPUs.
        let mut bound = allowed_cpus();
        if bound.iter().any(|cpu| share.contains(cpu)) {
            bound.retain(|cpu| share.contains(cpu));
        }
        assert_eq!(
            shown,
            format!(
                "{} {} {}\n",
                format_list(&share),
                share.len(),
                format_list(&bound)
            )
        );
        let own_cores = cores.iter().filter(|core| share.contains(&core[0]));
        assert_eq!(own_cores.count(), (cores.len() / 2).max(1));
        share
    });
    assert!(shares[0].contains(&last));
    assert!(cores.len() == 1 || !shares[1].iter().any(|cpu| shares[0].contains(cpu)));
}

#[test]
fn cpu_share_is_off_by_default_and_gives_way_to_the_users_thread_count() {
    let node = Node::new(2);
    let shown = with_script(&node, "", SHOW_CPUS).run().stdout;
    assert_eq!(shown.trim(), format_list(&allowed_cpus()));
    node.configure("cpu_share = true");
    let mut threads = command(&node, "gpu-claim -- printenv OMP_NUM_THREADS");
    assert_eq!(threads.env("OMP_NUM_THREADS", "999").run().stdout, "999\n");
}
