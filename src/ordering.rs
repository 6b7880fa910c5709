//! One way to sort and to group for the whole library. The standard sorts and maps are compiled anew for every type of
//! key, which would make a quarter of the plugin.

use std::cmp::Ordering;

/// A stable sort that asks for each key once.
pub(crate) trait SortOn<T> {
    fn sort_on<K: Ord>(&mut self, key: impl FnMut(&T) -> K);

    fn sort_up(&mut self)
    where
        T: Ord;
}

impl<T> SortOn<T> for [T] {
    fn sort_on<K: Ord>(&mut self, key: impl FnMut(&T) -> K) {
        let keys: Vec<K> = self.iter().map(key).collect();
        for (a, b) in swaps(self.len(), &|a, b| keys[a].cmp(&keys[b])) {
            self.swap(a, b);
        }
    }

    fn sort_up(&mut self)
    where
        T: Ord,
    {
        for (a, b) in swaps(self.len(), &|a, b| self[a].cmp(&self[b])) {
            self.swap(a, b);
        }
    }
}

/// The items that have each key, in ascending order of keys.
pub(crate) fn grouped<T, K: Ord>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let mut items: Vec<T> = items.into_iter().collect();
    items.sort_on(&key);
    let mut groups: Vec<Vec<T>> = Vec::new();
    for item in items {
        match groups.last_mut() {
            Some(group) if key(&group[0]) == key(&item) => group.push(item),
            _ => groups.push(vec![item]),
        }
    }
    groups
}

/// The swaps that sort `count` items, given how those at two places compare.
#[inline(never)]
fn swaps(count: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<(usize, usize)> {
    let mut swaps = Vec::new();
    if (1..count).all(|place| compare(place - 1, place).is_le()) {
        return swaps;
    }
    let mut sources: Vec<usize> = (0..count).collect();
    sources.sort_by(|&a, &b| compare(a, b));
    for start in 0..count {
        let mut place = start;
        while sources[place] != start {
            let source = std::mem::replace(&mut sources[place], place);
            swaps.push((place, source));
            place = source;
        }
        sources[place] = place;
    }
    swaps
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]

        #[test]
        fn it_agrees_with_the_standard_sort(mut ours in prop::collection::vec((0..6u8, any::<u8>()), 0..40)) {
            let mut standard = ours.clone();
            ours.sort_on(|item| item.0);
            standard.sort_by_key(|item| item.0);
            prop_assert_eq!(&ours, &standard);
            ours.sort_up();
            standard.sort();
            prop_assert_eq!(ours, standard);
        }
    }
}
