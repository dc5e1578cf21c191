//! The configuration as people really save it, and as they really break it.

use crate::support::*;
use std::{fs, path::PathBuf};

/// The node's own configuration, then `extra`, passed through `save`.
fn saved(node: &Node, extra: &str, save: impl Fn(String) -> Vec<u8>) {
    let own = fs::read_to_string(node.config()).unwrap();
    fs::write(node.config(), save(format!("{own}{extra}"))).unwrap();
}

fn visible_devices(node: &Node) -> String {
    let claim = node
        .command("gpu-claim")
        .arg("--json")
        .run()
        .succeeds()
        .json();
    claim["variables"]["CUDA_VISIBLE_DEVICES"]
        .as_str()
        .unwrap()
        .into()
}

#[test]
fn line_ends_a_byte_order_mark_tabs_and_foreign_comments_change_nothing() {
    let ways: [fn(String) -> Vec<u8>; 6] = [
        |text| text.replace('\n', "\r\n").into(),
        |text| format!("\u{feff}{text}").into(),
        |text| text.replace(" = ", "\t=\t").replace('\n', " \t\n\t").into(),
        |text| format!("# 設定 настройки إعدادات 🙂\n{text}").into(),
        |text| [b"# Gr\xf6\xdfe in Latin-1\n", text.as_bytes()].concat(),
        |text| text.trim_end().into(),
    ];
    for save in ways {
        let node = Node::new(1);
        saved(&node, "visible_devices = \"uuid\"\n", save);
        assert_eq!(visible_devices(&node), node.uuid(0));
    }
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let mistakes = [
        ("set_mod = false", "unknown field `set_mod`"),
        ("set_mode = \"no\"", "expected a boolean"),
        ("shortage_wait = 30", "such as \"30s\""),
        ("shortage_wait = \"soon\"", "write a duration as 30s"),
        ("idle_mode = \"exclusive_thread\"", "expected \"default\""),
        ("console = “last”", "must be quoted"),
        ("helper = \"bin/helper\"", "an absolute path"),
        ("sge.resourse = \"gpu\"", "unknown field `resourse`"),
        ("sge.resource = \"gpu:x\"", "the name of a complex"),
        ("manual.gpus = [\"first\"]", "an index or a UUID"),
        ("state_dir = \"/run/twice\"", "duplicate key"),
    ];
    for (line, cause) in mistakes {
        let node = Node::new(1);
        let number = fs::read_to_string(node.config()).unwrap().lines().count() + 1;
        saved(&node, line, Vec::from);
        let refused = node.command("gpu-claim").run();
        refused
            .exits(78)
            .stderr_has(&format!("line {number} "))
            .stderr_has(cause);
        assert_eq!(node.calls("nvmlInit"), 0);
    }
}

#[test]
fn a_file_that_is_no_configuration_is_refused_with_the_remedy() {
    let utf_16 = |text: String| {
        format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect()
    };
    let node = Node::new(1);
    saved(&node, "", utf_16);
    node.command("gpu-status")
        .run()
        .exits(78)
        .stderr_has("saved as UTF-8");

    fs::write(node.config(), "# padding\n".repeat(30_000)).unwrap();
    node.command("gpu-status")
        .run()
        .exits(78)
        .stderr_has("over 256 KiB");

    fs::remove_file(node.config()).unwrap();
    node.command("gpu-status")
        .run()
        .exits(78)
        .stderr_has("config.toml: No such file");
}

#[test]
fn the_shipped_file_shows_the_true_defaults_and_the_manual_has_each_key() {
    let top = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../..");
    let shipped = fs::read_to_string(top.join("packaging/config.toml")).unwrap();
    let uncommented: String = shipped
        .lines()
        .filter(|line| !line.starts_with("# "))
        .map(|line| format!("{}\n", line.trim_start_matches('#')))
        .collect();

    let node = Node::new(1);
    let mut loaded =
        gpu_core::Config::load(Some(&node.write("shipped.toml", &uncommented))).unwrap();
    // These have no default, so the file gives examples.
    (loaded.expected_gpus, loaded.manual) = (None, Default::default());
    assert_eq!(
        format!("{loaded:?}"),
        format!("{:?}", gpu_core::Config::default())
    );

    let manual = fs::read_to_string(top.join("docs/configuration.md")).unwrap();
    for (key, _) in uncommented
        .lines()
        .filter_map(|line| line.split_once(" = "))
    {
        assert!(
            manual.contains(&format!("{key}` |")),
            "{key} is not in the manual"
        );
    }
}
