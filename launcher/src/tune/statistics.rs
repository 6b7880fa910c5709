//! Means, noise and intervals. The samples are logarithms of costs, since noise in timings multiplies.
//!
//! `libm` stands in for the methods of `f64`, which would make every start of `launch` load the system's libm.

use distrs::StudentsT;
use itertools::Itertools;

/// One cost over another, with the 95% interval of that ratio.
#[derive(Clone, Copy, Debug)]
pub struct Ratio {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

/// How much one trial varies by chance.
#[derive(Clone, Copy)]
pub struct Noise {
    pub deviation: f64,
    freedom: usize,
}

pub fn mean(samples: &[f64]) -> f64 {
    samples.iter().sum::<f64>() / samples.len() as f64
}

fn sorted(samples: &[f64]) -> Vec<f64> {
    samples.iter().copied().sorted_by(f64::total_cmp).collect()
}

/// Of three or more costs, the highest is lowered to the next, since another job may have disturbed that trial.
pub fn with_worst_forgiven(costs: &[f64]) -> Vec<f64> {
    let most = if costs.len() < 3 { f64::INFINITY } else { sorted(costs)[costs.len() - 2] };
    costs.iter().map(|cost| cost.min(most)).collect()
}

pub fn median(samples: &[f64]) -> Option<f64> {
    let sorted = sorted(samples);
    let upper = sorted.get(sorted.len() / 2)?;
    Some(upper.midpoint(sorted[(sorted.len() - 1) / 2]))
}

/// Half the width of a 95% interval.
fn margin(standard_error: f64, freedom: usize) -> f64 {
    StudentsT::ppf(0.975, freedom as f64) * standard_error
}

impl Ratio {
    /// From the difference within each of two or more pairs. Another job can slow any run severalfold, so this is a mean
    /// without the highest and the lowest fifth, and its interval is Tukey and McLaughlin's. Below five pairs nothing
    /// is trimmed, and the interval is Student's.
    pub fn of_pairs(differences: &[f64]) -> Self {
        let (sorted, pairs) = (sorted(differences), differences.len());
        let kept = &sorted[pairs / 5..pairs - pairs / 5];
        let winsorised = sorted.iter().map(|difference| difference.clamp(kept[0], kept[kept.len() - 1])).collect_vec();
        let squares: f64 = winsorised.iter().map(|difference| (difference - mean(&winsorised)).powi(2)).sum();
        let margin = margin((squares / (kept.len() * (kept.len() - 1)) as f64).sqrt(), kept.len() - 1);
        let centre = mean(kept);
        Self { value: libm::exp(centre), low: libm::exp(centre - margin), high: libm::exp(centre + margin) }
    }
}

impl Noise {
    /// From a row for each candidate and a column for each round, as in a two-way analysis of variance. What a whole
    /// round has in common is the machine's drift, and does not count. It takes two rows and two columns.
    pub fn of(rows: &[Vec<f64>]) -> Option<Self> {
        let rounds = rows.first()?.len();
        let freedom = (rows.len() - 1) * rounds.saturating_sub(1);
        let of_round = |round: usize| mean(&rows.iter().map(|row| row[round]).collect_vec());
        let round_means = (0..rounds).map(of_round).collect_vec();
        let overall = mean(&round_means);
        let squares = rows.iter().flat_map(|row| {
            let own = mean(row);
            row.iter().zip(&round_means).map(move |(sample, round)| (sample - own - round + overall).powi(2))
        });
        (freedom > 0).then(|| Self { deviation: (squares.sum::<f64>() / freedom as f64).sqrt(), freedom })
    }

    /// How far chance may put apart the means of two equal candidates, after this many rounds.
    pub fn margin(self, rounds: usize) -> f64 {
        margin(self.deviation * (2.0 / rounds as f64).sqrt(), self.freedom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hundredths(differences: &[f64]) -> [f64; 3] {
        let ratio = Ratio::of_pairs(differences);
        [ratio.value, ratio.low, ratio.high].map(|end| (end.ln() * 100.0).round())
    }

    #[test]
    fn few_pairs_have_students_interval_and_more_are_trimmed() {
        // The standard error is 1 / sqrt(3), and t is 4.303 for two degrees of freedom.
        assert_eq!(hundredths(&[1.0, 2.0, 3.0]), [200.0, -48.0, 448.0]);
        // Winsorised, these are 1, 1, 2, 3 and 3, so the standard error is sqrt(4 / 6).
        assert_eq!(hundredths(&[3.0, 90.0, 1.0, 2.0, 0.0]), [200.0, -151.0, 551.0]);
    }

    #[test]
    fn a_drift_that_all_candidates_share_is_no_noise() {
        assert_eq!(Noise::of(&[vec![1.0, 2.0, 6.0], vec![3.0, 4.0, 8.0]]).unwrap().deviation, 0.0);
        assert_eq!(Noise::of(&[vec![0.0, 1.0], vec![1.0, 0.0]]).unwrap().deviation, 1.0);
        assert!(Noise::of(&[vec![1.0], vec![2.0]]).is_none() && Noise::of(&[vec![1.0, 2.0]]).is_none());
    }

    #[test]
    fn the_median_of_an_even_number_lies_between_two() {
        assert_eq!(
            [median(&[9.0, 1.0, 2.0]), median(&[9.0, 1.0, 2.0, 4.0]), median(&[])],
            [Some(2.0), Some(3.0), None]
        );
    }
}
