//! Sums that keep what was measured apart from what was not.

/// What one claim adds to a row. Flags take less room than `Option`s would.
#[derive(Clone, Copy)]
pub(super) struct Share {
    gpu_seconds: f64,
    joules: f64,
    idle_percent: f32,
    has_energy: bool,
    has_utilization: bool,
}

impl Share {
    /// A reading that cannot be true counts as not measured.
    pub(super) fn new(gpu_seconds: f64, joules: Option<f64>, utilization: Option<f64>) -> Self {
        let joules = joules.filter(|joules| *joules >= 0.0);
        let utilization = utilization.filter(|percent| (0.0..=100.0).contains(percent));
        Self {
            gpu_seconds,
            joules: joules.unwrap_or(0.0),
            idle_percent: utilization.map_or(0.0, |percent| 100.0 - percent) as f32,
            has_energy: joules.is_some(),
            has_utilization: utilization.is_some(),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub(super) claims: u64,
    pub(super) gpu_seconds: f64,
    pub(super) joules: Option<f64>,
    pub(super) seconds_with_energy: f64,
    pub(super) seconds_with_utilization: f64,
    idle_seconds: f64,
}

impl Totals {
    pub(super) fn add(&mut self, share: Share) {
        self.claims += 1;
        self.gpu_seconds += share.gpu_seconds;
        if share.has_energy {
            *self.joules.get_or_insert(0.0) += share.joules;
            self.seconds_with_energy += share.gpu_seconds;
        }
        if share.has_utilization {
            self.idle_seconds += share.gpu_seconds * f64::from(share.idle_percent) / 100.0;
            self.seconds_with_utilization += share.gpu_seconds;
        }
    }

    /// From 0 to 1, of the time whose utilisation was measured. The driver gives whole percents,
    /// so four decimals lose nothing.
    pub(super) fn idle_share(&self) -> Option<f64> {
        let measured = self.seconds_with_utilization;
        (measured > 0.0).then(|| (self.idle_seconds / measured * 1e4).round() / 1e4)
    }
}

/// A row's totals in 24 bytes while it has one claim, as each of a million jobs may.
pub(super) enum Account {
    Single(Share),
    Several(Box<Totals>),
}

impl Account {
    pub(super) fn add(&mut self, share: Share) {
        match self {
            Self::Several(totals) => totals.add(share),
            Self::Single(_) => {
                let mut totals = self.totals();
                totals.add(share);
                *self = Self::Several(Box::new(totals));
            }
        }
    }

    pub(super) fn totals(&self) -> Totals {
        match self {
            Self::Several(totals) => **totals,
            Self::Single(share) => {
                let mut totals = Totals::default();
                totals.add(*share);
                totals
            }
        }
    }
}
