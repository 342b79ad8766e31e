//! An ordered set that is cloned in constant time, and adds up any range in logarithmic time.
//!
//! Clones share their nodes, and a write copies only those on its path. That makes a view of the
//! state cheap. The sums make `count` cheap, and are why no persistent map from a crate will do.

use std::cmp::Ordering;
use std::slice;
use std::sync::Arc;

use super::Revision;

const MAX_WIDTH: usize = 16;

/// Later than any revision, but before "never".
pub(super) const LATEST: Revision = Revision::MAX - 1;

pub(super) trait Item: Clone {
    fn order(&self, other: &Self) -> Ordering;

    /// What it adds to a sum at that revision. With 0 it is not there.
    fn weight(&self, _at: Revision) -> u64 {
        1
    }

    /// Its weight is the same from this revision on.
    fn settled(&self) -> Revision {
        0
    }
}

/// A place between items. It is true of those before it.
pub(super) trait Cut<T>: Fn(&T) -> bool {}
impl<T, F: Fn(&T) -> bool> Cut<T> for F {}

#[derive(Clone)]
enum Node<T> {
    Leaf(Vec<T>),
    Branch(Vec<Child<T>>),
}

/// A node that is not empty, with a summary of all its items.
#[derive(Clone)]
struct Child<T> {
    first: T,
    weight: u64,
    settled: Revision,
    node: Arc<Node<T>>,
}

impl<T: Item> Child<T> {
    fn new(node: Node<T>) -> Self {
        let (weight, settled) = node.summary();
        Self { first: node.first().clone(), weight, settled, node: Arc::new(node) }
    }

    fn refresh(&mut self) {
        (self.weight, self.settled) = self.node.summary();
        self.first = self.node.first().clone();
    }
}

/// How many of `list` are before `cut`. Comparing an item follows pointers that are seldom cached. A
/// binary search would wait for each in turn, whereas the processor fetches these side by side.
fn count_before<E>(list: &[E], cut: impl Cut<E>) -> usize {
    list.iter().take_while(|one| cut(one)).count()
}

/// The child that holds the last item before `cut`, or else the first.
fn child_at<T>(children: &[Child<T>], cut: impl Cut<T>) -> usize {
    count_before(&children[1..], |child: &Child<T>| cut(&child.first))
}

impl<T: Item> Node<T> {
    fn width(&self) -> usize {
        match self {
            Self::Leaf(items) => items.len(),
            Self::Branch(children) => children.len(),
        }
    }

    fn first(&self) -> &T {
        match self {
            Self::Leaf(items) => &items[0],
            Self::Branch(children) => &children[0].first,
        }
    }

    fn summary(&self) -> (u64, Revision) {
        let (mut weight, mut settled) = (0, 0);
        let mut add =
            |more: u64, at: Revision| (weight, settled) = (weight + more, at.max(settled));
        match self {
            Self::Leaf(items) => {
                items.iter().for_each(|one| add(one.weight(LATEST), one.settled()))
            }
            Self::Branch(children) => children.iter().for_each(|one| add(one.weight, one.settled)),
        }
        (weight, settled)
    }

    /// Gives its second half if it has grown too wide.
    fn split(&mut self) -> Option<Self> {
        let half = Some(self.width()).filter(|width| *width > MAX_WIDTH)? / 2;
        Some(match self {
            Self::Leaf(items) => Self::Leaf(cut_off(items, half)),
            Self::Branch(children) => Self::Branch(cut_off(children, half)),
        })
    }

    fn insert(&mut self, item: T) {
        match self {
            Self::Leaf(items) => match items.binary_search_by(|other| other.order(&item)) {
                Ok(at) => items[at] = item,
                Err(at) => items.insert(at, item),
            },
            Self::Branch(children) => {
                let at = child_at(children, |other: &T| other.order(&item).is_le());
                Arc::make_mut(&mut children[at].node).insert(item);
                mend(children, at);
            }
        }
    }

    fn remove(&mut self, item: &T) {
        match self {
            Self::Leaf(items) => {
                let at = items.binary_search_by(|other| other.order(item));
                items.remove(at.expect("only what is in the tree is removed"));
            }
            Self::Branch(children) => {
                let at = child_at(children, |other: &T| other.order(item).is_le());
                Arc::make_mut(&mut children[at].node).remove(item);
                if children[at].node.width() >= MAX_WIDTH / 4 {
                    return mend(children, at);
                }
                // Every branch has two children or more, so there is a neighbour to join.
                let left = at.saturating_sub(1);
                let right = Arc::unwrap_or_clone(children.remove(left + 1).node);
                match (Arc::make_mut(&mut children[left].node), right) {
                    (Self::Leaf(items), Self::Leaf(more)) => items.extend(more),
                    (Self::Branch(children), Self::Branch(more)) => children.extend(more),
                    _ => unreachable!("all leaves are at one depth"),
                }
                mend(children, left);
            }
        }
    }

