//! The placement rules, held on random nodes and allocations.

use proptest::prelude::*;

use crate::decide::Rank;
use crate::ids::CpuSet;
use crate::node::Node;
use crate::testing::{CPUS, Machine, NODES, placed, seeded};

#[derive(Clone)]
struct Case {
    machine: Machine,
    node: Node,
    allowed: CpuSet,
    ranks: usize,
}

impl std::fmt::Debug for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ranks on CPUs {} of {:?}", self.ranks, self.allowed, self.machine)
    }
}

prop_compose! {
    fn cases()(
        shape in (1..=3u32, 1..=3u32, 1..=2u32, 1..=5u32, 1..=3u32),
        gpus in prop::collection::vec(0..9u32, 0..7),
        slow_cores in prop::option::weighted(0.2, 1..20u32),
        crossed in prop::bool::weighted(0.1),
        whole in any::<bool>(),
        keep in prop::collection::vec(prop::bool::weighted(0.7), 270),
        ranks in prop_oneof![1..9usize, 1..100usize],
    ) -> Case {
        let (sockets, numa, l3, cores, threads) = shape;
        let total = sockets * numa * l3 * cores;
        let mut machine = Machine::new(sockets, numa, l3, cores).smt(threads);
        machine = machine.nvidia(&gpus.iter().map(|node| node % (sockets * numa)).collect::<Vec<_>>());
        if let Some(slow_cores) = slow_cores {
            for core in 0..total {
                machine = machine.with(format!("{CPUS}/cpu{core}/cpu_capacity"), if core < slow_cores { 400 } else { 1024 });
            }
        }
        // As in a virtual machine whose NUMA nodes cut across its sockets.
        if crossed {
            for node in 0..sockets * numa {
                let cpus: CpuSet = (0..total * threads).filter(|cpu| cpu % total % (sockets * numa) == node).map(crate::ids::Cpu).collect();
                machine = machine.with(format!("{NODES}/node{node}/cpulist"), cpus);
            }
        }
        let node = machine.node();
        let allowed = node.cpus.iter().filter(|cpu| whole || cpu.0 == 0 || keep[cpu.0 as usize]).collect();
        Case { machine, node, allowed, ranks }
    }
}

impl Case {
    fn options(&self, more: &str) -> String {
        format!("auto,cpus={}{more}", self.allowed.to_string().replace(',', "+"))
    }

    fn plan(&self, options: &str) -> Result<Vec<Rank>, crate::Error> {
        placed(&self.machine.request(self.ranks, &self.options(options), &[])).map(|placement| placement.ranks())
    }

    fn cores(&self, cpus: &CpuSet) -> usize {
        self.node.cores_of(cpus).count()
    }

    fn is_uniform(&self) -> bool {
        self.node.core_kinds.iter().filter(|kind| kind.cpus.intersects(&self.allowed)).count() == 1
    }

