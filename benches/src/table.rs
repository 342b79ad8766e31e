//! The Markdown table, printed a row at a time.

use std::cell::RefCell;

use crate::samples::{Samples, Unit};

thread_local!(static RATIOS: RefCell<Vec<Ratio>> = const { RefCell::new(Vec::new()) });

/// The ratio in a row that has been printed.
pub struct Ratio {
    pub work: String,
    pub median: f64,
}

/// Those of the rows that this thread has printed.
pub fn take_ratios() -> Vec<Ratio> {
    RATIOS.take()
}

pub fn print_header() {
    println!("| Work | raft-ext | Beside | Ratio | Target | Met |");
    println!("|---|---|---|---|---|---|");
}

#[cfg(feature = "peers")]
pub fn clients_label(clients: usize) -> String {
    format!("{clients} client{}", if clients == 1 { "" } else { "s" })
}

#[derive(Default)]
pub struct Row {
    work: String,
    ours: String,
    peer: String,
    ratio: String,
    target: String,
    met: Option<bool>,
    median_ratio: f64,
}

impl Row {
    pub fn new(work: impl Into<String>, ours: impl Into<String>) -> Self {
        Self { work: work.into(), ours: ours.into(), ..Self::default() }
    }

    /// A row that sets our samples beside those the peer took in the same rounds.
    pub fn compare(work: &str, unit: Unit, ours: &Samples, peer: (&str, &Samples)) -> Self {
        let row = Self::new(work, ours.show(unit));
        let row = row.beside(format!("{} {}", peer.0, peer.1.show(unit)));
        row.ratio(&ours.over(peer.1))
    }

    pub fn beside(mut self, peer: impl Into<String>) -> Self {
        self.peer = peer.into();
        self
    }

    pub fn ratio(mut self, ratio: &Samples) -> Self {
        self.ratio = ratio.show(Unit::Times);
        self.median_ratio = ratio.median();
        self
    }

    pub fn at_least(self, ratio: f64) -> Self {
        let met = self.median_ratio >= ratio;
        self.target(format!("≥ {ratio}×"), met)
    }

    pub fn at_most(self, ratio: f64) -> Self {
        let met = self.median_ratio <= ratio;
        self.target(format!("≤ {ratio}×"), met)
    }

    pub fn target(mut self, target: impl Into<String>, met: bool) -> Self {
        self.target = target.into();
        self.met = Some(met);
        self
    }

    pub fn print(self) {
        let met = self.met.map_or("", |met| if met { "yes" } else { "**no**" });
        let cells = [&self.work, &self.ours, &self.peer, &self.ratio, &self.target, met];
        println!("| {} |", cells.join(" | "));
        if !self.ratio.is_empty() {
            let ratio = Ratio { work: self.work, median: self.median_ratio };
            RATIOS.with_borrow_mut(|ratios| ratios.push(ratio));
        }
    }
}
