//! The simulator as nvml-wrapper sees it.
#![allow(clippy::unwrap_used)]

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::thread;

use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::Signal;
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid};
use nix::unistd::{ForkResult, Pid, Uid, fork, setuid};
use nvml_sim::{Description, Effect, Mode, Process, Simulator};
use nvml_wrapper::Nvml;
use nvml_wrapper::enum_wrappers::device::{ComputeMode, TopologyLevel};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::structs::device::FieldId;
use tempfile::TempDir;

fn install(node: &str) -> (TempDir, Simulator, Nvml) {
    let dir = TempDir::new().unwrap();
    fs::set_permissions(dir.path(), Permissions::from_mode(0o755)).unwrap();
    let simulator = Simulator::install(dir.path(), &Description::parse(node).unwrap()).unwrap();
    let nvml = init(&simulator).unwrap();
    (dir, simulator, nvml)
}

fn init(simulator: &Simulator) -> Result<Nvml, NvmlError> {
    Nvml::builder()
        .lib_path(simulator.library().as_os_str())
        .init()
}

#[allow(unsafe_code)]
fn in_child(succeeds: impl FnOnce() -> bool) -> WaitStatus {
    // SAFETY: the child only calls the simulator, which waits for no lock but glibc's fork-safe
    // allocator, and leaves without running the parent's exit handlers.
    unsafe {
        match fork().unwrap() {
            ForkResult::Parent { child } => waitpid(child, None).unwrap(),
            ForkResult::Child => nix::libc::_exit((!succeeds()).into()),
        }
    }
}

#[test]
fn another_user_sets_a_mode_under_a_file_size_limit_of_zero() {
    let (_dir, simulator, nvml) = install("[[gpu]]\n[[gpu]]");
    simulator.set_mode(1, Mode::Prohibited).unwrap();
    let mut card = nvml.device_by_index(1).unwrap();
    let status = in_child(|| {
        setrlimit(Resource::RLIMIT_FSIZE, 0, 0).is_ok()
            && (!Uid::current().is_root() || setuid(65534.into()).is_ok())
            && card.set_compute_mode(ComputeMode::ExclusiveProcess).is_ok()
    });
    assert!(matches!(status, WaitStatus::Exited(_, 0)), "{status:?}");
    assert_eq!(card.compute_mode().unwrap(), ComputeMode::ExclusiveProcess);
    assert_eq!(
        simulator.modes().unwrap(),
        [Mode::Default, Mode::ExclusiveProcess]
    );
    assert_eq!(simulator.setter_calls().unwrap(), 1);
    assert_eq!(simulator.calls("nvmlDeviceGetHandleByIndex").unwrap(), 1);
}

#[test]
fn a_lost_card_is_counted_and_an_absent_one_is_not() {
    let (_dir, simulator, nvml) = install("[[gpu]]\n[[gpu]]");
    let first = nvml.device_by_index(0).unwrap();
    let second_uuid = nvml.device_by_index(1).unwrap().uuid().unwrap();
    simulator
        .edit(|node| node.gpu[0].fault.push(Effect::Lost.always()))
        .unwrap();
    assert_eq!(nvml.device_count().unwrap(), 2);
    assert!(matches!(nvml.device_by_index(0), Err(NvmlError::GpuLost)));
    assert!(matches!(first.uuid(), Err(NvmlError::GpuLost)));
    simulator.edit(|node| node.gpu[0].absent = true).unwrap();
    assert_eq!(nvml.device_count().unwrap(), 1);
    assert_eq!(
        nvml.device_by_index(0).unwrap().uuid().unwrap(),
        second_uuid
    );
}

#[test]
fn a_hang_ends_when_its_fault_is_removed() {
    let (_dir, simulator, nvml) =
        install("fault = [{effect = 'hang', function = 'nvmlDeviceGetCount'}]");
    thread::scope(|scope| {
        let call = scope.spawn(|| nvml.device_count());
        while simulator.hangs().unwrap() == 0 {
            assert!(!call.is_finished());
            thread::yield_now();
        }
        simulator
            .edit(|node| *node = Description::with_cards(3))
            .unwrap();
        assert_eq!(call.join().unwrap().unwrap(), 3);
    });
}