    /// Rules 1 and 2, which no option may break.
    fn check_hard_rules(&self, ranks: &[Rank]) -> Result<(), TestCaseError> {
        prop_assert_eq!(ranks.len(), self.ranks);
        let used: CpuSet = ranks.iter().map(|rank| &rank.cpus).collect();
        prop_assert!(used.is_subset(&self.allowed));
        prop_assert!(
            ranks.iter().all(|rank| (1..=rank.cpus.len()).contains(&rank.threads) && !rank.memory_nodes.is_empty())
        );
        if self.ranks <= self.cores(&self.allowed) {
            prop_assert_eq!(ranks.iter().map(|rank| self.cores(&rank.cpus)).sum::<usize>(), self.cores(&used));
        }
        let loads: Vec<usize> =
            self.allowed.iter().map(|cpu| ranks.iter().filter(|rank| rank.cpus.contains(cpu)).count()).collect();
        prop_assert_eq!(loads.iter().max(), Some(&self.ranks.div_ceil(self.allowed.len())));

        let per_gpu: Vec<usize> = self
            .node
            .gpus
            .iter()
            .map(|gpu| ranks.iter().filter(|rank| rank.gpus.contains(&gpu.index)).count())
            .collect();
        let per_rank: Vec<usize> = ranks.iter().map(|rank| rank.gpus.len()).collect();
        if !self.node.gpus.is_empty() {
            for counts in [per_gpu, per_rank] {
                let (least, most) = (counts.iter().min().unwrap(), counts.iter().max().unwrap());
                prop_assert!(*least >= 1 && most - least <= 1);
            }
        }
        Ok(())
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn no_option_breaks_the_hard_rules(
        case in cases(),
        options in prop::sample::subsequence(vec![",smt=on", ",smt=off", ",spare=share", ",near=strict", ",near=node", ",order=cpu", ",order=random", ",mem=bind"], 0..4),
    ) {
        let ranks = case.plan(&options.concat()).unwrap();
        case.check_hard_rules(&ranks)?;
        prop_assert_eq!(ranks, case.plan(&options.concat()).unwrap());
    }

    #[test]
    fn roles_get_what_they_ask_for_or_are_refused(
        case in cases(),
        roles in prop::collection::vec((1..4usize, prop::option::of(1..6usize), prop::option::of(0..3usize), 0..2usize), 1..4),
        options in prop::sample::subsequence(vec![",near=strict", ",near=node", ",order=cpu", ",order=block"], 0..2),
    ) {
        let count = |count: Option<usize>, unit: &str| count.map(|count| format!("{count}{unit}")).unwrap_or_default();
        let text = roles.iter().map(|&(ranks, cores, gpus, helpers)| format!("{ranks}x{}{}{helpers}h", count(cores, "c"), count(gpus, "g")));
        let each: Vec<_> = roles.iter().flat_map(|&(ranks, cores, gpus, helpers)| vec![(cores, gpus, helpers); ranks]).collect();
        let case = Case { ranks: each.len(), ..case };
        let planned = case.plan(&format!(",roles={}{}", crate::wording::joined(text, "+"), options.concat()));

        let needed: usize = each.iter().map(|&(cores, _, helpers)| cores.unwrap_or(helpers + 1)).sum();
        let may_share = each.iter().all(|&(cores, _, helpers)| (cores, helpers) == (None, 0));
        let fits = (needed <= case.cores(&case.allowed) || may_share)
            && each.iter().filter_map(|rank| rank.1).sum::<usize>() <= case.node.gpus.len()
            && each.iter().all(|&(cores, _, helpers)| cores.is_none_or(|cores| cores > helpers));
        prop_assert_eq!(planned.is_ok(), fits, "{:?}", planned.as_ref().err());
        let ranks = planned.unwrap_or_default();
        for (number, (rank, (cores, gpus, helpers))) in ranks.iter().zip(each).enumerate() {
            prop_assert!(rank.cpus.is_subset(&case.allowed) && cores.is_none_or(|cores| case.cores(&rank.cpus) == cores));
            prop_assert_eq!((case.cores(&rank.helper_cpus), rank.threads + helpers), (helpers, case.cores(&rank.cpus)));
            prop_assert!(gpus.is_none_or(|gpus| rank.gpus.len() == gpus));
            for other in ranks.iter().take(number) {
                prop_assert!(may_share || !case.node.cores_of(&rank.cpus).any(|core| core.intersects(&other.cpus)));
                prop_assert!(gpus.is_none() || !rank.gpus.iter().any(|gpu| other.gpus.contains(gpu)));
            }
        }
    }

    #[test]
    fn a_count_from_the_user_is_met_or_refused(case in cases(), cores in 1..6usize) {
        let planned = case.plan(&format!(",cores={cores}"));
        prop_assert_eq!(planned.is_ok(), cores * case.ranks <= case.cores(&case.allowed));
        if let Ok(ranks) = planned {
            case.check_hard_rules(&ranks)?;
            prop_assert!(ranks.iter().all(|rank| case.cores(&rank.cpus) == cores));
        }
    }

    #[test]
    fn as_many_ranks_as_possible_sit_on_their_gpus_socket(case in cases()) {
        let gpus = case.node.gpus.len();
        let ranks = case.plan("").unwrap();
        if (1..=case.ranks).contains(&gpus) && case.ranks <= case.cores(&case.allowed) {
            let socket = |rank: &Rank| case.node.sockets_of(case.node.gpus[rank.gpus[0].0].local_cpus());
            let half = (case.cores(&case.allowed) / case.ranks / 2).max(1);
            let (mut local, mut room) = (0, 0);
            for package in &case.node.packages {
                let here = case.node.gpus.iter().filter(|gpu| gpu.local_cpus().intersects(package)).count();
                let (capacity, regular) = (case.cores(&package.intersection(&case.allowed)) / half, here * (case.ranks / gpus));
                local += capacity.min(regular);
                room += here.min(capacity.saturating_sub(regular));
            }
            let found = ranks.iter().filter(|rank| rank.cpus.is_subset(&socket(rank))).count();
            let most = local + room.min(case.ranks % gpus);
            prop_assert!(if case.is_uniform() { found == most } else { found >= most }, "{} for {}", found, most);
            prop_assert!((0..gpus).all(|rank| ranks[rank].gpus[0].0 == rank));
        }
    }

    #[test]
    fn one_more_core_leaves_the_smallest_rank_half_of_its_cores(case in cases(), which in any::<prop::sample::Index>()) {
        let cores: Vec<&CpuSet> = case.node.cores_of(&case.allowed).collect();
        let fewer = Case { allowed: case.allowed.without(cores[which.index(cores.len())]), ..case.clone() };
        if case.is_uniform() && !fewer.allowed.is_empty() {
            let smallest = |case: &Case| case.plan("").unwrap().iter().map(|rank| case.cores(&rank.cpus)).min().unwrap();
            prop_assert!(smallest(&case) >= smallest(&fewer) / 2);
        }
    }

    #[test]
    fn every_compromise_has_a_note(case in cases()) {
        let placement = placed(&case.machine.request(case.ranks, &case.options(""), &[])).unwrap();
        let ranks = placement.ranks();
        let (total, used) = (case.cores(&case.allowed), case.cores(&ranks.iter().map(|rank| &rank.cpus).collect()));
        prop_assert_eq!(placement.has_note("stay idle"), (total - used) * 3 >= total);
        let spans = ranks.iter().any(|rank| case.node.numa_of(&rank.cpus).len() > 1);
        prop_assert_eq!(placement.has_note("NUMA nodes;"), spans && case.ranks >= case.node.numa_of(&case.allowed).len());
        let is_far = |rank: &Rank| {
            let sockets: Vec<CpuSet> = rank.gpus.iter().map(|gpu| case.node.sockets_of(case.node.gpus[gpu.0].local_cpus())).collect();
            sockets.iter().any(|socket| !socket.intersects(&rank.cpus) || !rank.cpus.is_subset(&sockets.iter().collect()))
        };
        prop_assert_eq!(placement.has_note("far from the GPU"), ranks.iter().any(is_far));
    }

    #[test]
    fn without_gpus_shares_are_equal_large_and_inside_numa_nodes(case in cases()) {
        let (ranks, even) = (case.plan(",gpus=none").unwrap(), case.cores(&case.allowed) / case.ranks);
        let size = case.cores(&ranks[0].cpus);
        if even > 0 && case.is_uniform() {
            prop_assert!(ranks.iter().all(|rank| case.cores(&rank.cpus) == size));
            prop_assert!(size * 5 >= even * 4);
            let seats = |size: usize| case.node.numa_nodes.iter().map(|numa| case.cores(&numa.cpus.intersection(&case.allowed)) / size).sum::<usize>();
            let inside = ranks.iter().all(|rank| case.node.numa_of(&rank.cpus).len() == 1);
            prop_assert_eq!(inside, seats((even * 4).div_ceil(5)) >= case.ranks);
        }
    }

    #[test]
    fn with_a_rank_for_each_kind_none_mixes_them(case in cases()) {
        let kinds = |cpus: &CpuSet| case.node.core_kinds.iter().filter(|kind| kind.cpus.intersects(cpus)).count();
        if case.ranks >= kinds(&case.allowed) {
            prop_assert!(case.plan(",gpus=none").unwrap().iter().all(|rank| kinds(&rank.cpus) == 1));
        }
    }
}
