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
            require!(Job::new(1).run_bare(|seat| check(&seat.gpu)));
        }
    )*};
}

ringlab_contracts::with_gpu_checks!(tests);

#[test]
fn another_process_reads_our_memory() {
    require!(Job::new(2).run_bare(|seat| {
        let lent = (seat.rank == 0).then(|| lend(&seat.gpu));
        match &lent {
            Some((_, handle)) => seat.tell("handle", &handle.0),
            None => borrow(&seat.gpu, &IpcHandle(seat.hear("handle").try_into().unwrap())),
        }
        seat.meet("returned");
        Ok(())
    }));
}