#[test]
fn faults_crash_refuse_or_ignore_a_call() {
    let (_dir, simulator, nvml) = install("[[gpu]]\nfault = [{effect = 'ignore'}]");
    let mut card = nvml.device_by_index(0).unwrap();
    card.set_compute_mode(ComputeMode::Prohibited).unwrap();
    assert_eq!(card.compute_mode().unwrap(), ComputeMode::Default);
    simulator
        .edit(|node| node.fault = vec![Effect::Crash.on("nvmlDeviceGetUUID")])
        .unwrap();
    let status = in_child(|| card.uuid().is_ok());
    assert!(
        matches!(status, WaitStatus::Signaled(_, Signal::SIGSEGV, false)),
        "{status:?}"
    );
    simulator
        .edit(|node| node.fault = vec![Effect::LibraryMismatch.always()])
        .unwrap();
    assert!(matches!(
        init(&simulator),
        Err(NvmlError::LibRmVersionMismatch)
    ));
    assert!(
        simulator
            .edit(|node| node.fault = vec![Effect::Hang.on("nvmlTypo")])
            .is_err()
    );
}

#[test]
fn a_dead_process_is_listed_only_if_foreign() {
    let (_dir, simulator, nvml) = install("[[gpu]]");
    let card = nvml.device_by_index(0).unwrap();
    let mut child = Command::new("sleep").arg("60").spawn().unwrap();
    let local = Process::new(child.id());
    let foreign = Process {
        foreign: true,
        ..local
    };
    simulator
        .edit(|node| node.gpu[0].processes = vec![local, foreign])
        .unwrap();
    assert_eq!(card.running_compute_processes().unwrap().len(), 2);
    child.kill().unwrap();
    let pid = Id::Pid(Pid::from_raw(child.id() as i32));
    waitid(pid, WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT).unwrap();
    assert_eq!(card.memory_info().unwrap().used, 512 << 20);
    child.wait().unwrap();
    assert_eq!(card.running_compute_processes().unwrap().len(), 1);
}

#[test]
fn driver_470_lacks_the_newer_symbols() {
    let (_dir, simulator, nvml) = install("[[gpu]]");
    drop(nvml);
    simulator.edit(Description::use_driver_470).unwrap();
    let nvml = init(&simulator).unwrap();
    let card = nvml.device_by_index(0).unwrap();
    assert!(matches!(
        card.memory_info(),
        Err(NvmlError::FailedToLoadSymbol(_))
    ));
    assert!(matches!(
        card.running_compute_processes(),
        Err(NvmlError::FailedToLoadSymbol(_))
    ));
    assert_eq!(card.running_compute_processes_v2().unwrap(), []);
    assert!(nvml.lib().nvmlDeviceGetMemoryInfo.is_ok());
}

#[test]
fn mig_instances_have_gaps_and_no_mode_switch() {
    let (_dir, simulator, nvml) = install(include_str!("../../../tests/nodes/mig-a100.toml"));
    let mut parent = nvml.device_by_index(1).unwrap();
    assert_eq!(parent.mig_mode().unwrap().current, 1);
    assert!(matches!(
        parent.mig_device_by_index(1),
        Err(NvmlError::NotFound)
    ));
    let instance = parent.mig_device_by_index(2).unwrap();
    assert_eq!(
        instance.uuid().unwrap(),
        simulator.description().unwrap().mig_uuid(1, 2)
    );
    assert_eq!(instance.memory_info().unwrap().total, 9856 << 20);
    let refusal = parent.set_compute_mode(ComputeMode::ExclusiveProcess);
    assert!(matches!(refusal, Err(NvmlError::NotSupported)));
}

#[test]
fn topology_and_health_follow_the_description() {
    let (_dir, simulator, nvml) = install(include_str!(
        "../../../tests/nodes/eight-cards-two-sockets.toml"
    ));
    let card = |index| nvml.device_by_index(index).unwrap();
    let levels = [1, 2, 4].map(|other| card(0).topology_common_ancestor(card(other)).unwrap());
    assert_eq!(
        levels,
        [
            TopologyLevel::Single,
            TopologyLevel::Node,
            TopologyLevel::System
        ]
    );
    assert_eq!(card(4).cpu_affinity(2).unwrap(), [0xffff_ffff << 32, 0]);
    assert_eq!(card(4).pci_info().unwrap().bus_id, "00000000:05:00.0");
    simulator
        .edit(|node| node.gpu[0].recovery_action = 2)
        .unwrap();
    let fields = card(0)
        .field_values_for(&[FieldId(230), FieldId(1)])
        .unwrap();
    assert!(matches!(
        fields[0].as_ref().unwrap().value,
        Ok(SampleValue::U32(2))
    ));
    assert!(matches!(
        fields[1].as_ref().unwrap().value,
        Err(NvmlError::NotSupported)
    ));
}

#[test]
fn every_sample_node_survives_being_written_back() {
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/nodes")).unwrap() {
        let text = fs::read_to_string(file.unwrap().path()).unwrap();
        let (_dir, simulator, _nvml) = install(&text);
        assert_eq!(
            simulator.description().unwrap(),
            Description::parse(&text).unwrap()
        );
    }
}
