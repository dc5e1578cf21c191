//! `eval` in the real shells, as the manual spells it for each.

use super::Site;
use crate::manual::assert_nothing_is_held;
use crate::support::Run;

#[track_caller]
fn check(shell: &str, eval: &str, status: &str) {
    let site = Site::with_gpus(2);
    let step = |options| {
        let eval = eval.replace("OPTIONS", options);
        format!("{eval}\necho {status}\nprintenv CUDA_VISIBLE_DEVICES\n")
    };
    let script = ["-n 2", "", "--typo"].map(step).concat() + "gpu-release\n";
    let script = site.node.write("script", &script);
    let output = site.machine.command("alice", shell).arg(script).run();
    assert_eq!(output.succeeds().stdout, "0\n0,1\n75\n\n2\n\n");
    assert_nothing_is_held(&site.node);
}

#[test]
fn dash() {
    check("dash", r#"eval "$(gpu-claim OPTIONS)""#, "$?");
}

#[test]
fn bash() {
    check("bash", r#"eval "$(gpu-claim OPTIONS)""#, "$?");
}

#[test]
fn tcsh() {
    check("tcsh", "eval `gpu-claim OPTIONS --shell csh`", "$status");
}

#[test]
fn fish() {
    check("fish", "eval (gpu-claim OPTIONS --shell=fish)", "$status");
}
