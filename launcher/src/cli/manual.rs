//! The man pages, shell completions and option table, all from the definitions that the parser uses.

use std::fs;
use std::path::Path;

use clap_complete::Shell;
use clap_mangen::roff::{Roff, bold, italic, roman};
use cpu_config::options::OPTIONS;

use super::definition::command;
use crate::Result;

const DESCRIPTION: &str = "\
    cpu-config gives each local rank of a job its cores, memory, GPUs and network adapter, and sets \
    OMP_NUM_THREADS, XLA_FLAGS and the visible-device variables to match. MODE is auto, off, or a preset: openmp, \
    kokkos, jax, pytorch, fit, pool, or one of the site's. Inside the string, + stands for a comma in a value.";
const PRECEDENCE: &str = "\
    An option is taken from a flag, or else from CPU_CONFIG, the site's matching rules, or the site's defaults in \
    /etc/cpu-config/config.toml. There an option is written as in smt = \"off\". A variable that the user has set \
    is kept, unless the user also gives the option that sets it.";

fn options_page() -> String {
    let mut page = Roff::new();
    page.control("TH", ["CPU-CONFIG", "7"]);
    page.control("SH", ["NAME"])
        .text([roman("cpu-config - place the ranks of a job on cores, memory, GPUs and adapters")]);
    page.control("SH", ["SYNOPSIS"]);
    for start in ["srun --cpu-config=", "CPU_CONFIG=", "launch --cpu-config="] {
        page.text([
            bold(start),
            italic("MODE"),
            roman("[,"),
            italic("OPTION"),
            roman("="),
            italic("VALUE"),
            roman("...]"),
        ])
        .control("br", []);
    }
    page.control("SH", ["DESCRIPTION"]).text([roman(DESCRIPTION)]).control("PP", []).text([roman(PRECEDENCE)]);
    page.control("SH", ["OPTIONS"]).text([roman("Where an option takes words, the first is its default.")]);
    for option in OPTIONS {
        let value = match (option.is_switch(), option.can_stand_alone()) {
            (true, _) => String::new(),
            (_, true) => format!("[={}]", option.syntax()),
            _ => format!("={}", option.syntax()),
        };
        page.control("TP", []).text([bold(option.name), roman(value)]).text([roman(format!("{}.", option.help))]);
    }
    page.control("SH", ["SEE ALSO"])
        .text([roman("launch(1), srun(1), spank(8), and the manual in /usr/share/doc/cpu-config")]);
    page.render()
}

fn options_table() -> String {
    let rows = OPTIONS.iter().map(|option| {
        let values: Vec<String> =
            option.choices.iter().copied().chain(option.placeholder).map(|value| format!("`{value}`")).collect();
        format!(
            "| `{}` | {} | {} |\n",
            option.name,
            if option.is_switch() { "a switch".into() } else { values.join(", ") },
            option.help
        )
    });
    rows.fold("| Option | Values, default first | Meaning |\n|---|---|---|\n".into(), |table, row| table + &row)
}

pub fn write(folder: &Path) -> Result<i32> {
    let write = || {
        fs::create_dir_all(folder)?;
        clap_mangen::generate_to(command(), folder)?;
        for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
            clap_complete::generate_to(shell, &mut command(), "launch", folder)?;
        }
        fs::write(folder.join("cpu-config.7"), options_page())?;
        fs::write(folder.join("options.md"), options_table())
    };
    write().map(|()| 0).map_err(|error| format!("cannot write into {}: {error}", folder.display()).into())
}
