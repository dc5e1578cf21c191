//! Decides which ledger a manual command uses, and how it gets at it.

use crate::{cli::ConfigFlag, manual};
use gpu_core::{
    Claim, ClaimId, Config, Failure, Kind, Mode, Node, Process, Records, Result, Selector, trust,
};
use gpu_sched::{
    helper::{Call, Caller, ManualClaim},
    say,
};
use nix::unistd::{AccessFlags, access, geteuid};
use std::{
    fs,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
};

pub struct Desk {
    config: Config,
    route: Route,
}

enum Route {
    /// Root, or a user whose configuration names a state directory of their own.
    Direct,
    Helper,
    /// There is no system installation.
    Private,
    /// A ledger that shares out the job's own GPUs, which stay the job's in the system's ledger.
    WithinJob(Box<Claim>),
}

impl Desk {
    pub fn find(flag: &ConfigFlag) -> Result<Self> {
        let config = flag.load()?;
        if let Some(job) = enclosing_job(&config)? {
            // Schedulers clear TMPDIR after the job. An empty or relative one names no fixed place.
            let temp = Some(std::env::temp_dir()).filter(|dir| dir.is_absolute());
            let dir = own_directory(&temp.unwrap_or("/tmp".into()))?.join(job.id.as_str());
            // The job's GPUs are exclusive already, and that must not make them look taken.
            let config = Config {
                idle_mode: Mode::ExclusiveProcess,
                cpu_share: false,
                expected_gpus: None,
                ..kept_in(dir, config)
            };
            return Ok(Self {
                config,
                route: Route::WithinJob(job.into()),
            });
        }
        if can_write_state(&config) {
            return Ok(Self {
                config,
                route: Route::Direct,
            });
        }
        if is_uninstalled(&config) {
            return Ok(Self {
                config: kept_in(own_directory(Path::new("/tmp"))?, config),
                route: Route::Private,
            });
        }
        let state_dir = config.state_dir.display();
        if flag.file.is_some()
            && !Config::load(None).is_ok_and(|system| system.state_dir == config.state_dir)
        {
            return Err(Kind::NotPermitted.because(format!(
                "you cannot write to {state_dir}; set state_dir to a directory of your own"
            )));
        }
        if !config.helper.exists() {
            let helper = config.helper.display();
            return Err(Kind::NotPermitted.because(format!("only root can write to {state_dir}, and the root helper is not installed as {helper}")));
        }
        Ok(Self {
            config,
            route: Route::Helper,
        })
    }

    pub fn claim(
        &self,
        asked: &ManualClaim,
        waiting: impl FnMut(&Failure, usize),
        mut deliver: impl FnMut(&Claim) -> Result<()>,
    ) -> Result<Claim> {
        let caller = Caller::myself()?;
        if !matches!(self.route, Route::WithinJob(_)) && gpu_sched::is_in_batch_job(caller.process)
        {
            return Err(in_batch_job());
        }
        if let Route::Helper = self.route {
            let claim = Call::Claim(asked.clone())
                .make(&self.config, waiting)?
                .claim;
            let claim =
                claim.ok_or_else(|| Kind::BadSetup.because("the root helper granted nothing"))?;
            deliver(&claim)
                .inspect_err(|_| drop(self.release(std::slice::from_ref(&claim.id), false)))?;
            return Ok(claim);
        }

        let node = Node::open(self.config.clone())?;
        let mut request = manual::request(caller, &node, asked)?;
        if let Route::WithinJob(job) = &self.route {
            request.wanted.permitted = Some(
                job.gpus
                    .iter()
                    .map(|gpu| Selector::Uuid(gpu.uuid.to_string()))
                    .collect(),
            );
            request.renumbered = job.by_uuid;
        }
        if matches!(self.route, Route::Direct) && trust::is_root() {
            gpu_sched::release_ended_jobs(&node);
        }
        let claim = node.claim(&request, waiting, deliver)?;
        match &self.route {
            Route::WithinJob(job)
                if asked.multi_process
                    && job.mode == Some(Mode::ExclusiveProcess)
                    && !job.switched.is_empty() =>
            {
                say(
                    "--multi-process cannot change this job's exclusive mode; ask for that when you submit the job",
                );
            }
            Route::Private => say(
                "no system installation: this claim keeps only your own claims apart, and switches no mode",
            ),
            Route::Direct
                if self.config.set_mode && !trust::is_root() && claim.switched.is_empty() =>
            {
                say("the mode was not switched, which takes root; set_mode = false silences this");
            }
            _ => {}
        }
        Ok(claim)
    }

