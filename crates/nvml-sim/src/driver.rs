//! What every call goes through: counting, the node file, faults and handles.

use std::fs;
use std::io::{self, Write};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use crate::description::{Description, Gpu, Mig, Mode};
use crate::exports::SYMBOLS;
use crate::fault::{Effect, names};
use crate::ffi::{self, Answer, Code};
use crate::simulator::{COUNTERS, HANGS, Simulator};

static HOME: LazyLock<Simulator> = LazyLock::new(|| Simulator {
    dir: ffi::own_directory().unwrap_or_default(),
});
static COUNTS: LazyLock<Option<&[AtomicU64; COUNTERS]>> =
    LazyLock::new(|| ffi::map_counters(&HOME.calls_file()));
static INITS: AtomicU32 = AtomicU32::new(0);

/// An `nvmlDevice_t`: the card's position plus one, and above that a MIG index plus one.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub(crate) struct Handle(usize);

impl Handle {
    pub(crate) fn new(position: usize, instance: Option<usize>) -> Self {
        Self((position + 1) | instance.map_or(0, |index| (index + 1) << 16))
    }

    fn position(self) -> usize {
        (self.0 & 0xffff).wrapping_sub(1)
    }
}

/// What a handle stands for.
pub(crate) struct Device<'a> {
    pub(crate) node: &'a Description,
    pub(crate) position: usize,
    pub(crate) gpu: &'a Gpu,
    pub(crate) instance: Option<&'a Mig>,
}

impl<'a> Device<'a> {
    pub(crate) fn find(node: &'a Description, handle: Handle) -> Answer<Self> {
        let position = handle.position();
        let gpu = node.gpu.get(position).ok_or(Code::InvalidArgument)?;
        if gpu.absent {
            return Err(Code::GpuIsLost);
        }
        let instance = match (handle.0 >> 16).checked_sub(1) {
            Some(index) => Some(gpu.instance(index).ok_or(Code::InvalidArgument)?),
            None => None,
        };
        Ok(Self {
            node,
            position,
            gpu,
            instance,
        })
    }

    pub(crate) fn mode(&self) -> Answer<Mode> {
        HOME.mode(self.node, self.position).map_err(complain)
    }

    pub(crate) fn set_mode(&self, mode: u32) -> Answer {
        let mode = Mode::ALL.get(mode as usize).ok_or(Code::InvalidArgument)?;
        HOME.set_mode(self.position, *mode).map_err(complain)
    }
}

pub(crate) fn init(symbol: &str) -> Answer {
    count(symbol);
    if let Some(banner) = &load()?.banner {
        let _ = nix::unistd::write(io::stdout(), format!("{banner}\n").as_bytes());
    }
    unless_faulty(symbol, None, |_| {
        INITS.fetch_add(1, Relaxed);
        Ok(())
    })
}

pub(crate) fn shutdown(symbol: &str) -> Answer {
    on_node(symbol, |_| {
        INITS.fetch_sub(1, Relaxed);
        Ok(())
    })
}

pub(crate) fn on_node(symbol: &str, answer: impl FnOnce(&Description) -> Answer) -> Answer {
    enter(symbol)?;
    unless_faulty(symbol, None, answer)
}

pub(crate) fn on_index(symbol: &str, index: u32, answer: impl FnOnce(Handle) -> Answer) -> Answer {
    enter(symbol)?;
    let node = load()?;
    let mut present = (0..node.gpu.len()).filter(|&position| !node.gpu[position].absent);
    let position = present.nth(index as usize).ok_or(Code::InvalidArgument)?;
    unless_faulty(symbol, Some(position), |_| {
        answer(Handle::new(position, None))
    })
}

/// A call that takes a card or a MIG instance.
pub(crate) fn on_device(
    symbol: &str,
    handle: Handle,
    answer: impl FnOnce(&Device) -> Answer,
) -> Answer {
    enter(symbol)?;
    unless_faulty(symbol, Some(handle.position()), |node| {
        answer(&Device::find(node, handle)?)
    })
}

