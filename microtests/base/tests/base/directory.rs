//! Values that the ranks of a process share.

use std::sync::Arc;

use ringlab_base::os::Os;
use ringlab_base::{Context, Directory};

#[test]
fn a_value_is_found_by_its_number_and_type_for_as_long_as_it_lives() {
    let (directory, first, second) = (Directory::default(), Arc::new(1_u8), Arc::new(2_u8));
    directory.insert(7, &first);
    Context::with_directory(Os::real(), directory.clone()).directory().insert(8, &second);
    assert_eq!([7, 8, 9].map(|number| directory.get::<u8>(number).as_deref().copied()), [Some(1), Some(2), None]);
    assert_eq!(directory.get::<u16>(7), None);
    drop(first);
    assert_eq!(directory.get::<u8>(7), None);
}
