//! The orders expected here are those that `slurmd -G` of Slurm 22.05 prints for the same files.

use super::*;

/// The layout of node1, given its `Gres`, its gres.conf and any further files.
fn layout(gres: &str, gres_conf: &str, others: &[(&str, &str)]) -> Result<Layout> {
    let dir = tempfile::tempdir().unwrap();
    let slurm_conf = format!("NodeName=node10 Gres=gpu:1,mps:100\nNodeName=node[1-2] Gres={gres}");
    let files = [
        ("slurm.conf", slurm_conf.as_str()),
        ("gres.conf", gres_conf),
    ];
    for (name, text) in files.iter().chain(others) {
        std::fs::write(dir.path().join(name), text.replace('@', "/dev/nvidia")).unwrap();
    }
    Layout::read(&dir.path().join("slurm.conf"), "Test", "node1")
}

/// In PCI order, these have the minors 2, 0 and 1.
fn cards() -> Vec<Identity> {
    let card = |(minor, name): (u32, &str)| Identity {
        uuid: format!("GPU-{minor}").try_into().unwrap(),
        index: None,
        minor: Some(minor),
        pci: None,
        name: name.into(),
        memory: None,
        parent: None,
        partitioned: false,
    };
    [
        (2, "NVIDIA A100 80GB"),
        (0, "NVIDIA A100 80GB"),
        (1, "NVIDIA A10"),
    ]
    .map(card)
    .into()
}

/// The minors in slurmd's list.
fn minors(layout: &Layout) -> String {
    let at = |position| layout.devices(&[position], || Ok(cards())).ok()?.pop();
    let minor = |device| match device {
        Device::Nvidia(gpu) => gpu.to_string().replace(|c: char| !c.is_numeric(), ""),
        other => format!("{other:?}"),
    };
    (0..9)
        .map_while(at)
        .map(minor)
        .collect::<Vec<_>>()
        .join(" ")
}

#[track_caller]
fn check(cases: &[(&str, &str, &str)]) {
    for (gres, gres_conf, expected) in cases {
        let layout = layout(gres, gres_conf, &[]).unwrap();
        assert_eq!(minors(&layout), *expected, "{gres} with {gres_conf:?}");
    }
}

#[test]
fn files_are_counted_in_the_order_written() {
    check(&[
        ("gpu:3", "Name=gpu File=@[5,1-2]", "5 1 2"),
        (
            "gpu:3",
            "Name=gpu File=@5,@1\nName=nic File=@7\nName=gpu File=@0",
            "5 1 0",
        ),
        ("gpu:2", "Name=gpu File=@[0-3]", "0 1"),
        ("gpu", "Name=gpu File=@3", "3"),
    ]);
}

#[test]
fn types_are_counted_in_the_order_of_slurm_conf() {
    let typed = "Name=gpu Type=a File=@[0-1]\nName=gpu Type=3090 File=@2\nName=gpu Type=A File=@3";
    check(&[
        ("gpu:3090:1,gpu:a:3", typed, "2 0 1 3"),
        ("GPU:A:1(S:0),gpu:3090:1(S:1)", typed, "0 2"),
        ("gpu:4", typed, "0 1 2 3"),
    ]);
}

#[test]
fn lines_for_every_node_come_before_this_nodes_own() {
    let lines = "NodeName=node[1-2] Name=gpu File=@5\n\
                 NodeName=node10,node[01-02],NODE1 Name=gpu File=@6\n\
                 Name=gpu File=@1";
    check(&[("gpu:3", lines, "1 5")]);
}

#[test]
fn a_file_reads_the_same_however_it_was_typed() {
    for text in [
        "\u{feff}Name=gpu File=@[4-5]\r\n",
        "# Name=gpu File=@0\r\n\r\n\tNAME=GPU\tfile=\"@[4-5]\" # the rest \\\r\n",
        "Name = gpu  Cores=0,1 \\ \r\n  File = @4\nName=gpu File=@5 \\",
    ] {
        check(&[("gpu:2", text, "4 5")]);
    }
}

#[test]
fn includes_and_defaults_are_followed() {
    let others = [
        ("slurm.conf", "include nodes.%c\n"),
        (
            "nodes.test",
            "NodeName=DEFAULT Gres=gpu:b:1,gpu:a:1\nNodeName=default CPUs=2\nNodeName=node1",
        ),
        ("more.conf", "Name=gpu Type=b File=@7"),
    ];
    let found = layout(
        "",
        "Name=gpu Type=a File=@3\nInclude  more.conf \r\n",
        &others,
    );
    assert_eq!(minors(&found.unwrap()), "7 3");
}

#[test]
fn detected_gpus_are_counted_in_pci_order() {
    check(&[
        ("gpu:3", "AutoDetect=nvml", "2 0 1"),
        ("gpu:2", "autodetect=NVML", "0 1"),
        ("gpu:a100_80gb:2", "NodeName=node1 AutoDetect=nvidia", "2 0"),
        ("gpu:a10:1,gpu:a100:1", "AutoDetect=nvml", "0 1"),
        ("gpu:2", "AutoDetect=nvml\nName=gpu File=@[1-2]", "2 1"),
        (
            "gpu:2",
            "NodeName=node1 AutoDetect=off Name=gpu File=@[1-2]\nAutoDetect=nvml",
            "1 2",
        ),
    ]);
}

#[test]
fn other_makes_and_mig_files_are_told_apart() {
    let lines = "Name=gpu File=/dev/dri/renderD128\n\
                 Name=gpu MultipleFiles=/dev/dri/card1,@1\n\
                 Name=gpu MultipleFiles=@0,@-caps/nvidia-cap[21-22]";
    check(&[("gpu:3", lines, "OtherMake 1 MigInstance")]);
    let amd = layout("gpu:2", "AutoDetect=rsmi", &[]).unwrap();
    let devices = amd.devices(&[1], || panic!("NVML is not needed"));
    assert_eq!(devices.unwrap(), [Device::OtherMake]);
}

#[test]
fn shards_and_mps_in_either_file_mean_sharing() {
    let dynamic = [("slurm.conf", "GresTypes=gpu,shard")];
    for (gres, gres_conf, others, shared) in [
        (
            "gpu:1",
            "NodeName=node10 Name=mps Count=100",
            &[][..],
            false,
        ),
        ("gpu:1,bandwidth:no_consume:4G", "", &[], false),
        ("gpu:1,shard:4", "", &[], true),
        ("gpu:no_consume:1", "", &[], true),
        ("gpu:1", "Name=MPS Count=100", &[], true),
        ("", "", &dynamic, true),
    ] {
        assert_eq!(
            layout(gres, gres_conf, others).unwrap().shared,
            shared,
            "{gres}"
        );
    }
}

#[test]
fn a_broken_file_is_named() {
    for (text, cause) in [
        (
            "\nName=gpu File=@[0-",
            "gres.conf, line 2: \"/dev/nvidia[0-\" is not a list",
        ),
        ("Include gres.conf", "does it include itself?"),
        ("Include absent.conf", "absent.conf: No such file"),
        ("Include /dev/zero", "is over 16 MiB"),
    ] {
        let message = layout("gpu:1", text, &[]).err().unwrap().message;
        assert!(message.contains(cause), "{message}");
    }
}
