use std::path::Path;

use crate::support::Machine;

#[test]
fn what_root_does_in_a_machine_stays_there() {
    let machine = Machine::new();
    let name = machine.dir().file_name().unwrap().to_str().unwrap();
    for tree in ["etc", "usr", "var", "run", "dev"] {
        let path = format!("/{tree}/{name}");
        machine.write(&path, "inside", 0o644);
        assert_eq!(machine.read(&path), "inside");
        assert!(!Path::new(&path).exists(), "{path} leaked");
    }
    let devices = "shopt -s nullglob; echo /dev/{lo[g],kms[g],nvidia*}";
    assert_eq!(machine.sh("root", devices).stdout, "\n");
    let addresses = machine.sh("root", "ip -o -4 address | awk '{ print $4 }'");
    assert_eq!(addresses.stdout, "127.0.0.1/24\n127.0.1.1/32\n");
}
