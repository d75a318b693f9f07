//! The nodes by path: a copy-on-write B-tree.
//!
//! A clone costs nothing, a change copies one page on each level, and two versions are compared by looking only
//! at the pages that they do not share. Pages are dropped when empty and never merged, which keeps the height
//! logarithmic in the number of insertions.
//!
//! # Why not `imbl::OrdMap`
//!
//! A cache has a goal of 300 bytes for a node with 100 bytes of data, and uses about 290. Here an entry is one
//! pointer, since the node holds its own path. `OrdMap` stores a key beside each value, which for a path is 16 to
//! 24 bytes more, and a second copy of a long one. The node itself cannot be the key: `OrdMap` copies keys into
//! its branches, where they would keep replaced values of up to 1 MB alive. It would also add a dependency under
//! the MPL to every user of this crate, since caches are behind no feature.

use std::cmp::Ordering;
use std::slice;
use std::sync::Arc;

use zk_client::path;

const PAGE_SIZE: usize = if cfg!(test) { 4 } else { 64 };

/// What a tree can hold.
pub(crate) trait HasPath {
    fn path(&self) -> &str;
}

enum Page<T> {
    Leaf(Vec<Arc<T>>),
    Branch(Vec<Link<T>>),
}

struct Link<T> {
    /// No path in the page is below this one, unless the link is its branch's first.
    floor: Arc<str>,
    page: Arc<Page<T>>,
}

pub(crate) struct Tree<T> {
    root: Arc<Page<T>>,
    height: usize,
    len: usize,
}

// Derived clones would ask for `T: Clone`.
impl<T> Clone for Page<T> {
    fn clone(&self) -> Self {
        let copy = |link: &Link<T>| Link { floor: link.floor.clone(), page: link.page.clone() };
        match self {
            Self::Leaf(nodes) => Self::Leaf(nodes.clone()),
            Self::Branch(links) => Self::Branch(links.iter().map(copy).collect()),
        }
    }
}

impl<T> Clone for Tree<T> {
    fn clone(&self) -> Self {
        Self { root: self.root.clone(), ..*self }
    }
}

fn search<T: HasPath>(nodes: &[Arc<T>], path: &str) -> Result<usize, usize> {
    nodes.binary_search_by(|node| node.path().cmp(path))
}

fn route<T>(links: &[Link<T>], path: &str) -> usize {
    links.get(1..).map_or(0, |later| later.partition_point(|link| *link.floor <= *path))
}

/// Inserts, and gives away the upper half of a page that is full.
fn insert_or_split<T>(items: &mut Vec<T>, index: usize, item: T) -> Option<Vec<T>> {
    items.insert(index, item);
    (items.len() >= PAGE_SIZE).then(|| {
        let upper = items.split_off(PAGE_SIZE / 2);
        items.shrink_to_fit();
        upper
    })
}

impl<T: HasPath> Page<T> {
    fn nodes(&self) -> &[Arc<T>] {
        if let Self::Leaf(nodes) = self { nodes } else { &[] }
    }

    fn links(&self) -> &[Link<T>] {
        if let Self::Branch(links) = self { links } else { &[] }
    }

    fn first_path(&self) -> &str {
        match self {
            Self::Leaf(nodes) => nodes.first().map_or("", |node| node.path()),
            Self::Branch(links) => links.first().map_or("", |link| link.page.first_path()),
        }
    }

    /// Returns the link to a new neighbour if the page was split.
    fn insert(&mut self, node: Arc<T>, len: &mut usize) -> Option<Link<T>> {
        match self {
            Self::Leaf(nodes) => match search(nodes, node.path()) {
                Ok(index) => {
                    nodes[index] = node;
                    None
                }
                Err(index) => {
                    *len += 1;
                    let upper = Self::Leaf(insert_or_split(nodes, index, node)?);
                    Some(Link { floor: upper.first_path().into(), page: Arc::new(upper) })
                }
            },
            Self::Branch(links) => {
                let index = route(links, node.path());
                let link = Arc::make_mut(&mut links[index].page).insert(node, len)?;
                let upper = insert_or_split(links, index + 1, link)?;
                Some(Link { floor: upper[0].floor.clone(), page: Arc::new(Self::Branch(upper)) })
            }
        }
    }

