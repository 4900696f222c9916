//! A table of connections that takes little room for the peers that a rank never talks to.

use std::ops::{Index, IndexMut};

const PAGE_ENTRIES: usize = 64;

type Page<T> = [Option<Box<T>>; PAGE_ENTRIES];

/// Reads as an array of options. A page is made when one of its entries is first written.
pub(super) struct Table<T>(Vec<Option<Box<Page<T>>>>);

impl<T> Table<T> {
    pub(super) fn new(entries: usize) -> Self {
        Self(std::iter::repeat_with(|| None).take(entries.div_ceil(PAGE_ENTRIES)).collect())
    }

    /// The values, in the order of their keys.
    pub(super) fn into_values(self) -> impl Iterator<Item = Box<T>> {
        self.0.into_iter().flatten().flat_map(|page| *page).flatten()
    }
}

impl<T> Index<usize> for Table<T> {
    type Output = Option<Box<T>>;

    #[inline]
    fn index(&self, key: usize) -> &Self::Output {
        self.0[key / PAGE_ENTRIES].as_ref().map_or(&None, |page| &page[key % PAGE_ENTRIES])
    }
}

impl<T> IndexMut<usize> for Table<T> {
    #[inline]
    fn index_mut(&mut self, key: usize) -> &mut Self::Output {
        &mut self.0[key / PAGE_ENTRIES].get_or_insert_with(new_page)[key % PAGE_ENTRIES]
    }
}

#[cold]
fn new_page<T>() -> Box<Page<T>> {
    Box::new([const { None }; PAGE_ENTRIES])
}
