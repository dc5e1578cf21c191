//! `gpulatch start` starts each kind of job as Grid Engine's own starter does.

use super::cell::Cell;

/// Shows which shell runs it, whether that is a login shell, its GPUs and its words.
const PROBE: &str = r#"#!/bin/dash
echo "$(readlink /proc/$$/exe) login=$FROM_PROFILE gpus=$CUDA_VISIBLE_DEVICES"
printf '[%s]' "$@"; echo; env | grep SGE_STARTER
exit 3
"#;

const SUBMISSIONS: [&str; 9] = [
    "qsub -S /bin/bash probe one 'two words' --help",
    "qsub -S /bin/dash -l gpu=1 probe --config start",
    "qsub -S /bin/bash no-first-line one",
    "qsub -S /bin/bash -b y ~/probe '$USER' 'two words'",
    "qsub -b y -shell n ~/probe '$USER' 'two words'",
    "qrsh ./probe '$USER' 'two words'",
    "qrsh 'echo $0; cat | rev' <probe",
    "qrsh -noshell ./probe '$USER' 'two words'",
    "qrsh -b n -S /bin/bash probe one",
];

fn outcomes(cell: &Cell) -> Vec<String> {
    let start = |(number, submission): (usize, &&str)| {
        let (client, rest) = submission.split_once(' ').unwrap();
        let line = match client {
            "qsub" => format!("qsub -sync y -j y -o out.{number} {rest} >/dev/null"),
            _ => format!("qrsh -now n {rest} &>out.{number}"),
        };
        let script = format!(": >out.{number}; {line} || echo status $?; cat out.{number}");
        cell.machine.spawn("alice", &script)
    };
    let running: Vec<_> = SUBMISSIONS.iter().enumerate().map(start).collect();
    running
        .into_iter()
        .map(|job| job.finish().succeeds().stdout)
        .collect()
}

fn starts_jobs_as_the_builtin_starter_does(mode: &str) {
    let cell = Cell::with_cards(1);
    cell.machine
        .write("/etc/profile.d/mark.sh", "export FROM_PROFILE=yes\n", 0o644);
    let probe = cell.machine.home("alice").join("probe");
    cell.machine.write(probe.to_str().unwrap(), PROBE, 0o755);
    let headless = cell.machine.sh("alice", "tail -n +2 probe >no-first-line");
    headless.succeeds();
    cell.set_queue("shell_start_mode", mode);
    let builtin = outcomes(&cell);
    assert!(
        builtin[0].contains("[one][two words][--help]"),
        "{builtin:#?}"
    );
    cell.use_starter(&[&cell.machine]);
    let ours = outcomes(&cell);
    let compared = SUBMISSIONS.iter().zip(builtin.iter().zip(&ours));
    let different: Vec<_> = compared
        .filter(|(_, (builtin, ours))| builtin != ours)
        .collect();
    assert!(different.is_empty(), "{different:#?}");
    cell.assert_nothing_is_left();
}

#[test]
fn the_starter_honours_posix_compliant() {
    starts_jobs_as_the_builtin_starter_does("posix_compliant");
}

#[test]
fn the_starter_honours_unix_behavior() {
    starts_jobs_as_the_builtin_starter_does("unix_behavior");
}

#[test]
fn the_starter_honours_script_from_stdin() {
    starts_jobs_as_the_builtin_starter_does("script_from_stdin");
}