    /// Returns whether the page is empty now.
    fn remove(&mut self, path: &str, len: &mut usize) -> bool {
        match self {
            Self::Leaf(nodes) => {
                if let Ok(index) = search(nodes, path) {
                    nodes.remove(index);
                    *len -= 1;
                }
                nodes.is_empty()
            }
            Self::Branch(links) => {
                let index = route(links, path);
                if Arc::make_mut(&mut links[index].page).remove(path, len) {
                    links.remove(index);
                }
                links.is_empty()
            }
        }
    }
}

impl<T> Default for Tree<T> {
    fn default() -> Self {
        Self { root: Arc::new(Page::Leaf(Vec::new())), height: 0, len: 0 }
    }
}

impl<T: HasPath> Tree<T> {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Whether neither has changed since one was cloned from the other.
    pub(crate) fn is_same_version(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.root, &other.root)
    }

    pub(crate) fn get(&self, path: &str) -> Option<&Arc<T>> {
        let mut page = &*self.root;
        while let Page::Branch(links) = page {
            page = &links[route(links, path)].page;
        }
        search(page.nodes(), path).ok().map(|index| &page.nodes()[index])
    }

    pub(crate) fn insert(&mut self, node: T) {
        if let Some(upper) = Arc::make_mut(&mut self.root).insert(Arc::new(node), &mut self.len) {
            let lower = Link { floor: "".into(), page: self.root.clone() };
            self.root = Arc::new(Page::Branch(vec![lower, upper]));
            self.height += 1;
        }
    }

    pub(crate) fn remove(&mut self, path: &str) {
        Arc::make_mut(&mut self.root).remove(path, &mut self.len);
        while let [only] = self.root.links() {
            self.root = only.page.clone();
            self.height -= 1;
        }
    }

    pub(crate) fn remove_with_prefix(&mut self, prefix: &str) {
        let found = self.iter_from(prefix).take_while(|node| node.path().starts_with(prefix));
        for node in found.cloned().collect::<Vec<_>>() {
            self.remove(node.path());
        }
    }

    /// Returns every node, sorted by path.
    pub(crate) fn iter(&self) -> Iter<'_, T> {
        self.iter_from("")
    }

    /// Returns the direct children of `parent`, sorted by name.
    pub(crate) fn children<'a>(&'a self, parent: &str) -> impl Iterator<Item = &'a Arc<T>> + use<'a, T> {
        let prefix = path::child(parent, "");
        let mut nodes = self.iter_from(&prefix);
        std::iter::from_fn(move || {
            loop {
                let node = nodes.next()?;
                match node.path().strip_prefix(&prefix)?.split_once('/') {
                    // '0' follows '/', so this skips all of the child's descendants.
                    Some((child, _)) => nodes = self.iter_from(&format!("{prefix}{child}0")),
                    None if node.path() == prefix => {}
                    None => return Some(node),
                }
            }
        })
    }

    /// Returns the nodes whose paths are `start` or above, in order.
    pub(crate) fn iter_from(&self, start: &str) -> Iter<'_, T> {
        let mut branches = Vec::with_capacity(self.height);
        let mut page = &*self.root;
        while let Page::Branch(links) = page {
            let index = route(links, start);
            branches.push(links[index + 1..].iter());
            page = &links[index].page;
        }
        let (Ok(index) | Err(index)) = search(page.nodes(), start);
        Iter { branches, leaf: page.nodes()[index..].iter() }
    }

    /// Calls `visit` with the old and the new entry of each path where they differ, in the order of paths.
    pub(crate) fn diff<'a>(
        &'a self,
        new: &'a Self,
        visit: impl FnMut(Option<&'a Arc<T>>, Option<&'a Arc<T>>),
    ) {
        let mut olds = vec![&self.root];
        let mut news = vec![&new.root];
        for level in (0..=self.height.max(new.height)).rev() {
            for (pages, height) in [(&mut olds, self.height), (&mut news, new.height)] {
                if level < height {
                    *pages = pages.iter().flat_map(|page| page.links()).map(|link| &link.page).collect();
                }
            }
            let old_pages = std::mem::take(&mut olds);
            let new_pages = std::mem::take(&mut news);
            merge_unshared(old_pages.into_iter(), new_pages.into_iter(), Page::first_path, |old, new| {
                olds.extend(old);
                news.extend(new);
            });
        }
        let nodes = |leaves: Vec<&'a Arc<Page<T>>>| leaves.into_iter().flat_map(|leaf| leaf.nodes());
        merge_unshared(nodes(olds), nodes(news), T::path, visit);
    }
}

