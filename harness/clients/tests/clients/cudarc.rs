//! The cudarc crate, which opens `libnccl.so` at run time.

use ringlab_clients::{Lab, installed};
use ringlab_testkit::require;

#[test]
fn cudarc_runs_collectives_on_three_ranks() {
    let (client, lab) = (require!(installed("cudarc")).join("debug/cudarc-client"), require!(Lab::new()));
    lab.all_ranks_are_right(3, lab.run(3).arg(client));
}
