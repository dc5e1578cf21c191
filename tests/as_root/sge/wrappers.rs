//! The hooks as sites really call them: through scripts of their own, and with mistakes.

use super::cell::{ARGUMENTS, Cell, exclusive};

/// Each hook is called by a script that outlives it, and that has an argument of its own.
fn wrap_hooks(cell: &Cell) {
    for (hook, times) in [("prolog", 1), ("epilog", 2)] {
        let calls = format!("/usr/bin/gpu-{hook} \"$@\" 2>&1 || exit\n").repeat(times);
        let script = format!("#!/bin/sh\n{calls}echo {hook}\n");
        let path = format!("/usr/local/sbin/{hook}");
        cell.machine.write(&path, &script, 0o755);
        cell.set_queue(hook, &format!("root@{path} {ARGUMENTS} $job_name"));
    }
}

#[test]
fn a_sites_own_script_can_call_the_hooks_and_a_second_epilog_is_silent() {
    let cell = Cell::with_cards(2);
    wrap_hooks(&cell);
    let held = cell.hold("-l gpu=1 -N --help", "");
    cell.wait(cell.submit("-l gpu=1")).stdout_has("gpus=1");
    assert_eq!(cell.finish(held).stdout, "prolog\ngpus=0\nepilog\n");
    cell.assert_nothing_is_left();
}

#[test]
fn a_shepherd_that_is_renamed_and_wrapped_is_still_the_holder() {
    let cell = Cell::with_cards(2);
    wrap_hooks(&cell);
    let rename = r#"cp "$SGE_ROOT/bin/$SGE_ARCH/sge_shepherd" /usr/local/sbin/sge_shepherd.real"#;
    cell.machine.sh("root", rename).succeeds();
    let wrapper = "#!/bin/sh\n/usr/local/sbin/sge_shepherd.real \"$@\"\nexit\n";
    cell.machine
        .write("/usr/local/sbin/shepherd", wrapper, 0o755);
    cell.set_global("shepherd_cmd", "/usr/local/sbin/shepherd");
    cell.restart_execd("node1");

    let held = cell.hold("-l gpu=1", "cat /proc/$PPID/comm");
    cell.wait(cell.submit("-l gpu=1")).stdout_has("gpus=1");
    assert_eq!(exclusive(&cell.node), "0");
    cell.finish(held).stdout_has("sge_shepherd.re");
    cell.assert_nothing_is_left();
}

#[test]
fn a_mistyped_hook_neither_disables_the_queue_nor_reruns_a_job() {
    let cell = Cell::with_cards(1);
    let mistyped = ARGUMENTS.replace("sge", "SGE");
    cell.set_queue("epilog", &format!("root@/usr/bin/gpu-epilog {mistyped}"));
    let job = cell.submit("-l gpu=1");
    cell.wait(job).succeeds().stderr_has("sge $job_id");
    assert_eq!(cell.accounting_rows(job), 1);

    cell.set_queue("prolog", "root@/usr/bin/gpu-prolog");
    cell.wait_for_requeue(cell.submit("-l gpu=1"), "sge $job_id");
    cell.machine.sh("root", "gpu-prolog SGE").exits(2);
}