/// Walks two sorted runs side by side, pairs equal keys and skips what both share.
fn merge_unshared<'a, T: 'a>(
    olds: impl Iterator<Item = &'a Arc<T>>,
    news: impl Iterator<Item = &'a Arc<T>>,
    key: impl Fn(&T) -> &str,
    mut visit: impl FnMut(Option<&'a Arc<T>>, Option<&'a Arc<T>>),
) {
    let mut olds = olds.peekable();
    let mut news = news.peekable();
    loop {
        let order = match (olds.peek(), news.peek()) {
            (Some(old), Some(new)) if Arc::ptr_eq(old, new) => {
                olds.next();
                news.next();
                continue;
            }
            (Some(old), Some(new)) => key(old).cmp(key(new)),
            (Some(_), None) => Ordering::Less,
            (None, Some(_)) => Ordering::Greater,
            (None, None) => return,
        };
        visit(olds.next_if(|_| order.is_le()), news.next_if(|_| order.is_ge()));
    }
}

pub(crate) struct Iter<'a, T> {
    branches: Vec<slice::Iter<'a, Link<T>>>,
    leaf: slice::Iter<'a, Arc<T>>,
}

impl<'a, T> Iterator for Iter<'a, T> {
    type Item = &'a Arc<T>;

    fn next(&mut self) -> Option<&'a Arc<T>> {
        loop {
            if let Some(node) = self.leaf.next() {
                return Some(node);
            }
            match self.branches.last_mut()?.next().map(|link| &*link.page) {
                Some(Page::Leaf(nodes)) => self.leaf = nodes.iter(),
                Some(Page::Branch(links)) => self.branches.push(links.iter()),
                None => drop(self.branches.pop()),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use zk_client::Stat;

    use super::*;
    use crate::CachedNode;

    fn entry(node: &Arc<CachedNode>) -> (String, i32) {
        (node.path().to_owned(), node.stat.version)
    }

    #[test]
    fn every_version_reads_and_differs_like_a_plain_map() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut tree, mut model) = (Tree::default(), BTreeMap::new());
        let mut versions = vec![(tree.clone(), model.clone())];
        for version in 0..6000 {
            let path = format!("/{}", random.u32(..200));
            // Phases of growth alternate with ones that empty the tree.
            if version / 1500 % 2 == 0 && random.u8(..4) > 0 {
                let stat = Stat { version, ..Stat::default() };
                tree.insert(CachedNode { path: path.as_str().into(), data: Default::default(), stat });
                model.insert(path.clone(), version);
            } else {
                tree.remove(&path);
                model.remove(&path);
            }
            assert_eq!(tree.len(), model.len());
            assert_eq!(tree.get(&path).map(|node| node.stat.version), model.get(&path).copied());
            if version % 10 > 0 {
                continue;
            }
            assert!(tree.iter_from(&path).map(entry).eq(model.clone().split_off(&path)));
            for (old_tree, old_model) in [random.choice(&versions).unwrap(), versions.last().unwrap()] {
                let mut found = Vec::new();
                old_tree.diff(&tree, |old, new| found.push((old.map(entry), new.map(entry))));
                let at = |map: &BTreeMap<String, i32>, path: &String| Some((path.clone(), *map.get(path)?));
                let paths: BTreeSet<_> = old_model.keys().chain(model.keys()).collect();
                let pairs = paths.into_iter().map(|path| (at(old_model, path), at(&model, path)));
                assert_eq!(found, pairs.filter(|(old, new)| old != new).collect::<Vec<_>>());
            }
            versions.push((tree.clone(), model.clone()));
        }
    }
}
