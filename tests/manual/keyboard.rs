//! What a person at a terminal expects of `gpu-claim`. The public functions take a node with one
//! GPU, and run through the root helper too.

use super::assert_nothing_is_held;
use super::terminal::{CTRL_C, CTRL_Z, Terminal};
use crate::support::{Effect, Mode, Node, wait_until};

/// Makes a test of each public function, which `$check` calls with a terminal and a node.
macro_rules! tests_through {
    ($check:expr) => {
        crate::manual::keyboard::tests_through!($check;
            ctrl_c_ends_the_command_and_the_loop_around_it
            ctrl_z_suspends_the_command_with_its_gpu
            a_waiter_can_be_suspended_and_interrupted
            closing_the_terminal_frees_the_gpu
            a_second_ctrl_c_does_not_cut_the_release_short
        );
    };
    ($check:expr; $($name:ident)*) => {
        $(#[test]
        fn $name() {
            $check(crate::manual::keyboard::$name);
        })*
    };
}
pub(crate) use tests_through;

mod directly {
    use super::*;

    fn check(steps: fn(Terminal, &Node)) {
        let node = Node::new(1);
        steps(Terminal::at(&node), &node);
    }

    tests_through!(check);
}

pub fn ctrl_c_ends_the_command_and_the_loop_around_it(mut terminal: Terminal, node: &Node) {
    terminal.enter("for i in 1 2; do gpu-claim $C -- sh -c 'echo up; exec cat'; done");
    terminal.expect("up\n");
    assert_eq!(terminal.press(CTRL_C).prompt(), "\n");
    assert_eq!(terminal.last_status(), 130);
    assert_nothing_is_held(node);
}

pub fn ctrl_z_suspends_the_command_with_its_gpu(mut terminal: Terminal, node: &Node) {
    terminal.enter("gpu-claim $C -- sh -c 'echo up; read word; echo got $word; exit 3'");
    terminal.expect("up\n");
    assert!(terminal.press(CTRL_Z).prompt().contains("Stopped"));
    assert_eq!(terminal.last_status(), 148);
    assert_eq!(node.modes(), [Mode::ExclusiveProcess]);

    terminal.enter("fg").expect("exit 3'\n");
    assert_eq!(terminal.run("this"), "got this\n");
    assert_eq!(terminal.last_status(), 3);
    assert_nothing_is_held(node);
}

pub fn a_waiter_can_be_suspended_and_interrupted(mut terminal: Terminal, node: &Node) {
    terminal.run("eval \"$(gpu-claim $C)\"");
    terminal.enter("gpu-claim $C --wait -- echo started");
    terminal.expect("place 1 in line");
    assert!(!terminal.press(CTRL_C).prompt().contains("started"));
    assert_eq!(terminal.last_status(), 130);

    terminal.enter("gpu-claim $C --wait -- printf %sed start");
    terminal.expect("place 1 in line");
    assert!(terminal.press(CTRL_Z).prompt().contains("Stopped"));
    terminal.run("gpu-release $C");
    // Asleep, it holds nobody up.
    assert_eq!(terminal.run("gpu-claim $C -- echo passed"), "passed\n");
    assert!(terminal.run("fg").ends_with("started"));
    assert_nothing_is_held(node);
}

pub fn closing_the_terminal_frees_the_gpu(mut terminal: Terminal, node: &Node) {
    // The shell's parent holds the other end of its terminal.
    terminal.enter("gpu-claim $C -- sh -c \"kill -KILL $PPID; exec sleep 600\"");
    wait_until("the claim has ended", || {
        node.data_dir().join("usage.jsonl").exists()
    });
    assert_nothing_is_held(node);
}

pub fn a_second_ctrl_c_does_not_cut_the_release_short(mut terminal: Terminal, node: &Node) {
    terminal.enter("gpu-claim $C -- sh -c 'echo up; exec cat'");
    terminal.expect("up\n");
    node.edit(|node| node.fault = vec![Effect::Hang.on("nvmlInit")]);
    terminal.press(CTRL_C);
    wait_until("the release is in the driver", || node.hangs() > 0);
    terminal.press(CTRL_C);
    // Nothing shows that a signal has had no effect, so it gets time to have one.
    std::thread::sleep(std::time::Duration::from_millis(300));
    node.edit(|node| node.fault.clear());
    assert_eq!(terminal.prompt(), "\n");
    assert_nothing_is_held(node);
}

#[test]
fn a_command_that_catches_ctrl_c_gets_it_once_and_goes_on() {
    let node = Node::new(1);
    let mut terminal = Terminal::at(&node);
    let script = "trap \"echo caught\" INT; echo up; until read word; do :; done; exit 4";
    terminal.enter(&format!("gpu-claim $C -- sh -c '{script}'"));
    terminal.expect("up\n");
    terminal.press(CTRL_C).expect("caught\n");
    assert_eq!(terminal.run("go on"), "");
    assert_eq!(terminal.last_status(), 4);
}

#[test]
fn the_command_may_be_a_shell_with_job_control_of_its_own() {
    let node = Node::new(1);
    let mut terminal = Terminal::at(&node);
    terminal.run("gpu-claim $C -- bash --norc --noediting +o history");
    terminal.enter("sh -c 'echo up; exec cat'").expect("up\n");
    terminal.press(CTRL_C).prompt();
    assert_eq!(terminal.run("echo $CUDA_VISIBLE_DEVICES"), "0\n");
    terminal.run("exit 5");
    assert_eq!(terminal.last_status(), 5);
    assert_nothing_is_held(&node);
}

#[test]
fn typed_without_eval_it_says_how_to_go_on_and_a_refusal_is_one_line() {
    let node = Node::new(1);
    let mut terminal = Terminal::at(&node);
    assert!(
        terminal
            .run("gpu-claim $C")
            .contains("end it with: gpu-release ")
    );
    assert_eq!(terminal.run("gpu-claim $C").lines().count(), 1);
    assert_eq!(terminal.last_status(), 75);
}

#[test]
fn a_release_warns_that_the_shell_still_names_the_gpu() {
    let node = Node::new(1);
    let mut terminal = Terminal::at(&node);
    terminal.run("eval \"$(gpu-claim $C)\"");
    assert!(
        terminal
            .run("gpu-release $C")
            .contains("CUDA_VISIBLE_DEVICES is now out of date")
    );
    assert_eq!(terminal.run("gpu-release $C"), "");
}
