//! The contract that the fake GPU passes too.

use ringlab_contracts::gpu::{CHECKS, borrow, lend};
use ringlab_gpu::IpcHandle;
use ringlab_gpu_tests::Job;
use ringlab_testkit::require;

macro_rules! tests {
    ($($check:ident),* $(,)?) => {$(
        #[test]
        fn $check() {
            let (_, check) = CHECKS.iter().find(|(name, _)| *name == stringify!($check)).unwrap();
            require!(Job::new(1).run_bare(|info| check(&info.gpu)));
        }
    )*};
}

ringlab_contracts::with_gpu_checks!(tests);

#[test]
fn another_process_reads_our_memory() {
    require!(Job::new(2).run_bare(|info| {
        let lent = (info.rank == 0).then(|| lend(&info.gpu));
        match &lent {
            Some((_, handle)) => info.publish("handle", &handle.0),
            None => borrow(&info.gpu, &IpcHandle(info.wait_for("handle").try_into().unwrap())),
        }
        info.barrier("returned");
        Ok(())
    }));
}
