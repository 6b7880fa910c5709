//! Where a Python process is, from py-spy. That reads the process's memory without stopping it.

use std::time::Duration;

use cpu_config::deadline::Deadline;
use serde::Deserialize;

use crate::protected;

const TIMEOUT: Duration = Duration::from_secs(3);
const LONGEST_WORD: usize = 100;

#[derive(Deserialize)]
struct Thread {
    thread_name: Option<String>,
    /// The innermost first.
    frames: Vec<Frame>,
}

#[derive(Deserialize)]
struct Frame {
    name: String,
    filename: String,
    line: u32,
}

/// One for each of `pids`, as far as py-spy is installed, is permitted, and has time for it.
pub fn of(pids: &[u32]) -> Vec<Option<String>> {
    let deadline = Deadline::after(TIMEOUT);
    let frame = |pid: &u32| {
        let arguments = ["dump", "--nonblocking", "--json", "--pid", &pid.to_string()].map(String::from);
        described(&protected::answer("py-spy", &arguments, deadline.left())?)
    };
    pids.iter().take_while(|_| !deadline.has_passed()).map(frame).collect()
}

/// The main thread's innermost frame in the user's own code, and the function that it is waiting in.
fn described(dump: &str) -> Option<String> {
    let threads: Vec<Thread> = serde_json::from_str(dump).ok()?;
    let main = threads.iter().find(|thread| thread.thread_name.as_deref() == Some("MainThread"));
    let frames = &main.or(threads.first())?.frames;
    let is_library = |frame: &Frame| {
        ["/lib/python", "/lib64/python", "-packages/", "<frozen "].iter().any(|part| frame.filename.contains(part))
    };
    let place = frames.iter().position(|frame| !is_library(frame)).unwrap_or(0);
    let short = |text: &str| text.chars().take(LONGEST_WORD).collect::<String>();
    let own = frames.get(place)?;
    let line = format!("{}:{}", short(own.filename.rsplit('/').next()?), own.line);
    Some(if place == 0 { line } else { format!("{line} in {}()", short(&frames[0].name)) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_own_line_is_named_with_the_call_that_it_waits_in() {
        let frame = |name: &str, filename: &str| serde_json::json!({"name": name, "filename": filename, "line": 7});
        let dump = serde_json::json!([
            {"thread_name": "QueueFeederThread", "frames": [frame("wait", "/home/a/feed.py")]},
            {"thread_name": "MainThread", "frames": [
                frame("barrier", "/opt/env/lib/python3.11/site-packages/torch/distributed/distributed_c10d.py"),
                frame("step", "/home/a/train.py"),
                frame("<module>", "/home/a/main.py"),
            ]},
        ]);
        assert_eq!(described(&dump.to_string()).unwrap(), "train.py:7 in barrier()");
        assert_eq!(described(""), None);
    }
}
