//! `roles=`: ranks that differ, written `[NAME:]RANKS[x[Nc][Ng][Nh]]`.

use super::{positive, whole};
use crate::wording::{count, quoted};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Role {
    pub name: Option<String>,
    /// `None` for the rest.
    ranks: Option<usize>,
    pub cores: Option<usize>,
    pub gpus: Option<usize>,
    pub helpers: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Roles(Vec<Role>);

impl Role {
    fn parse(text: &str) -> Result<Self, String> {
        let (name, rest) = text.split_once(':').map_or((None, text), |(name, rest)| (Some(name.trim()), rest.trim()));
        let is_name =
            |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if name.is_some_and(|name| !is_name(name)) {
            return Err("a name has letters, digits, dashes and dots".into());
        }
        let rest = rest.to_ascii_lowercase();
        let (ranks, counts) = rest.split_once('x').unwrap_or((&rest, ""));
        let ranks = if ranks == "rest" { None } else { Some(positive(ranks)?) };
        let mut role = Self { name: name.map(str::to_owned), ranks, ..Self::default() };
        for part in counts.split_inclusive(|c: char| !c.is_ascii_digit()) {
            let number = part.trim_end_matches(|c: char| !c.is_ascii_digit());
            let earlier = match &part[number.len()..] {
                "c" => role.cores.replace(positive(number)?),
                "g" => role.gpus.replace(whole(number)?),
                "h" => role.helpers.replace(whole(number)?),
                _ => return Err("a count ends in c for cores, g for GPUs or h for helper cores".into()),
            };
            if earlier.is_some() {
                return Err("it gives one count twice".into());
            }
        }
        Ok(role)
    }
}

impl Roles {
    pub fn parse(text: &str) -> Result<Self, String> {
        let parse = |part: &str| {
            Role::parse(part)
                .map_err(|problem| format!("in {}, {problem}; write a role like io:2x1c0g or rest", quoted(part)))
        };
        let roles: Vec<Role> = text.split([',', '+']).map(str::trim).map(parse).collect::<Result<_, _>>()?;
        if roles.iter().filter(|role| role.ranks.is_none()).count() > 1 {
            return Err("only one role can say rest; give the others a count of ranks".into());
        }
        Ok(Self(roles))
    }

    /// The role of each of a node's ranks.
    pub fn of_ranks(&self, size: usize) -> Result<Vec<&Role>, String> {
        let counted: usize = self.0.iter().filter_map(|role| role.ranks).sum();
        if counted > size || counted < size && self.0.iter().all(|role| role.ranks.is_some()) {
            let advice = "start that many on each node, or write rest in place of one role's count";
            return Err(format!("roles: these are for {}, but this node has {size}; {advice}", count(counted, "rank")));
        }
        Ok(self.0.iter().flat_map(|role| std::iter::repeat_n(role, role.ranks.unwrap_or(size - counted))).collect())
    }
}
