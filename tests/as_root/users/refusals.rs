//! What the helper does not let a user do. docs/trust.md lists the same.

use serde_json::{Value, json};

use super::Site;
use crate::manual::assert_nothing_is_held;
use crate::support::{Mode, Node, Output};

const HELPER: &str = "/usr/libexec/gpulatch/helper";

fn claim_request() -> Value {
    json!({"claim": {
        "count": 1, "among": [], "multi_process": false, "wait": {"secs": 0, "nanos": 0},
        "for_command": false,
    }})
}

impl Site {
    /// alice writes a request of her own.
    #[track_caller]
    fn ask(&self, rule: &str, request: &Value) -> Output {
        self.sh("alice", &format!("sudo -n {HELPER} {rule} <<<'{request}'"))
    }
}

/// The same request is granted without the key, so it is the key that is refused.
#[track_caller]
fn assert_claim_takes_no(key: &str, value: Value) {
    let site = Site::with_gpus(1);
    let mut request = claim_request();
    request["claim"][key] = value;
    site.ask("manual", &request)
        .exits(77)
        .stderr_has(&format!("unknown field `{key}`"));
    assert_nothing_is_held(&site.node);
    site.ask("manual", &claim_request()).succeeds();
}

#[test]
fn a_request_cannot_name_a_uid() {
    assert_claim_takes_no("uid", json!(64002));
}

#[test]
fn a_request_cannot_name_a_pid() {
    assert_claim_takes_no("pid", json!(1));
}

#[test]
fn a_request_cannot_name_a_job() {
    assert_claim_takes_no("job", json!("42.1"));
}

#[test]
fn a_request_cannot_name_a_path() {
    assert_claim_takes_no("config", json!("/tmp/config.toml"));
}

#[test]
fn a_claim_id_cannot_be_a_path() {
    let site = Site::with_gpus(1);
    let id = site.claim("bob", "");
    let request = json!({"release": {"ids": [format!("../claims/{id}")], "all": false}});
    site.ask("manual", &request)
        .exits(77)
        .stderr_has("not a claim id");
    assert_eq!(site.node.records().len(), 1);
}

#[test]
fn someone_elses_claim_is_not_released_nor_any_other_named_with_it() {
    let site = Site::with_gpus(2);
    let (own, bobs) = (site.claim("alice", ""), site.claim("bob", ""));
    for script in [
        format!("gpu-release {own} {bobs}"),
        format!("GPULATCH_CLAIM={bobs} gpu-release"),
    ] {
        site.sh("alice", &script)
            .exits(77)
            .stderr_has("(bob, by hand) is released only by its owner");
    }
    assert_eq!(site.node.modes(), [Mode::ExclusiveProcess; 2]);
    let logged = site.node.syslog();
    assert!(
        logged.iter().any(|line| line.contains("refused uid=64001")),
        "{logged:?}"
    );
}

#[test]
fn a_damaged_record_is_for_root_to_remove() {
    let site = Site::with_gpus(1);
    let id = site.claim("bob", "");
    site.node.write(&format!("state/claims/{id}.json"), "{");
    site.sh("alice", &format!("gpu-release {id}"))
        .exits(77)
        .stderr_has("root can run");
    site.sh("root", &format!("gpu-release {id}")).succeeds();
    assert_nothing_is_held(&site.node);
}

#[test]
fn a_user_outside_the_group_is_told_whom_to_ask() {
    let site = Site::with_gpus(1);
    site.sh("condor", "gpu-claim -- true")
        .exits(77)
        .stderr_has("add you to the group gpulatch");
    assert_eq!(site.node.calls("nvmlInit"), 0);
}

#[test]
fn sudo_passes_on_no_option_and_no_variable() {
    let site = Site::with_gpus(1);
    for words in [
        format!("{HELPER} --config /tmp/config.toml manual"),
        format!("{HELPER} manual --config /tmp/config.toml"),
        format!("SUDO_UID=64002 {HELPER} manual"),
        format!("-E {HELPER} manual"),
    ] {
        let output = site.sh(
            "alice",
            &format!("sudo -n {words} <<<'{}'", claim_request()),
        );
        output.exits(1).stderr_has("sudo: ");
    }
    assert_nothing_is_held(&site.node);
}

#[test]
fn the_callers_variables_do_not_say_who_is_calling() {
    let site = Site::with_gpus(1);
    let names = "SUDO_UID=64002 SUDO_USER=bob USER=bob LOGNAME=bob";
    site.sh(
        "alice",
        &format!("{names} sudo -n {HELPER} manual <<<'{}'", claim_request()),
    )
    .succeeds();
    assert_eq!(site.status()["claims"][0]["user"], "alice");
}

#[test]
fn without_sudo_the_helper_serves_nobody() {
    let site = Site::with_gpus(1);
    for user in ["alice", "root"] {
        let script = format!("SUDO_UID=64002 {HELPER} manual <<<'{}'", claim_request());
        site.sh(user, &script).exits(77).stderr_has("through sudo");
    }
}

#[test]
fn a_users_own_configuration_lifts_no_limit_of_the_sites() {
    let site = Site::new(Node::new(2), "manual.max_gpus = 1");
    let script =
        "grep -v max_gpus /etc/gpulatch/config.toml >own.toml; gpu-claim --config own.toml -n 2";
    site.sh("alice", script).exits(77).stderr_has("1 per user");
}

#[test]
fn the_rule_for_jobs_is_off_as_shipped_and_neither_rule_stands_in_for_the_other() {
    let site = Site::with_gpus(1);
    let for_job = json!({"claim_for_job": {"multi_process": false}});
    site.ask("job", &for_job).exits(1);
    site.ask("manual", &for_job)
        .exits(77)
        .stderr_has("needs the rule");
    site.machine.allow_job_claims(&[]);
    site.ask("job", &claim_request())
        .exits(77)
        .stderr_has("needs the rule");
    assert_nothing_is_held(&site.node);
}

#[test]
fn a_process_that_only_bears_a_schedulers_name_makes_no_job() {
    let site = Site::with_gpus(1);
    site.machine.allow_job_claims(&[]);
    let request = json!({"claim_for_job": {"multi_process": false}});
    for name in [
        "bash-copy",
        "sge_shepherd",
        "pbs_mom",
        "condor_starter",
        "slurmstepd",
    ] {
        let script = format!(
            "cp /bin/bash {name}; echo '{request}' >request
             JOB_ID=1 PBS_JOBID=1.node1 ./{name} -c 'sudo -n {HELPER} job <request; exit'"
        );
        site.sh("alice", &script).exits(77);
    }
    assert_nothing_is_held(&site.node);
}

#[test]
fn a_request_that_is_absurd_or_endless_is_refused() {
    let site = Site::with_gpus(1);
    for (key, value) in [
        ("count", json!(0)),
        ("lifetime", json!({"secs": u64::MAX, "nanos": 0})),
    ] {
        let mut request = claim_request();
        request["claim"][key] = value;
        site.ask("manual", &request).exits(2);
    }
    site.sh("alice", &format!("yes '' | sudo -n {HELPER} manual"))
        .exits(77);
    assert_nothing_is_held(&site.node);
}

#[test]
fn a_user_can_neither_hold_a_lock_nor_touch_a_record() {
    let site = Site::with_gpus(1);
    site.claim("bob", "");
    let state = site.node.state_dir();
    let script = format!(
        "cd {state:?}; find . -writable -o -path './locks/*' -readable; ls locks | grep -c GPU-"
    );
    assert_eq!(site.sh("alice", &script).succeeds().stdout, "1\n");
}