    /// A cut that is `None` lies outside this node.
    fn sum(&self, from: Option<&impl Cut<T>>, to: Option<&impl Cut<T>>, at: Revision) -> u64 {
        match self {
            Self::Leaf(items) => {
                let start = from.map_or(0, |cut| count_before(items, cut));
                let end = to.map_or(items.len(), |cut| count_before(items, cut));
                items[start..end.max(start)].iter().map(|item| item.weight(at)).sum()
            }
            Self::Branch(children) => {
                let start = from.map_or(0, |cut| child_at(children, cut));
                let last = to.map_or(children.len() - 1, |cut| child_at(children, cut));
                let part = |n: usize| match (from.filter(|_| n == start), to.filter(|_| n == last))
                {
                    (None, None) if children[n].settled <= at => children[n].weight,
                    (from, to) => children[n].node.sum(from, to, at),
                };
                (start..=last).map(part).sum()
            }
        }
    }
}

fn cut_off<E>(list: &mut Vec<E>, at: usize) -> Vec<E> {
    let rest = list.split_off(at);
    list.shrink_to_fit();
    rest
}

/// Brings the summary of a child that has changed up to date, and splits it if need be.
fn mend<T: Item>(children: &mut Vec<Child<T>>, at: usize) {
    if let Some(rest) = Arc::make_mut(&mut children[at].node).split() {
        children.insert(at + 1, Child::new(rest));
    }
    children[at].refresh();
}

#[derive(Clone)]
pub(super) struct Tree<T>(Arc<Node<T>>);

impl<T> Default for Tree<T> {
    fn default() -> Self {
        Self(Arc::new(Node::Leaf(Vec::new())))
    }
}

impl<T: Item> Tree<T> {
    pub fn from_sorted(items: Vec<T>) -> Self {
        debug_assert!(items.is_sorted_by(|one, next| one.order(next).is_lt()));
        let mut level: Vec<_> = in_even_groups(items).map(Node::Leaf).collect();
        while level.len() > 1 {
            let children = level.into_iter().map(Child::new).collect();
            level = in_even_groups(children).map(Node::Branch).collect();
        }
        level.pop().map_or_else(Self::default, |root| Self(Arc::new(root)))
    }

    pub fn from_unsorted(mut items: Vec<T>) -> Self {
        items.sort_unstable_by(T::order);
        items.dedup_by(|one, other| one.order(other).is_eq());
        Self::from_sorted(items)
    }

    /// It replaces an item that is equal in order.
    pub fn insert(&mut self, item: T) {
        let root = Arc::make_mut(&mut self.0);
        root.insert(item);
        if let Some(rest) = root.split() {
            let first = std::mem::replace(root, Node::Leaf(Vec::new()));
            *root = Node::Branch(vec![Child::new(first), Child::new(rest)]);
        }
    }

    pub fn remove(&mut self, item: &T) {
        let root = Arc::make_mut(&mut self.0);
        root.remove(item);
        if let Node::Branch(children) = root
            && children.len() == 1
        {
            self.0 = children.remove(0).node;
        }
    }

    pub fn first(&self) -> Option<&T> {
        (self.0.width() > 0).then(|| self.0.first())
    }

    pub fn total(&self) -> u64 {
        self.0.summary().0
    }

    /// Takes longer for each item in the range whose weight has changed since `at`.
    pub fn sum(&self, from: impl Cut<T>, to: impl Cut<T>, at: Revision) -> u64 {
        self.0.sum(Some(&from), Some(&to), at)
    }

