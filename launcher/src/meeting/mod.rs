//! How a node's ranks meet: each tells rank 0 something, and all get its answer.

#[cfg(target_os = "linux")]
mod linux;

use cpu_config::launchers::Identity;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;

pub struct Meeting<'a> {
    pub identity: &'a Identity,
    /// A word that keeps meetings for different things apart.
    pub purpose: &'a str,
    /// What to do about ranks that stay away.
    pub advice: &'a str,
}

impl Meeting<'_> {
    /// Rank 0 hands what all have `said`, in rank order, to `conclude`. Every rank gets its result.
    pub fn attend<T, A>(&self, said: T, conclude: impl FnOnce(Vec<T>) -> Result<A>) -> Result<A>
    where
        T: Serialize + DeserializeOwned,
        A: Serialize + DeserializeOwned,
    {
        if self.identity.size == 1 {
            return conclude(vec![said]);
        }
        #[cfg(target_os = "linux")]
        return self.hold(said, conclude);
        #[cfg(not(target_os = "linux"))]
        Err(format!("ranks can meet for {} only on Linux; {}", self.purpose, self.advice).into())
    }
}
