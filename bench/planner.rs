//! The planner alone: prints the least time, in seconds, for each pair of an XML file and a count of ranks.

use std::time::Instant;

use cpu_config::discover::Topology;
use cpu_config::{Decision, Request};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    for pair in words.chunks_exact(2) {
        let request = Request {
            environ: [("CPU_CONFIG_FILE", "/dev/null")].into_iter().collect(),
            topology: Some(Topology::open(pair[0].as_ref())?),
            ranks: Some(pair[1].parse()?),
            ..Request::default()
        };
        let mut least = f64::MAX;
        for _ in 0..200 {
            let start = Instant::now();
            let decision = request.decide()?;
            least = least.min(start.elapsed().as_secs_f64());
            assert!(matches!(decision, Decision::Place(_)));
        }
        println!("{least}");
    }
    Ok(())
}
