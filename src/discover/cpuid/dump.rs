//! Folders of CPUID dumps, as `hwloc-gather-cpuid` writes them: a file `puN` for each hardware thread.

use std::collections::BTreeMap;
use std::path::Path;

use raw_cpuid::CpuIdResult;

use super::{Leaves, NOTHING, Thread, assemble};
use crate::error::{Error, Result};
use crate::host::files::Files;
use crate::ids::Cpu;
use crate::node::Inventory;

/// By leaf and, where it matters, subleaf.
type Dump = BTreeMap<(u32, Option<u32>), CpuIdResult>;

/// A line is `MASK EAX EBX ECX EDX => EAX EBX ECX EDX` in hexadecimal, and the mask says which inputs count.
fn parse(text: &str) -> Result<Dump, usize> {
    let entry = |line: &str| {
        let words = line.split_whitespace().filter(|word| *word != "=>");
        let numbers: Vec<u32> = words.map(|word| u32::from_str_radix(word, 16).ok()).collect::<Option<_>>()?;
        let [mask, leaf, _, subleaf, _, eax, ebx, ecx, edx] = numbers[..] else { return None };
        Some(((leaf, (mask & 4 != 0).then_some(subleaf)), CpuIdResult { eax, ebx, ecx, edx }))
    };
    let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty() && !line.starts_with('#'));
    lines.map(|(number, line)| entry(line).ok_or(number)).collect()
}

pub(in crate::discover) fn read(folder: &Path) -> Result<Inventory> {
    let files = Files::under(folder);
    let (mut threads, mut processor) = (Vec::new(), None);
    for number in files.numbered("", "pu") {
        let name = format!("pu{number}");
        let bad = |problem: String| Error::file(folder.join(&name), format!("{problem}; run hwloc-gather-cpuid again"));
        let text =
            files.text(&name).filter(|text| !text.is_empty()).ok_or_else(|| bad("is empty or unreadable".into()))?;
        let dump = parse(&text).map_err(|line| bad(format!("line {line} is not a CPUID leaf")))?;
        let leaves = Leaves::new(|leaf, subleaf| {
            dump.get(&(leaf, Some(subleaf))).or(dump.get(&(leaf, None))).copied().unwrap_or(NOTHING)
        });
        threads.push((Cpu(number), Thread::read(&leaves)));
        processor.get_or_insert_with(|| leaves.processor(super::state_from_sizes(&leaves)));
    }
    let processor =
        processor.ok_or_else(|| Error::file(folder, "holds no pu0, pu1, ...; run hwloc-gather-cpuid again"))?;
    Ok(assemble(&threads, processor))
}
