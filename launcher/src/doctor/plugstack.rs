//! The plugin's line in plugstack.conf, its order, and whether it suits the installed Slurm.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use cpu_config::launchers::slurm::{SlurmConf, SlurmRelease};
use cpu_config::site::{Site, sites_launch};
use elf::ElfBytes;
use elf::endian::{AnyEndian, EndianParse};

use super::findings::Findings;

const DEEPEST_INCLUDE: usize = 8;
const USUAL_PLUGIN_FOLDERS: &str =
    "/usr/lib64/slurm:/usr/lib/x86_64-linux-gnu/slurm-wlm:/usr/lib/aarch64-linux-gnu/slurm-wlm:/usr/local/lib/slurm";

struct Line {
    file: PathBuf,
    library: String,
    arguments: Vec<String>,
}

impl Line {
    fn loads(&self, name: &str) -> bool {
        self.library.rsplit('/').next().is_some_and(|file| file.contains(name))
    }
}

/// The plugins in the order in which Slurm loads them.
fn lines(file: &Path, depth: usize) -> Vec<Line> {
    let mut found = Vec::new();
    for line in String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).lines() {
        match line.split('#').next().unwrap_or_default().split_whitespace().collect::<Vec<_>>()[..] {
            ["include", pattern] if depth < DEEPEST_INCLUDE => {
                let paths = glob::glob(&file.with_file_name("").join(pattern).to_string_lossy())
                    .into_iter()
                    .flatten()
                    .flatten();
                found.extend(paths.flat_map(|path| lines(&path, depth + 1)));
            }
            ["required" | "optional", library, ref arguments @ ..] => found.push(Line {
                file: file.to_owned(),
                library: library.to_owned(),
                arguments: arguments.iter().map(|&argument| argument.to_owned()).collect(),
            }),
            _ => {}
        }
    }
    found
}

/// Returns whether the plugin may make a view as root.
pub(super) fn check(conf: &SlurmConf, findings: &mut Findings) -> bool {
    let file = conf.path().with_file_name("").join(conf.get("PlugStackConfig").unwrap_or("plugstack.conf"));
    let lines = lines(&file, 0);
    let ours: Vec<usize> = (0..lines.len()).filter(|&place| lines[place].loads("cpu_config")).collect();
    let Some(&place) = ours.first() else {
        findings.problem(
            format!("{} does not load cpu_config.so", file.display()),
            "add the line `optional cpu_config.so`, after any container plugin",
        );
        return false;
    };
    let line = &lines[place];
    if let Some(&again) = ours.get(1) {
        findings.problem(
            "cpu_config.so is loaded twice",
            format!("remove the second line, in {}", lines[again].file.display()),
        );
    } else if let Some(pyxis) = lines[place..].iter().find(|line| line.loads("pyxis")) {
        let fix = format!(
            "move the line for cpu_config.so in {} below that of pyxis in {}",
            line.file.display(),
            pyxis.file.display()
        );
        findings.problem("pyxis comes after cpu_config.so, so an image's variables overwrite those of cpu-config", fix);
    } else {
        findings.ok(format!("{} loads the plugin once, and no container plugin after it", line.file.display()));
    }
    let site = Site::for_plugin(&line.arguments);
    let allows_mounts = site.allows_mounts();
    // slurmd's own PATH is unknown here, and so this shell's stands for it.
    match sites_launch(site.launch.as_deref(), &std::env::vars_os().collect()) {
        Ok(path) if site.launch.is_some() || path.starts_with("/usr/bin") || path.starts_with("/usr/local/bin") => {
            findings.ok(format!("the plugin's watcher is {}", path.display()));
        }
        Ok(path) => findings.advice(
            format!("the plugin finds {} only if that is on slurmd's PATH", path.display()),
            format!("add launch={} to the plugin's line", path.display()),
        ),
        Err(problem) => findings.advice(
            format!("no job can be watched: {problem}"),
            "install the launch of this release where only root can write, and name it with launch= on the plugin's line",
        ),
    }
    findings.site("the plugin's", site, Some(conf));

    let folders = conf.get("PluginDir").unwrap_or(USUAL_PLUGIN_FOLDERS).split(':');
    let library = folders.map(|folder| Path::new(folder).join(&line.library)).find(|path| path.exists());
    match (library.as_deref().and_then(built_for), installed(conf)) {
        (None, _) => findings.problem(
            format!("{} is missing, or is no SPANK plugin", line.library),
            "install it in Slurm's PluginDir, or give its full path",
        ),
        (Some(_), None) => findings.advice("sinfo did not say which Slurm is installed", "put sinfo on PATH"),
        (Some(built), Some(slurm)) if built != 0 && built & !0xff != slurm.number() => findings.problem(
            format!("{} was built for one Slurm release, and {slurm} will refuse it", line.library),
            "install the current package, which loads on every release",
        ),
        (Some(_), Some(slurm)) => match slurm.unchecked_reason(&line.arguments) {
            None => findings.ok(format!("the plugin works with the installed Slurm, {slurm}")),
            Some(reason) => findings.problem(
                format!("{reason}, so the plugin places nothing"),
                format!("upgrade cpu-config, or add {} to its line", SlurmRelease::TRUST),
            ),
        },
    }
    allows_mounts
}

/// The library's `plugin_version` before it is loaded, which is 0 where it learns the release then.
fn built_for(library: &Path) -> Option<u32> {
    let bytes = fs::read(library).ok()?;
    let elf = ElfBytes::<AnyEndian>::minimal_parse(&bytes).ok()?;
    let (symbols, names) = elf.dynamic_symbol_table().ok()??;
    let symbol =
        symbols.iter().find(|symbol| names.get(symbol.st_name as usize).is_ok_and(|name| name == "plugin_version"))?;
    let section = elf.section_headers()?.get(symbol.st_shndx.into()).ok()?;
    let mut offset = symbol.st_value.checked_sub(section.sh_addr)?.checked_add(section.sh_offset)? as usize;
    if section.sh_type == elf::abi::SHT_NOBITS {
        Some(0)
    } else {
        elf.ehdr.endianness.parse_u32_at(&mut offset, &bytes).ok()
    }
}

/// sinfo loads no SPANK plugin, so it answers even when srun cannot. It does insist on a slurm.conf.
fn installed(conf: &SlurmConf) -> Option<SlurmRelease> {
    let output = Command::new("sinfo").arg("--version").env("SLURM_CONF", conf.path()).output().ok()?;
    SlurmRelease::parse(str::from_utf8(&output.stdout).ok()?.split_whitespace().nth(1)?)
}
