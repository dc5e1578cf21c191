//! The card that is locked is the one that Slurm meant, and the one that the job sees.

use super::{SHOW, Site};
use crate::support::{
    Effect,
    Mode::{Default, ExclusiveProcess},
    Node,
};

/// NVML's index 0 is /dev/nvidia2.
fn shuffled() -> Node {
    Node::from_toml("[[gpu]]\nminor = 2\n[[gpu]]\nminor = 0\n[[gpu]]\nminor = 1")
}

#[test]
fn positions_follow_the_types_in_slurm_conf_and_the_files_in_gres_conf() {
    let gres_conf = "# One file for the cluster\r\n\
                     NodeName=node10 Name=gpu Type=big File=/dev/nvidia[0-7]\r\n\
                     nodename=node[1-2]\tNAME=gpu Type=big File=/dev/nvidia[0-1] # two\r\n\
                     Include /etc/slurm/small.conf\r";
    let small = "NodeName=node1 Name=gpu Type=small File=/dev/nvidia2";
    let files = [("gres.conf", gres_conf), ("small.conf", small)];
    let site = Site::with(shuffled(), "gpu:small:1,gpu:big:2", &files);

    let job = site.hold("alice", "--gres=gpu:big:2", SHOW);
    assert_eq!(
        site.node.modes(),
        [Default, ExclusiveProcess, ExclusiveProcess]
    );
    assert_eq!(site.slurm.output(job).stdout, site.shown(&[1, 2]));
    assert_eq!(
        site.run("--gres=gpu:small:1", SHOW).stdout,
        site.shown(&[0])
    );
}

#[test]
fn detected_gpus_keep_their_positions_when_one_is_lost() {
    // Debian's Slurm is built without NVML, and this file is Slurm's own stand-in for it.
    let detected = "a|8|0-7|-1,0,0|/dev/nvidia2\n\
                    b|8|0-7|0,-1,0|/dev/nvidia0\n\
                    c|8|0-7|0,0,-1|/dev/nvidia1";
    let files = [
        ("gres.conf", "AutoDetect=nvml"),
        ("fake_gpus.conf", detected),
    ];
    let site = Site::with(shuffled(), "gpu:c:1,gpu:a:1,gpu:b:1", &files);
    assert_eq!(site.run("--gres=gpu:b:1", SHOW).stdout, site.shown(&[1]));

    site.node.edit(|node| node.gpu[0].absent = true);
    site.refuses("--gres=gpu:a:1", "the driver no longer lists it");
    let uuid = site.node.uuid(2);
    let output = site.run("--gres=gpu:c:1", SHOW);
    assert_eq!(output.stdout, format!("cuda={uuid} nvidia={uuid}\n"));
    site.assert_nothing_is_left();
}

#[test]
fn one_lost_card_costs_one_card() {
    let site = Site::new(2);
    site.run("--gres=gpu:1", "").succeeds();
    site.node
        .edit(|node| node.gpu[1].fault.push(Effect::Lost.always()));
    site.refuses("--gres=gpu:2", "cannot grant");
    site.run("--gres=gpu:1", SHOW)
        .succeeds()
        .stdout_has(&site.node.uuid(0));
}

#[test]
fn gpus_of_another_make_are_left_to_slurm() {
    let site = Site::with(
        Node::new(0),
        "gpu:1",
        &[("gres.conf", "Name=gpu File=/dev/zero")],
    );
    assert_eq!(
        site.run("--gres=gpu:1", SHOW).succeeds().stdout,
        "cuda=0 nvidia=\n"
    );
    assert_eq!(site.node.calls("nvmlInit"), 0);
    site.assert_nothing_is_left();
}

/// The machine has no cgroups, and this Slurm cannot detect MIG, so the hooks are called by hand.
#[test]
fn a_mig_instance_under_a_device_cgroup_is_named_by_its_uuid() {
    let site = Site::with(Node::named("mig-a100"), "gpu:1", &[]);
    for (name, text) in [
        ("slurm.conf", "NodeName=node1 Gres=gpu:5"),
        ("gres.conf", "AutoDetect=nvml"),
        ("cgroup.conf", "ConstrainDevices=yes"),
    ] {
        site.machine
            .write(&format!("/etc/other/{name}"), text, 0o644);
    }
    let (instance, card) = (site.node.mig_uuid(1, 2), site.node.uuid(2));
    let prolog = format!(
        "SLURM_JOB_ID=7 SLURM_JOB_UID=64001 SLURM_JOB_GPUS=2,3 CUDA_VISIBLE_DEVICES={instance},3 \
         SLURM_CONF=/etc/other/slurm.conf SLURMD_NODENAME=node1 gpu-prolog slurm"
    );
    site.machine.sh("root", &prolog).succeeds().prints_nothing();
    assert_eq!(
        site.node.modes(),
        [Default, Default, ExclusiveProcess, Default]
    );

    for (visible, step, seen) in [("0,1", "9", format!("{instance},{card}")), ("0", "3", card)] {
        let task = format!(
            "SLURM_JOB_ID=7 SLURM_GPUS_ON_NODE=2 CUDA_VISIBLE_DEVICES={visible} \
             SLURM_STEP_GPUS={step} /usr/libexec/gpulatch/slurm-task-prolog"
        );
        let expected = format!("export CUDA_VISIBLE_DEVICES={seen}\n");
        site.machine
            .sh("alice", &task)
            .succeeds()
            .stdout_has(&expected);
    }
}