/// A call that a MIG instance does not support.
pub(crate) fn on_card(
    symbol: &str,
    handle: Handle,
    answer: impl FnOnce(&Device) -> Answer,
) -> Answer {
    on_device(symbol, handle, |device| match device.instance {
        Some(_) => Err(Code::NotSupported),
        None => answer(device),
    })
}

/// A call that neither a MIG instance nor its parent supports.
pub(crate) fn on_whole_card(
    symbol: &str,
    handle: Handle,
    answer: impl FnOnce(&Device) -> Answer,
) -> Answer {
    on_device(symbol, handle, |device| match device.gpu.mig {
        Some(_) => Err(Code::NotSupported),
        None => answer(device),
    })
}

fn enter(symbol: &str) -> Answer {
    count(symbol);
    if INITS.load(Relaxed) == 0 {
        Err(Code::Uninitialized)
    } else {
        Ok(())
    }
}

fn unless_faulty(
    symbol: &str,
    position: Option<usize>,
    answer: impl FnOnce(&Description) -> Answer,
) -> Answer {
    let (mut hung, mut forever) = (false, false);
    loop {
        let node = load()?;
        let gpu = position.and_then(|position| node.gpu.get(position));
        let mut faults = node
            .fault
            .iter()
            .chain(gpu.into_iter().flat_map(|gpu| &gpu.fault));
        let effect = faults
            .find(|fault| fault.strikes(symbol))
            .map(|fault| fault.effect);
        let mut unsupported = gpu.into_iter().flat_map(|gpu| &gpu.unsupported);
        match effect {
            _ if forever => {}
            Some(Effect::Hang) => {}
            Some(Effect::HangForever) => forever = true,
            Some(Effect::Crash) => ffi::crash(),
            Some(Effect::Ignore) => return Ok(()),
            Some(Effect::NoPermission) => return Err(Code::NoPermission),
            Some(Effect::NotSupported) => return Err(Code::NotSupported),
            Some(Effect::Deprecated) => return Err(Code::Deprecated),
            Some(Effect::Lost) => return Err(Code::GpuIsLost),
            Some(Effect::Unknown) => return Err(Code::Unknown),
            Some(Effect::DriverNotLoaded) => return Err(Code::DriverNotLoaded),
            Some(Effect::LibraryMismatch) => return Err(Code::LibraryMismatch),
            None if unsupported.any(|function| names(function, symbol)) => {
                return Err(Code::NotSupported);
            }
            None => return answer(&node),
        }
        if !std::mem::replace(&mut hung, true) {
            bump(HANGS);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Compares the text, because inode numbers and timestamps can repeat between two quick edits.
fn load() -> Answer<Arc<Description>> {
    static PARSED: Mutex<Option<(String, Arc<Description>)>> = Mutex::new(None);

    let text = fs::read_to_string(HOME.node_file()).map_err(complain)?;
    // Never waits: after a fork, the thread that held the lock is gone.
    let mut cache = PARSED.try_lock();
    match cache.as_deref() {
        Ok(Some((parsed_text, node))) if *parsed_text == text => Ok(node.clone()),
        _ => {
            let node = Arc::new(Description::parse(&text).map_err(complain)?);
            if let Ok(cache) = cache.as_deref_mut() {
                *cache = Some((text, node.clone()));
            }
            Ok(node)
        }
    }
}

fn count(symbol: &str) {
    if let Some(counter) = SYMBOLS.iter().position(|known| *known == symbol) {
        bump(counter);
    }
}

fn bump(counter: usize) {
    if let Some(counts) = *COUNTS {
        counts[counter].fetch_add(1, Relaxed);
    }
}

/// A mistake in the simulator's own files, which must not pass for a simulated fault.
fn complain(error: impl std::fmt::Display) -> Code {
    let _ = writeln!(
        io::stderr(),
        "nvml-sim in {}: {error:#}",
        HOME.dir.display()
    );
    Code::Unknown
}
