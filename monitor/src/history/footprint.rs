//! One process's memory from sample to sample.

use crate::sample::Pages;

#[derive(Clone, Default)]
pub struct Footprint {
    pub pages: Pages,
    /// The part of the process's resident pages that counts elsewhere, and its page faults when that was so.
    elsewhere_kib: u64,
    faulted_then_kib: u64,
    /// By how much the process was larger, at some moment since the last sample, than it is now.
    pub spike_kib: u64,
}

impl Footprint {
    /// A fork begins with its parent's pages.
    pub fn inherited(parent: &Self, child: &Pages) -> Self {
        Self { elsewhere_kib: parent.pages.resident_kib.min(child.resident_kib), pages: *child, ..Self::default() }
    }

    pub fn update(&mut self, now: Pages) {
        // The kernel's counts are approximate, so a mark moves a little when pages are freed.
        let has_peaked = now.high_water_kib > self.pages.high_water_kib + self.pages.high_water_kib / 50;
        let resident_kib = now.high_water_kib.saturating_sub(now.file_kib.max(self.pages.file_kib));
        let at_peak = Self { pages: Pages { resident_kib, ..now }, ..*self };
        self.pages = now;
        self.spike_kib = if has_peaked { at_peak.need_kib().saturating_sub(self.need_kib()) } else { 0 };
    }

    /// The pages that an ended child shared may now be this process's alone.
    pub fn take_over(&mut self, child: &Self) {
        self.elsewhere_kib = self.elsewhere_kib.saturating_sub(child.need_kib());
    }

    pub fn need_kib(&self) -> u64 {
        let copied_kib = self.pages.faulted_kib.saturating_sub(self.faulted_then_kib);
        self.pages.resident_kib.saturating_sub(self.elsewhere_kib.saturating_sub(copied_kib))
    }

    pub fn measure(&mut self, proportional_kib: u64) {
        self.elsewhere_kib = self.pages.resident_kib.saturating_sub(proportional_kib);
        self.faulted_then_kib = self.pages.faulted_kib;
    }
}
