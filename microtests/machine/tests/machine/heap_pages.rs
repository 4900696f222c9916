//! The memory that fakes hand out in place of a mapping.

use ringlab_fake_machine::HeapPages;

#[test]
fn heap_pages_are_aligned_and_zeroed_even_where_the_heap_was_used_before() {
    for bytes in [0, 1, 4096, 4097, 100_000].repeat(3) {
        let pages = HeapPages::new(bytes);
        // SAFETY: the pages live, and nothing else has their address.
        let inside = unsafe { pages.bytes().as_mut() };
        assert_eq!((inside.as_ptr().addr() % 4096, inside.len()), (0, bytes));
        assert!(inside.iter().all(|&byte| byte == 0));
        inside.fill(0xff);
    }
}
