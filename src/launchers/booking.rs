//! Schedulers that book a count of CPUs for a job, and leave it a mask that other jobs have too.

use itertools::Itertools;

use super::{Process, slurm};
use crate::environ::Environ;
use crate::job::{Booking, Job};

struct Scheduler {
    /// Variables of which one is set in each of the scheduler's jobs.
    signs: &'static [&'static str],
    /// The variable with the count.
    variable: &'static str,
    /// Whether the count is that of this node, as far as the scheduler's own variables show.
    is_local: fn(&Environ) -> bool,
}

/// Slurm is first, since some of its sites also set the others' variables for the sake of old scripts.
const SCHEDULERS: [Scheduler; 4] = [
    Scheduler { signs: &["SLURM_JOB_ID"], variable: "SLURM_CPUS_ON_NODE", is_local: slurm::counts_this_node },
    Scheduler { signs: &["SGE_ROOT", "JOB_ID"], variable: "NSLOTS", is_local: |environ| is_one(environ, "NHOSTS") },
    Scheduler { signs: &["LSB_JOBID"], variable: "LSB_DJOB_NUMPROC", is_local: lsf_counts_this_node },
    Scheduler { signs: &["PBS_JOBID"], variable: "NCPUS", is_local: |_| true },
];

fn is_one(environ: &Environ, name: &str) -> bool {
    environ.get(name).is_none_or(|count| count.trim() == "1")
}

/// LSF counts the tasks of all hosts, and with `affinity[core(N)]` it has bound several cores to each.
fn lsf_counts_this_node(environ: &Environ) -> bool {
    // The first list has a count after each host, and the second repeats the host instead.
    let has_one_host = |name: &str, step: usize| {
        environ.get(name).is_none_or(|list| list.split_whitespace().step_by(step).all_equal())
    };
    has_one_host("LSB_MCPU_HOSTS", 2) && has_one_host("LSB_HOSTS", 1) && !environ.has("LSB_BIND_CPU_LIST")
}

impl Process<'_> {
    /// What was booked for the job's ranks here, if that is a CPU or more for each but less than their mask.
    pub(super) fn booking(&self, job: &Job) -> Option<Booking> {
        let environ = &self.host.environ;
        let booked = |scheduler: &&Scheduler| scheduler.signs.iter().any(|sign| environ.has(sign));
        let scheduler = SCHEDULERS.iter().filter(booked).find(|scheduler| environ.has(scheduler.variable))?;
        let cpus = environ.number(scheduler.variable).ok()??;
        let is_below_mask = |cpus: usize| cpus < self.node.cores_of(&job.cpus).count();
        if !is_below_mask(cpus) || !(scheduler.is_local)(environ) || self.may_have_copied_variables() {
            return None;
        }
        // A placed task has only its own part of the booking to divide.
        let cpus = match self.nesting.parent.as_ref().and_then(|parent| parent.cores) {
            Some(cores) if self.identity.placed => cores * job.size,
            Some(cores) => cores,
            None => cpus,
        };
        (cpus >= job.size && is_below_mask(cpus)).then_some(Booking { cpus, variable: scheduler.variable })
    }

    /// mpirun hands the first node's variables to the ranks on all nodes, whereas srun sets Slurm's anew on each.
    fn may_have_copied_variables(&self) -> bool {
        let Self { host, identity, .. } = self;
        let Some(launcher) = identity.launcher else { return false };
        if identity.is_under(&slurm::SRUN) {
            return false;
        }
        let all_ranks = host.environ.number(launcher.global_size).ok().flatten();
        all_ranks.is_some_and(|ranks| ranks > identity.size) || !is_one(&host.environ, "SLURM_JOB_NUM_NODES")
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{Machine, placed};
    use crate::{Placement, Request};

    const GRID_ENGINE: &str = "JOB_ID=7;NHOSTS=1;NSLOTS=4";
    const SLURM: &str = "SLURM_JOB_ID=7;SLURM_CPUS_ON_NODE=4";
    const OPEN_MPI: &str = "OMPI_COMM_WORLD_LOCAL_RANK=0;OMPI_COMM_WORLD_LOCAL_SIZE=2;OMPI_COMM_WORLD_RANK=0";

    fn request(ranks: usize, options: &str, variables: &str) -> Request {
        let variables: Vec<_> = variables.split(';').filter_map(|pair| pair.split_once('=')).collect();
        Machine::new(2, 1, 1, 8).smt(2).request(ranks, options, &variables)
    }

    fn plan(ranks: usize, options: &str, variables: &str) -> Box<Placement> {
        placed(&request(ranks, options, variables)).unwrap()
    }

    #[test]
    fn ranks_divide_the_booked_count_and_nothing_is_bound_or_pinned() {
        let step =
            format!("{SLURM};SLURM_JOB_NUM_NODES=2;SLURM_STEP_ID=0;SLURM_LOCALID=0;SLURM_STEP_TASKS_PER_NODE=2(x2)");
        for (ranks, variables) in [
            (2, GRID_ENGINE),
            (2, "LSB_JOBID=7;LSB_DJOB_NUMPROC=4;LSB_MCPU_HOSTS=a 4"),
            (2, "PBS_JOBID=7;NCPUS=4;OMP_NUM_THREADS=4"),
            (2, SLURM),
            (0, &step),
            (0, &format!("{GRID_ENGINE};{OPEN_MPI};OMPI_COMM_WORLD_SIZE=2")),
        ] {
            let placement = plan(ranks, "openmp,smt=on", variables);
            assert_eq!(placement.cpu_lists(), ["0-31"; 2], "{variables}");
            for (name, value) in [("OMP_NUM_THREADS", "2"), ("PYTHON_CPU_COUNT", "2"), ("OMP_PLACES", "-")] {
                assert_eq!(placement.values(name), [value; 2], "{variables}");
            }
            assert_eq!(placement.notes().len(), 1, "{variables}");
        }
        assert!(plan(1, "fit", GRID_ENGINE).has_note("cannot narrow this job to the 4 CPUs of NSLOTS"));
        assert_eq!(plan(1, "openmp", GRID_ENGINE).values("OMP_PLACES"), ["-"]);
    }

    #[test]
    fn a_count_that_may_be_another_nodes_is_no_booking() {
        for (ranks, variables) in [
            (2, "NSLOTS=4"),
            (2, "JOB_ID=7;NHOSTS=2;NSLOTS=4"),
            (2, "JOB_ID=7;NSLOTS=1"),
            (2, "JOB_ID=7;NSLOTS=many"),
            (2, "LSB_JOBID=7;LSB_DJOB_NUMPROC=4;LSB_MCPU_HOSTS=a 2 b 2"),
            (2, "SLURM_JOB_ID=7;SLURM_CPUS_ON_NODE=16"),
            (2, &format!("{SLURM};SLURM_JOB_NUM_NODES=2;SLURMD_NODENAME=the-first-node")),
            (0, &format!("PBS_JOBID=7;NCPUS=4;{OPEN_MPI};OMPI_COMM_WORLD_SIZE=4")),
        ] {
            assert_eq!(plan(ranks, "", variables).cpu_lists(), ["0-7,16-23", "8-15,24-31"], "{variables}");
        }
    }

    #[test]
    fn only_a_list_of_cpus_from_the_user_beats_a_booking() {
        assert_eq!(plan(2, "auto,cpus=4-7", GRID_ENGINE).cpu_lists(), ["4-5", "6-7"]);
        assert_eq!(
            plan(1, "auto,cores=2", GRID_ENGINE).notes(),
            ["cores=2 gives way to NSLOTS; leave one of them out"]
        );
    }
}
