//! CTest's resource groups: group r holds the GPUs of local rank r.

use super::Position;
use crate::environ::Environ;
use crate::error::{Error, Result};
use crate::job::{Entry, pick};
use crate::node::{MOST_GPUS, Node};
use crate::wording::{count, quoted};

const TYPE: &str = "CTEST_KOKKOS_DEVICE_TYPE";
const COUNT: &str = "CTEST_RESOURCE_GROUP_COUNT";

pub(super) struct Group {
    variable: String,
    ids: Vec<String>,
}

/// A group for each rank, or `None` where CTest has no say. A test without resource groups has a count of 0.
pub(super) fn groups(environ: &Environ, ranks: usize) -> Result<Option<Vec<Group>>> {
    let Some(kind) = environ.get(TYPE) else { return Ok(None) };
    match environ.number(COUNT)? {
        None | Some(0) => Ok(None),
        Some(groups) if groups < ranks => {
            let advice = "give the test's RESOURCE_GROUPS a group for each rank";
            Err(Error::variable(COUNT, format!("is {groups}, but this node has {}; {advice}", count(ranks, "rank"))))
        }
        Some(_) => (0..ranks).map(|rank| Group::read(environ, rank, kind.trim())).collect::<Result<_>>().map(Some),
    }
}

impl Group {
    fn read(environ: &Environ, rank: usize, kind: &str) -> Result<Self> {
        let needed = |name: &str| {
            environ
                .get(name)
                .ok_or_else(|| Error::variable(name, "is not set; run the test through `ctest --resource-spec-file`"))
        };
        let group = format!("CTEST_RESOURCE_GROUP_{rank}");
        let kinds = needed(&group)?;
        if !kinds.split(',').any(|listed| listed == kind) {
            let advice = format!("add it to the test's RESOURCE_GROUPS or correct {TYPE}");
            return Err(Error::variable(&group, format!("is {}, without {}; {advice}", quoted(&kinds), quoted(kind))));
        }
        let variable = format!("{group}_{}", kind.to_ascii_uppercase());
        let resources = needed(&variable)?;
        let id = |resource: &str| {
            resource.split(',').next()?.strip_prefix("id:").filter(|id| !id.is_empty()).map(str::to_owned)
        };
        let ids = resources.split(';').take(MOST_GPUS).map(id).collect::<Option<_>>();
        let ids = ids.ok_or_else(|| {
            Error::variable(&variable, format!("is {}; CTest writes id:0,slots:1", quoted(&resources)))
        })?;
        Ok(Self { variable, ids })
    }

    /// A number indexes what the vendor's runtime shows, as in Kokkos. Another id must spell the start of a GPU's UUID
    /// or its PCI address in the characters that CTest allows, as `gpu_ab12` does.
    pub(super) fn positions(&self, node: &Node, shown: &[Entry]) -> Result<Vec<Position>> {
        let spelt = |text: &str| text.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let find = |id: &String| {
            if let Ok(index) = id.parse() {
                return pick(shown, index, &self.variable).map(|_| Position(index));
            }
            let is_named = |entry: &Entry| {
                let gpu = entry.gpu.map(|gpu| &node.gpus[gpu.0]);
                let names = [
                    Some(entry.word.clone()),
                    gpu.and_then(|gpu| gpu.uuid.clone()),
                    gpu.map(|gpu| gpu.pci().to_string()),
                ];
                names.iter().flatten().any(|name| spelt(name).starts_with(&spelt(id)))
            };
            match (0..shown.len()).filter(|&index| is_named(&shown[index])).collect::<Vec<_>>()[..] {
                [index] => Ok(Position(index)),
                _ => Err(Error::variable(
                    &self.variable,
                    format!(
                        "names {}, which is not one visible GPU; write the specification with `launch info --format ctest`",
                        quoted(id)
                    ),
                )),
            }
        };
        let mut positions: Vec<Position> = self.ids.iter().map(find).collect::<Result<_>>()?;
        let first = positions[0];
        positions.sort_by_key(|&position| (position != first, position));
        positions.dedup();
        Ok(positions)
    }
}
