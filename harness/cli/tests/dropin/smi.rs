//! The layouts of the fake amd_smi. AMD's own bindings judge the values, in `harness/clients`.

use crate::{Ran, compile, on};

#[test]
fn a_release_writes_its_own_sizes_and_no_more() {
    let program = compile("smi", "-lamd_smi");
    let sizes = |options| Ran::of(&mut on(options, &program)).succeeded();
    assert_eq!(
        sizes("mi300x-8 --strict"),
        "release 26: metrics 4544, nearest 384, enumeration 272, power 140 at 120\n"
    );
    assert_eq!(
        sizes("mi300x-8 --strict --amd-smi 27"),
        "release 27: metrics 4736, nearest 2176, enumeration 276, power 140 at 128\n"
    );
}