    pub fn release(&self, ids: &[ClaimId], all: bool) -> Result<()> {
        let warnings = match &self.route {
            Route::Helper => {
                Call::Release {
                    ids: ids.into(),
                    all,
                }
                .make(&self.config, |_, _| {})?
                .warnings
            }
            Route::WithinJob(job) if ids.contains(&job.id) => {
                return Err(Kind::NotPermitted
                    .because(format!("claim {} is this job's, and ends with it", job.id)));
            }
            _ => manual::release(
                Caller::myself()?,
                &Node::open(self.config.clone())?,
                ids,
                all,
            )?,
        };
        warnings.iter().for_each(say);
        Ok(())
    }

    pub fn records(&self) -> Result<Records> {
        Node::read_only(self.config.clone()).ledger.records()
    }
}

fn enclosing_job(config: &Config) -> Result<Option<Claim>> {
    let (ledger, myself) = (Node::read_only(config.clone()).ledger, Process::current()?);
    // Some jobs are known only by GPULATCH_CLAIM, which a claim within the job has overwritten here.
    let generations = if gpu_sched::is_in_batch_job(myself) {
        usize::MAX
    } else {
        1
    };
    myself
        .lineage()
        .take(generations)
        .find_map(|ancestor| ledger.enclosing_job(ancestor.process).transpose())
        .transpose()
}

pub fn in_batch_job() -> Failure {
    Kind::NotPermitted.because("this runs in a batch job, which cannot claim beyond its own GPUs; ask the scheduler for them")
}

/// The configuration under which this user's claims show.
pub fn for_viewing(config: Config) -> Config {
    if can_write_state(&config) || !is_uninstalled(&config) {
        return config;
    }
    kept_in(own_name(Path::new("/tmp")), config)
}

/// A read-only file system counts as writable here, so that it is reported as what it is.
pub fn can_write_state(config: &Config) -> bool {
    let nearest = config.state_dir.ancestors().find(|dir| dir.exists());
    trust::is_root()
        || nearest
            .is_some_and(|dir| access(dir, AccessFlags::W_OK) != Err(nix::errno::Errno::EACCES))
}

fn is_uninstalled(config: &Config) -> bool {
    config.state_dir == Config::default().state_dir
        && !config.state_dir.exists()
        && !config.helper.exists()
}

fn kept_in(dir: PathBuf, config: Config) -> Config {
    Config {
        state_dir: dir.join("state"),
        data_dir: dir.join("data"),
        set_mode: false,
        manual: Default::default(),
        ..config
    }
}

fn own_name(parent: &Path) -> PathBuf {
    parent.join(format!("gpulatch-{}", geteuid()))
}

/// Somebody else may have taken the name first.
fn own_directory(parent: &Path) -> Result<PathBuf> {
    let dir = own_name(parent);
    let created = fs::DirBuilder::new().mode(0o700).create(&dir);
    let meta = fs::symlink_metadata(&dir)
        .map_err(|error| Failure::io("create", &dir, &created.err().unwrap_or(error)))?;
    if !meta.is_dir() || meta.uid() != geteuid().as_raw() || meta.mode() & 0o022 != 0 {
        return Err(Kind::BadSetup.because(format!(
            "{} is not a directory of yours alone; have it removed",
            dir.display()
        )));
    }
    Ok(dir)
}
