//! A plan for scripts at sites without the plugin: variables for `eval`, and flags for srun.

use std::os::unix::ffi::OsStrExt;

use cpu_config::Placement;
use cpu_config::decide::Rank;
use cpu_config::env::without_mps;
use cpu_config::node::Vendor;
use cpu_config::wording::joined;

use crate::Result;

/// This variable would tell a later `launch` that the task is bound, which `eval` does not do.
const MARKS_AS_PLACED: &str = "CPU_CONFIG_SEEN";

pub fn shell(placement: &Placement) -> Result<Vec<u8>> {
    if placement.needs_mps_daemon(placement.local_rank()) {
        log::warn!("{}", without_mps("variables alone start no daemon; start the program with launch --mps on --"));
    }
    let mut script = Vec::new();
    for variable in
        placement.variables(placement.local_rank()).iter().filter(|variable| variable.name != MARKS_AS_PLACED)
    {
        let name = variable.name.as_bytes();
        script.extend(match &variable.value {
            Some(value) => [&b"export "[..], name, b"=", &shlex::bytes::try_quote(value.as_bytes())?, b";\n"].concat(),
            None => [&b"unset "[..], name, b";\n"].concat(),
        });
    }
    Ok(script)
}

fn mask(numbers: impl Iterator<Item = usize>) -> String {
    let mut digits = vec![0u32];
    for number in numbers {
        digits.resize(digits.len().max(number / 4 + 1), 0);
        digits[number / 4] |= 1 << (number % 4);
    }
    "0x".chars().chain(digits.iter().rev().filter_map(|&digit| char::from_digit(digit, 16))).collect()
}

/// Slurm's numbers for a rank's GPUs: those of the visible list, but Intel's tiles go by their card.
fn gpu_numbers(placement: &Placement, rank: &Rank) -> Result<Vec<usize>> {
    let gpus = &placement.node().gpus;
    let is_intel = rank.gpus.iter().any(|gpu| gpus[gpu.0].vendor == Vendor::Intel);
    let decision = placement.decision();
    let entries = decision.share(rank.local_rank).into_iter().flat_map(|share| decision.plan().gpus_of(share));
    let listed: Option<Vec<usize>> = entries.map(|entry| entry.word.parse().ok()).collect();
    let mut numbers = match listed {
        Some(numbers) if !is_intel => numbers,
        _ if rank.unmatched_gpus.is_empty() => {
            rank.gpus.iter().map(|gpu| gpus[..=gpu.0].iter().filter(|gpu| gpu.partition == 0).count() - 1).collect()
        }
        _ => {
            return Err(format!(
                "--gpu-bind takes numbers, and {:?} has none; add --gpus none",
                rank.unmatched_gpus[0]
            )
            .into());
        }
    };
    numbers.dedup();
    match numbers.iter().find(|&&number| number >= 1024) {
        Some(number) => Err(format!("no node has a GPU {number}; correct the list of visible devices").into()),
        None => Ok(numbers),
    }
}

pub fn slurm(placement: &Placement, ranks: &[Rank]) -> Result<String> {
    let masks = |of: &dyn Fn(&Rank) -> String| joined(ranks.iter().map(of), ",");
    let mut flags =
        vec![format!("--cpu-bind=mask_cpu:{}", masks(&|rank| mask(rank.cpus.iter().map(|cpu| cpu.0 as usize))))];
    let gpus: Vec<Vec<usize>> = ranks.iter().map(|rank| gpu_numbers(placement, rank)).collect::<Result<_>>()?;
    if gpus.iter().all(|own| own.len() == 1) {
        flags.push(format!("--gpu-bind=map_gpu:{}", joined(gpus.iter().flatten(), ",")));
    } else if gpus.iter().all(|own| !own.is_empty()) {
        flags.push(format!("--gpu-bind=mask_gpu:{}", joined(gpus.iter().map(|own| mask(own.iter().copied())), ",")));
    }
    let nodes = masks(&|rank| mask(rank.memory_nodes.iter().map(|node| node.0 as usize)));
    match ranks.first().map(|rank| rank.memory_policy) {
        Some("bind") => flags.push(format!("--mem-bind=mask_mem:{nodes}")),
        Some("preferred" | "hbm") => flags.push(format!("--mem-bind=prefer,mask_mem:{nodes}")),
        Some("interleave") => {
            log::warn!("srun has no flag for mem=interleave; run the program under numactl --interleave")
        }
        _ => {}
    }
    Ok(flags.join(" ") + "\n")
}
