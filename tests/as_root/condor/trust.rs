//! The helper believes the startd, and nothing that a job's owner can write.

use super::{ON_CARD, Site};
use crate::support::Mode::{Default, ExclusiveProcess};

const CLAIM: &str = r#"echo '{"claim_for_job": {"multi_process": false}}' |
    sudo -n /usr/libexec/gpulatch/helper job"#;
const RELEASE: &str = r#"echo '"release_for_job"' | sudo -n /usr/libexec/gpulatch/helper job"#;

#[test]
fn a_job_that_names_another_slots_gpu_gets_only_its_own() {
    let site = Site::new("");
    let commands = format!(
        "+AssignedGPUs = \"GPU-b1223334\"\n+HookKeyword = \"NONE\"\n\
         environment = \"_CONDOR_AssignedGPUs=GPU-b1223334 _CONDOR_SLOT=slot2\"\n{}",
        ON_CARD[0]
    );
    let again = format!(
        "set -e
         sed -i s/a0223334/b1223334/g \"$_CONDOR_MACHINE_AD\"
         export _CONDOR_AssignedGPUs=GPU-b1223334 CONDOR_CONFIG=/dev/null
         {RELEASE}\n{CLAIM}\n{CLAIM}"
    );
    site.hold(&commands, &again);
    assert_eq!(site.node.modes(), [ExclusiveProcess, Default]);
    assert_eq!(site.claims().len(), 1);
    assert!(!site.node.syslog().concat().contains("b1223334"));
}

#[test]
fn only_a_starter_of_roots_speaks_for_a_job() {
    let site = Site::new("");
    site.hold(ON_CARD[0], "");
    site.machine
        .sh("alice", "cp /bin/bash condor_starter")
        .succeeds();
    for call in [CLAIM, RELEASE] {
        site.machine
            .sh("alice", call)
            .exits(77)
            .stderr_has("in no job");
        let mut look_alike = site.machine.command("alice", "./condor_starter");
        let output = crate::support::Run::run(look_alike.args(["-c", call, "-a", "slot2"]));
        output.exits(77).stderr_has("not started by root");
    }
    assert_eq!(site.node.modes(), [ExclusiveProcess, Default]);
}