    /// The items between two cuts that are there at a revision.
    pub fn range<F: Cut<T>>(&self, from: impl Cut<T>, to: F, at: Revision) -> Iter<'_, T, F> {
        let (mut branches, mut node) = (Vec::new(), &*self.0);
        loop {
            match node {
                Node::Leaf(items) => {
                    let leaf = items[count_before(items, &from)..].iter();
                    return Iter { branches, leaf, to, at };
                }
                Node::Branch(children) => {
                    let start = child_at(children, &from);
                    branches.push(children[start + 1..].iter());
                    node = &children[start].node;
                }
            }
        }
    }

    pub fn after(&self, cut: impl Cut<T>) -> Iter<'_, T, fn(&T) -> bool> {
        self.range(cut, (|_| true) as fn(&T) -> bool, LATEST)
    }

    pub fn iter(&self) -> Iter<'_, T, fn(&T) -> bool> {
        self.after(|_: &T| false)
    }

    /// Every item, whatever it weighs.
    pub fn all(&self) -> impl Iterator<Item = &T> {
        let mut unvisited = vec![&*self.0];
        let leaves = std::iter::from_fn(move || {
            loop {
                match unvisited.pop()? {
                    Node::Leaf(items) => return Some(items),
                    Node::Branch(all) => unvisited.extend(all.iter().rev().map(|one| &*one.node)),
                }
            }
        });
        leaves.flatten()
    }

    pub fn last_before(&self, cut: impl Cut<T>) -> Option<&T> {
        let mut node = &*self.0;
        loop {
            match node {
                Node::Leaf(items) => return items[..count_before(items, &cut)].last(),
                Node::Branch(children) => node = &children[child_at(children, &cut)].node,
            }
        }
    }

    /// The item of which `order` says that it is equal to what is sought.
    pub fn get(&self, order: impl Fn(&T) -> Ordering) -> Option<&T> {
        self.last_before(|item: &T| order(item).is_le()).filter(|item| order(item).is_eq())
    }
}

/// Groups of nearly one size, so that none is too narrow.
fn in_even_groups<E>(list: Vec<E>) -> impl Iterator<Item = Vec<E>> {
    let (groups, mut rest) = (list.len().div_ceil(MAX_WIDTH * 3 / 4), list.into_iter());
    (1..=groups).rev().map(move |left| {
        let size = rest.len() / left;
        rest.by_ref().take(size).collect()
    })
}

pub(super) struct Iter<'a, T, F> {
    branches: Vec<slice::Iter<'a, Child<T>>>,
    leaf: slice::Iter<'a, T>,
    to: F,
    at: Revision,
}

impl<'a, T: Item, F: Cut<T>> Iterator for Iter<'a, T, F> {
    type Item = &'a T;

    fn next(&mut self) -> Option<&'a T> {
        loop {
            if let Some(item) = self.leaf.find(|item| item.weight(self.at) > 0) {
                return (self.to)(item).then_some(item);
            }
            match self.branches.last_mut()?.next() {
                None => drop(self.branches.pop()),
                Some(child) if !(self.to)(&child.first) => return None,
                Some(child) if child.weight == 0 && child.settled <= self.at => {}
                Some(child) => match &*child.node {
                    Node::Leaf(items) => self.leaf = items.iter(),
                    Node::Branch(children) => self.branches.push(children.iter()),
                },
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// A key, and the revision at which it ceases to be there.
    impl Item for (u16, Revision) {
        fn order(&self, other: &Self) -> Ordering {
            self.0.cmp(&other.0)
        }

        fn weight(&self, at: Revision) -> u64 {
            (at < self.1).into()
        }

        fn settled(&self) -> Revision {
            if self.1 == Revision::MAX { 0 } else { self.1 }
        }
    }

    #[test]
    fn it_agrees_with_a_map_as_it_grows_and_empties_and_its_clones_never_change() {
        type Pair = (u16, Revision);
        let mut dice = fastrand::Rng::with_seed(1);
        let mut map: BTreeMap<_, _> = (0..700).map(|key| (key * 3, Revision::MAX)).collect();
        let (mut tree, mut clones) = (Tree::from_sorted(map.clone().into_iter().collect()), vec![]);
        for step in 0..16_000 {
            let key = dice.u16(..4000);
            if step < 9000 && dice.u8(..4) > 0 {
                let until = if key % 1000 < 500 { dice.i64(1..5) } else { Revision::MAX };
                map.insert(key, until);
                tree.insert((key, until));
            } else if let Some((&key, _)) = map.range(key..).next().or(map.first_key_value()) {
                tree.remove(&(key, map.remove(&key).unwrap()));
            }
            clones.extend((step % 200 == 0).then(|| (tree.clone(), map.clone())));
        }
        assert_eq!((map.len(), tree.0.width()), (0, 0));
        for (tree, map) in clones {
            let (start, end, at) = (dice.u16(..3000), dice.u16(1000..4100), dice.i64(0..6));
            let is_wanted = |pair: &Pair| (start..end).contains(&pair.0) && at < pair.1;
            let wanted: Vec<_> = map.clone().into_iter().filter(is_wanted).collect();
            let (from, to) = (|pair: &Pair| pair.0 < start, |pair: &Pair| pair.0 < end);
            assert_eq!(tree.range(from, to, at).copied().collect::<Vec<_>>(), wanted);
            assert_eq!(tree.sum(from, to, at), wanted.len() as u64);
            assert_eq!(tree.get(|pair| pair.0.cmp(&start)).map(|pair| &pair.1), map.get(&start));
        }
    }
}
