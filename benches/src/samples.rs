//! Repeated measurements of one figure.

/// One value for each turn, in the order taken.
#[derive(Clone, Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn push(&mut self, value: f64) {
        self.0.push(value);
    }

    /// The value at or below which `share` of the samples lie (nearest rank).
    pub fn quantile(&self, share: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        let rank = (share * sorted.len() as f64).ceil() as usize;
        sorted.get(rank.saturating_sub(1)).map_or(f64::NAN, |v| *v)
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    /// Divides turn by turn, so that a slow spell of the machine cancels out.
    pub fn over(&self, other: &Self) -> Self {
        self.0.iter().zip(&other.0).map(|(a, b)| a / b).collect()
    }

    /// The median in `unit`, then the first and third quartiles if there are several samples.
    pub fn show(&self, unit: Unit) -> String {
        let (low, high) = (self.quantile(0.25), self.quantile(0.75));
        let (scale, name) = unit.scale(self.median());
        let [median, low, high] = [self.median(), low, high].map(|value| digits(value / scale));
        let spread = if self.0.len() > 1 { format!(" ({low}–{high})") } else { String::new() };
        format!("{median}{name}{spread}")
    }
}

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        Self(values.into_iter().collect())
    }
}

#[derive(Clone, Copy)]
pub enum Unit {
    PerSecond,
    Seconds,
    Times,
    #[cfg(feature = "peers")]
    Mebibytes,
}

impl Unit {
    fn scale(self, value: f64) -> (f64, &'static str) {
        match self {
            Self::PerSecond if value >= 1e6 => (1e6, " M/s"),
            Self::PerSecond => (1e3, " k/s"),
            Self::Seconds if value >= 1.0 => (1.0, " s"),
            Self::Seconds if value >= 1e-4 => (1e-3, " ms"),
            Self::Seconds => (1e-9, " ns"),
            Self::Times => (1.0, "×"),
            #[cfg(feature = "peers")]
            Self::Mebibytes => (1.0, " MiB"),
        }
    }
}

/// Three significant digits, or two decimals.
pub fn digits(value: f64) -> String {
    let decimals = match value {
        100.0.. => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

/// The order in which `N` contenders run in round `round`: each goes first equally often.
pub fn turns<const N: usize>(round: usize) -> [usize; N] {
    std::array::from_fn(|turn| (round + turn) % N)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outlier_moves_neither_median_nor_quartiles() {
        let samples: Samples = [3e3, 1e3, 9e9, 2e3, 4e3].into_iter().collect();
        assert_eq!(samples.show(Unit::PerSecond), "3.00 k/s (2.00–4.00)");
    }

    #[test]
    fn ratios_pair_the_turns_of_one_round() {
        let ours: Samples = [2.0, 20.0, 200.0].into_iter().collect();
        let peer: Samples = [1.0, 10.0, 100.0].into_iter().collect();
        assert_eq!(ours.over(&peer).show(Unit::Times), "2.00× (2.00–2.00)");
    }
}
