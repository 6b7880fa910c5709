//! Where a job's time went, at each moment and in each rank.

use cpu_config::ids::CpuSet;
use cpu_config_monitor::report::{Division, NodeReport, Spent, Used};
use itertools::Itertools;

use super::series::Series;

/// More ranks than this share a bar with their neighbours.
const MOST_BARS: usize = 128;

pub fn at_each_moment(series: &Series, used: &Used) -> Vec<Division> {
    let thousandths = |cpus: f64| (cpus * 1e3) as u64;
    let held = thousandths(used.core_ms as f64 / used.elapsed_ms.max(1) as f64);
    let at = |(column, &busy): (usize, &f64)| {
        let [mpi, openmp, gpu, files] = series.spent.each_ref().map(|row| thousandths(row[column]));
        let [mpi_ms, openmp_ms, gpu_ms] = [mpi, openmp, gpu].map(|part| used.spent.mpi_ms.and(Some(part)));
        Spent { mpi_ms, openmp_ms, gpu_ms, files_ms: Some(files), ..Spent::default() }.divide(
            held,
            thousandths(busy),
            0,
        )
    };
    series.busy_cpus.iter().enumerate().map(at).collect()
}

/// A rank's whole is the time of its busy threads, or of its CPUs if those are fewer.
pub fn in_each_rank(reports: &[&NodeReport]) -> Vec<(String, Division)> {
    let has_nodes = !reports.iter().map(|report| report.node()).all_equal();
    let ranks = reports.iter().flat_map(|report| report.ranks.iter().map(move |rank| (report.node(), rank)));
    let ranks = ranks.filter_map(|(node, rank)| Some((node, rank, rank.usage.as_ref()?))).collect_vec();
    let bars = ranks.chunks(ranks.len().div_ceil(MOST_BARS).max(1)).map(|neighbours| {
        let (mut held_ms, mut running_ms, mut taken_ms) = (0_u64, 0_u64, 0_u64);
        for (_, rank, usage) in neighbours {
            let cpus = rank.cpus.parse::<CpuSet>().map_or(1, |cpus| cpus.len()).min(usage.busy_threads).max(1);
            held_ms = held_ms.saturating_add(usage.watched_ms.saturating_mul(cpus as u64));
            running_ms = running_ms.saturating_add(usage.running_ms);
            taken_ms = taken_ms.saturating_add(usage.waiting_ms);
        }
        let spent = Spent::total(neighbours.iter().map(|(_, _, usage)| (usage.spent(), usage.running_ms)));
        let (node, rank, _) = neighbours[0];
        let name = format!("{} {}", if has_nodes { node } else { "rank" }, rank.local_rank);
        (name, spent.divide(held_ms, running_ms, taken_ms))
    });
    bars.collect()
}
