//! `drain`, `resume` and `forget`. They work with the driver down, which is when they are needed.

use crate::desk;
use gpu_core::{Config, Detail, Identity, Kind, Node, Result, Selector, Snapshot, State, text};
use gpu_sched::say;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Which {
    /// An index or a UUID
    #[arg(value_name = "GPU", value_delimiter = ',')]
    gpus: Vec<Selector>,
    /// Every card that it applies to
    #[arg(long)]
    all: bool,
}

pub fn drain(config: Config, which: &Which, reason: &str) -> Result<()> {
    let node = open(config)?;
    let snapshot = node.survey(Detail::Occupancy);
    for gpu in which.resolve(&node, &snapshot)? {
        node.drain(&gpu.uuid, reason)?;
        let is_part = |own: &Identity| own.uuid == gpu.uuid || *own.card() == gpu.uuid;
        let claims = node.ledger.granted()?;
        for claim in claims.iter().filter(|it| it.gpus.iter().any(is_part)) {
            say(format!(
                "{gpu} is drained, but still claimed ({})",
                claim.owner()
            ));
        }
    }
    Ok(())
}

pub fn resume(config: Config, which: &Which) -> Result<()> {
    let node = open(config)?;
    // This survey also records the Xids that no check has seen yet, so that they are dismissed too.
    let snapshot = node.survey(Detail::Health);
    let gpus = which.resolve(&node, &snapshot)?;
    let surveyed = snapshot.iter().flat_map(|snapshot| &snapshot.gpus);
    for gpu in surveyed.filter(|gpu| gpus.contains(&gpu.identity)) {
        // Ending a drain must not also hide that a link has stayed down.
        node.accept_as_normal(gpu, !which.all && gpu.is_in_service())?;
        if let Some(xid) = gpu.xid.as_ref().filter(|_| gpu.identity.parent.is_none()) {
            say(format!("{}: dismissed Xid {}", gpu.identity, xid.code));
        }
    }
    let mut uuids: Vec<_> = gpus.iter().map(|gpu| gpu.uuid.clone()).collect();
    if which.all {
        // These include MIG instances, and cards that have been replaced.
        uuids.extend(node.drained_gpus()?);
    }
    for uuid in &uuids {
        node.resume(uuid)?;
    }
    let after = snapshot
        .and_then(|_| node.survey(Detail::Occupancy))
        .inspect_err(|failure| say(format!("every card is still withheld: {failure}")))
        .unwrap_or_default();
    for gpu in after
        .gpus
        .iter()
        .filter(|gpu| gpus.contains(&gpu.identity) && !gpu.is_in_service())
    {
        say(format!(
            "{} is still withheld: {}",
            gpu.identity,
            text::list(gpu.reasons(&node.config).iter().map(|reason| &reason.text))
        ));
    }
    Ok(())
}

pub fn forget(config: Config, which: &Which) -> Result<()> {
    let node = open(config)?;
    let snapshot = node.survey(Detail::Occupancy);
    if let Some(failure) = snapshot.as_ref().err().filter(|_| which.all) {
        return Err(failure.kind.because(format!(
            "cannot tell which cards are gone, so name them by UUID: {failure}"
        )));
    }
    let is_present = |gpu: &Identity| {
        snapshot
            .iter()
            .flat_map(|now| &now.gpus)
            .any(|seen| seen.identity.uuid == gpu.uuid && seen.state(&node.config) != State::Lost)
    };
    let (present, gone): (Vec<_>, Vec<_>) = which
        .resolve(&node, &snapshot)?
        .into_iter()
        .partition(is_present);
    if let Some(gpu) = present.first().filter(|_| !which.all) {
        return Err(Kind::Never.because(format!(
            "{gpu} is still in the node; to keep claims off it, use gpulatch drain"
        )));
    }
    gone.iter().try_for_each(|gpu| node.forget(gpu.card()))
}

fn open(config: Config) -> Result<Node> {
    if !desk::can_write_state(&config) {
        return Err(Kind::NotPermitted.because("this needs root"));
    }
    Node::open(config)
}

impl Which {
    /// With no driver, it goes by the inventory.
    fn resolve(&self, node: &Node, snapshot: &Result<Snapshot>) -> Result<Vec<Identity>> {
        let known = match snapshot {
            Ok(snapshot) => snapshot
                .gpus
                .iter()
                .map(|gpu| gpu.identity.clone())
                .collect(),
            Err(failure) => Some(node.known_gpus()?)
                .filter(|known| !known.is_empty())
                .ok_or(failure.clone())?,
        };
        if self.all {
            return Ok(known
                .into_iter()
                .filter(|gpu: &Identity| gpu.parent.is_none())
                .collect());
        }
        let one = |selector: &Selector| match known
            .iter()
            .filter(|gpu| selector.matches(gpu))
            .collect::<Vec<_>>()[..]
        {
            [gpu] => Ok(gpu.clone()),
            [] => Err(Kind::Never.because(format!(
                "there is no {selector}; this node has {}",
                text::list(&known)
            ))),
            _ => Err(Kind::Never.because(format!(
                "{selector} matches several GPUs: give more of the UUID"
            ))),
        };
        self.gpus.iter().map(one).collect()
    }
}
