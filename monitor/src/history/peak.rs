//! The most memory that some processes have needed at once.

/// What some processes need at one sample.
#[derive(Clone, Copy, Default)]
pub struct Need {
    pub estimated_kib: u64,
    /// Set if each process's share was measured.
    pub measured_kib: Option<u64>,
    pub spikes_kib: u64,
    /// No sum is less than this.
    pub largest_kib: u64,
}

impl Need {
    pub fn and(self, other: Self) -> Self {
        Self {
            estimated_kib: self.estimated_kib + other.estimated_kib,
            measured_kib: self.measured_kib.zip(other.measured_kib).map(|(own, others)| own + others),
            spikes_kib: self.spikes_kib + other.spikes_kib,
            largest_kib: self.largest_kib.max(other.largest_kib),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Peak {
    measured_kib: u64,
    /// The most that was estimated, before and since the last measurement. The next one corrects the latter.
    corrected_kib: u64,
    estimated_kib: u64,
    /// What a process is known to have grown by where no sample saw it.
    pub unseen_kib: u64,
    /// How far the peak's parts may add up, since several can stand for the same pages.
    ceiling_kib: Option<u64>,
}

impl Peak {
    /// Returns the best figure for this sample.
    pub fn add(&mut self, need: Need) -> u64 {
        let estimated_kib = need.estimated_kib.max(need.largest_kib);
        self.estimated_kib = self.estimated_kib.max(estimated_kib + need.spikes_kib);
        let measured_kib = need.measured_kib.map(|measured| measured.max(need.largest_kib));
        if let Some(measured_kib) = measured_kib {
            let error_kib = estimated_kib.saturating_sub(measured_kib);
            self.corrected_kib = self.corrected_kib.max(std::mem::take(&mut self.estimated_kib) - error_kib);
            self.measured_kib = self.measured_kib.max(measured_kib);
        }
        measured_kib.unwrap_or(estimated_kib) + need.spikes_kib
    }

    /// Takes the most that can have been needed since the last sample. It is told of every sample, or of none.
    pub fn allow(&mut self, kib: u64) {
        self.ceiling_kib = self.ceiling_kib.max(Some(kib));
    }

    pub fn kibibytes(&self) -> u64 {
        let estimated_kib = self.measured_kib.max(self.corrected_kib).max(self.estimated_kib) + self.unseen_kib;
        estimated_kib.min(self.ceiling_kib.unwrap_or(u64::MAX)).max(self.measured_kib).max(self.unseen_kib)
    }

    /// Whether the figure is well above any that was measured.
    pub fn is_estimate(&self) -> bool {
        self.kibibytes() > self.measured_kib + self.measured_kib / 10 + (16 << 10)
    }
}
