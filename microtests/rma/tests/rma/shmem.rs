//! rocSHMEM's calls, its heap and its teams.

use std::sync::Arc;

use ringlab_gpu::DeviceAddress;
use ringlab_rma::Completion::{Deferred, Local, Remote};
use ringlab_rma::shmem::{Call, HEAP_ALIGNMENT, Placement, Plan, SPLIT_FAILED, Shmem, TEAM_INVALID, TEAM_WORLD};
use ringlab_rma::{Atomic, Comparison, Finding, Op, Update};
use rstest::rstest;

use crate::job::{Findings, HEAP, QUIET, at};

const BASE: u64 = 1 << 32;
const ADD: Atomic = Atomic { update: Update::Add(1), is_wide: true, fetches: false };

/// One of four PEs, whose calls are on the lines 1, 2 and so on.
struct Pe(Shmem, Arc<Findings>, u64);

impl Pe {
    fn new(rank: usize, bytes: usize) -> Self {
        let at = Placement {
            rank,
            ranks: 4,
            job_rank: 10 + rank,
            window: HEAP,
            base: DeviceAddress(BASE),
            bytes,
            teams_max: 2,
        };
        let findings = Arc::<Findings>::default();
        Self(Shmem::new(at, findings.clone()), findings, 0)
    }

    /// PE 1, with blocks of 64 bytes at the offsets 0 and 128, and a freed one at 256.
    fn with_blocks() -> Self {
        let mut pe = Self::new(1, 4096);
        assert_eq!([64; 3].map(|bytes| pe.allocate(bytes)), [0, 128, 256].map(Some));
        pe.plan(Call::Free { address: BASE + 256 });
        pe
    }

    #[track_caller]
    fn plan(&mut self, call: Call) -> Plan {
        self.2 += 1;
        self.0.plan(call, [self.2, 0]).unwrap()
    }

    fn align(&mut self, bytes: usize, alignment: usize) -> Option<u64> {
        (self.plan(Call::Allocate { bytes, alignment, is_zeroed: false }).result.unwrap() as u64).checked_sub(BASE)
    }

    fn allocate(&mut self, bytes: usize) -> Option<u64> {
        self.align(bytes, 8)
    }

    fn split(&mut self, parent: i64, [start, stride, size]: [i64; 3]) -> i64 {
        self.plan(Call::Split { parent, start, stride, size }).result.unwrap()
    }

    /// A call's operations, with each sync as its members and its signature.
    fn story(&mut self, call: Call) -> Vec<String> {
        let tell = |op| match op {
            Op::Sync { team, signature } => format!("{:?} {signature}", team.members),
            Op::Put { to, from, bytes, completion: Remote } => {
                format!("{bytes} from {} to {}:{}", from.0 - BASE, to.rank, to.offset)
            }
            Op::Zero { at, bytes } => format!("zero {bytes} at {}:{}", at.rank, at.offset),
            other => format!("{other:?}"),
        };
        self.plan(call).ops.into_iter().map(tell).collect()
    }

    fn key(&mut self, team: i64) -> u64 {
        let Op::Sync { team, .. } = self.plan(Call::Sync { team }).ops.remove(0) else { panic!("no sync") };
        team.key
    }
}

#[test]
fn blocks_are_aligned_and_apart_and_fill_the_first_gap() {
    let mut pe = Pe::new(0, 2048);
    assert_eq!(
        [pe.allocate(128), pe.align(1, 1024), pe.allocate(768), pe.allocate(767)],
        [Some(0), Some(1024), Some(1152), Some(256)]
    );
    let mut pe = Pe::new(0, 2048);
    assert_eq!([0, usize::MAX, 2049, 2048, 1].map(|bytes| pe.allocate(bytes)), [None, None, None, Some(0), None]);
    assert_eq!(pe.allocate(usize::MAX), None);
    let mut pe = Pe::new(0, 4 * HEAP_ALIGNMENT);
    assert_eq!(
        [0, 4, 24, 2 * HEAP_ALIGNMENT, 8].map(|alignment| pe.align(1, alignment)),
        [None, None, None, None, Some(0)]
    );
    assert_eq!((pe.align(1, HEAP_ALIGNMENT), pe.allocate(usize::MAX)), (Some(HEAP_ALIGNMENT as u64), None));
}

#[rstest]
#[case::many_later_frees(1, 1 << 20, 65)]
#[case::many_bytes(32 << 20, 1 << 30, 4)]
#[case::a_full_heap(1000, 3072, 3)]
fn a_freed_block_is_given_out_again_only_after(#[case] bytes: usize, #[case] heap: usize, #[case] others: usize) {
    let mut pe = Pe::new(0, heap);
    let mut cycle = || {
        let offset = pe.allocate(bytes).unwrap();
        pe.plan(Call::Free { address: BASE + offset });
        offset
    };
    assert_eq!((cycle(), (1..100).find(|_| cycle() == 0)), (0, Some(others)));
}

#[test]
fn collectives_say_what_all_members_must_agree_on() {
    let (mut pe, barrier) =
        (Pe::with_blocks(), |text: &str| vec!["Quiet { is_barrier: true }".to_owned(), format!("[0, 1, 2, 3] {text}")]);
    let allocate = |bytes, alignment, is_zeroed| Call::Allocate { bytes, alignment, is_zeroed };
    assert_eq!(pe.story(allocate(5, 8, false)), barrier("an allocation of 5 bytes"));
    assert_eq!(pe.story(allocate(5, 3, true)), barrier("an allocation of 5 bytes aligned to 3"));
    assert_eq!(pe.story(allocate(5, 8, true))[0], "zero 5 at 1:512");
    assert_eq!(pe.story(Call::Free { address: BASE + 512 }), barrier("a free of the 5 bytes at offset 512"));
    assert_eq!(pe.story(Call::Barrier { team: TEAM_WORLD }), barrier("a barrier"));
    assert_eq!(pe.story(Call::Finalize), barrier("finalize"));
    assert_eq!(pe.story(Call::Split { parent: TEAM_WORLD, start: 3, stride: -2, size: 2 }), ["[0, 1, 2, 3] a split"]);
    assert_eq!(pe.story(Call::Barrier { team: 1 }), ["Quiet { is_barrier: false }", "[3, 1] a barrier"]);
    assert_eq!(pe.story(Call::Sync { team: 1 }), ["[3, 1] a sync"]);

    let (dest, source) = (BASE + 128, BASE);
    let all_to_all = "[3, 1] an all-to-all of 48 bytes to offset 128";
    assert_eq!(
        pe.story(Call::AllToAll { team: 1, dest, source, bytes: 24 }),
        [all_to_all, "24 from 0 to 3:152", "24 from 24 to 1:152", all_to_all]
    );
    assert_eq!(
        pe.story(Call::AllToAll { team: 1, dest: 0, source: 0, bytes: 0 }),
        ["[3, 1] an all-to-all of no bytes"; 2]
    );
    let broadcast = |root| format!("[3, 1] a broadcast from root {root} of 9 bytes to offset 128");
    assert_eq!(pe.story(Call::Broadcast { team: 1, dest, source, bytes: 9, root: 0 }), [broadcast(0), broadcast(0)]);
    assert_eq!(
        pe.story(Call::Broadcast { team: 1, dest, source, bytes: 9, root: 1 }),
        [broadcast(1), "9 from 0 to 3:128".into(), broadcast(1)]
    );
    assert_eq!(pe.story(Call::Broadcast { team: TEAM_WORLD, dest, source, bytes: 9, root: 2 }).len(), 2);

    let nothing = [
        allocate(0, 8, false),
        Call::Free { address: 0 },
        Call::Barrier { team: TEAM_INVALID },
        Call::Sync { team: TEAM_INVALID },
    ];
    assert!(nothing.into_iter().all(|call| pe.story(call).is_empty()));
}

#[test]
fn a_transfer_names_its_place_by_the_offset_in_the_heap() {
    let (mut pe, local, remote) = (Pe::with_blocks(), DeviceAddress(77), BASE + 136);
    let mut ops = |call| pe.plan(call).ops;
    let put = |completion| Op::Put { to: at(3, 136), from: local, bytes: 48, completion };
    assert_eq!(ops(Call::Put { dest: remote, source: 77, bytes: 48, pe: 3, completion: Deferred }), [put(Deferred)]);
    let get = Op::Get { to: DeviceAddress(BASE + 8), from: at(0, 136), bytes: 56, completion: Local };
    assert_eq!(ops(Call::Get { dest: BASE + 8, source: remote, bytes: 56, pe: 0, completion: Local }), [get]);
    for signal in [128, 184] {
        let call =
            Call::PutSignal { dest: remote, source: 77, bytes: 48, signal: BASE + signal, update: ADD.update, pe: 3 };
        assert_eq!(
            ops(call),
            [put(Remote), Op::Atomic { at: at(3, signal as usize), atomic: ADD, completion: Remote }]
        );
    }
    let wait = Op::Wait { at: at(1, 136), comparison: Comparison::Less, value: 4, sender: None };
    assert_eq!(ops(Call::SignalWait { signal: remote, comparison: Comparison::Less, value: 4 }), [wait]);
    assert_eq!(
        ops(Call::Atomic { dest: remote, atomic: ADD, pe: 2 }),
        [Op::Atomic { at: at(2, 136), atomic: ADD, completion: Local }]
    );
    assert_eq!([ops(Call::Fence), ops(Call::Quiet)], [[Op::Fence], [QUIET]]);
    assert_eq!(ops(Call::Put { dest: 0, source: 0, bytes: 0, pe: 0, completion: Local }), []);
    assert_eq!(ops(Call::Get { dest: 0, source: 0, bytes: 0, pe: 0, completion: Local }), []);
    let targets = [(4095, 3), (4096, 3), (0, 4), (0, -1)].map(|(offset, rank)| pe.0.target(BASE + offset, rank));
    assert_eq!(targets, [Some(at(3, 4095)), None, None, None]);
}

fn put(dest: u64, source: u64, bytes: usize, pe: i64) -> Call {
    Call::Put { dest, source, bytes, pe, completion: Local }
}

#[rstest]
#[case(put(BASE, 77, 8, 4), "PE 4 does not exist among 4 PEs")]
#[case(put(BASE, 77, 0, -1), "PE -1 does not exist among 4 PEs")]
#[case(put(BASE - 1, 77, 8, 0), "the destination 0xffffffff is not in this PE's symmetric heap")]
#[case(put(BASE, 0, 8, 0), "the source is a null pointer")]
#[case(put(BASE + 129, 77, 64, 0), "the destination of 64 bytes at offset 1 passes the end of the block of 64 bytes that was allocated at line 2")]
#[case(put(BASE, BASE + 64, 1, 0), "the source of 1 bytes at offset 64 passes the end of the block of 64 bytes that was allocated at line 1")]
#[case(put(BASE + 319, 77, 1, 0), "the destination lies in the block of 64 bytes that was allocated at line 3, which was freed at line 4")]
#[case(put(BASE + 320, 77, 1, 0), "the destination lies in no block of the heap")]
#[case(Call::Free { address: BASE + 256 }, "the address lies in the block of 64 bytes that was allocated at line 3, which was freed at line 4")]
#[case(Call::Free { address: BASE + 8 }, "the address is not the start of the block of 64 bytes that was allocated at line 1")]
#[case(Call::Atomic { dest: BASE + 4, atomic: ADD, pe: 0 }, "the word is not aligned to 8 bytes")]
#[case(Call::PutSignal { dest: BASE + 15, source: 77, bytes: 1, signal: BASE + 8, update: ADD.update, pe: 0 }, "the signal lies within the destination")]
#[case(Call::Barrier { team: 1 }, "1 is no team, or has been destroyed")]
#[case(Call::Sync { team: 1 }, "1 is no team, or has been destroyed")]
#[case(Call::TeamSize { team: 1 }, "1 is no team, or has been destroyed")]
#[case(Call::Split { parent: 1, start: 0, stride: 1, size: 1 }, "1 is no team, or has been destroyed")]
#[case(Call::Translate { from: 1, pe: 0, to: TEAM_WORLD }, "1 is no team, or has been destroyed")]
#[case(Call::Translate { from: TEAM_WORLD, pe: 0, to: 1 }, "1 is no team, or has been destroyed")]
#[case(Call::AllToAll { team: 1, dest: BASE, source: BASE, bytes: 1 }, "1 is no team, or has been destroyed")]
#[case(Call::Get { dest: 77, source: BASE, bytes: 0, pe: 4, completion: Local }, "PE 4 does not exist among 4 PEs")]
#[case(Call::Get { dest: 0, source: BASE, bytes: 8, pe: 0, completion: Local }, "the destination is a null pointer")]
#[case(Call::PutSignal { dest: BASE, source: 0, bytes: 1, signal: BASE + 8, update: ADD.update, pe: 0 }, "the source is a null pointer")]
#[case(Call::AllToAll { team: TEAM_INVALID, dest: BASE, source: BASE, bytes: 1 }, "the team is ROCSHMEM_TEAM_INVALID")]
#[case(Call::AllToAll { team: TEAM_WORLD, dest: BASE, source: 77, bytes: 1 }, "the source 0x4d is not in this PE's symmetric heap")]
#[case(Call::Broadcast { team: TEAM_WORLD, dest: BASE, source: BASE, bytes: 1, root: 4 }, "the root 4 is not among the team's 4 PEs")]
fn a_misuse_is_refused_and_reported(#[case] call: Call, #[case] cause: &str) {
    let mut pe = Pe::with_blocks();
    assert_eq!(pe.0.plan(call, [9, 0]).unwrap_err().cause(), cause);
    assert_eq!(pe.1.take(), [(Finding::Misuse, vec![11], format!("rank 11 at line 9: {cause}"))]);
}

#[test]
fn an_empty_heap_has_no_block() {
    assert_eq!(
        Pe::new(0, 8).0.plan(put(BASE, 77, 1, 0), [0; 2]).unwrap_err().cause(),
        "the destination lies in no block of the heap"
    );
}

#[test]
fn a_split_gives_its_members_a_team_if_there_can_be_one() {
    let mut pe = Pe::new(3, 8);
    let unsound = [[0, 1, 5], [3, 1, 0], [3, 0, 2], [-1, 2, 3], [3, i64::MAX, 2], [3, 1, -1]];
    assert_eq!(unsound.map(|triplet| pe.split(TEAM_WORLD, triplet)), [SPLIT_FAILED; 6]);
    assert!(pe.split(TEAM_WORLD, unsound[0]) < TEAM_INVALID, "no team has such a handle");
    assert_eq!([pe.split(TEAM_INVALID, [0, 1, 1]), pe.split(TEAM_WORLD, [0, 2, 2])], [SPLIT_FAILED, TEAM_INVALID]);
    assert_eq!([pe.split(TEAM_WORLD, [1, 2, 2]), pe.split(1, [1, 0, 1]), pe.split(1, [1, 0, 1])], [1, 2, SPLIT_FAILED]);
    assert_eq!(
        [TEAM_WORLD, 1, 2, TEAM_INVALID].map(|team| pe.plan(Call::TeamSize { team }).result.unwrap()),
        [4, 2, 1, -1]
    );
    let translations = [(0, 3, 1), (1, 0, 0), (2, 0, 1), (0, 2, 1), (1, 2, 0), (1, -1, 0), (-1, 0, 0), (0, 0, -1)];
    assert_eq!(
        translations.map(|(from, own, to)| pe.plan(Call::Translate { from, pe: own, to }).result.unwrap()),
        [1, 1, 1, -1, -1, -1, -1, -1]
    );
    [TEAM_WORLD, TEAM_INVALID, 2].into_iter().for_each(|team| drop(pe.plan(Call::DestroyTeam { team })));
    assert!(pe.0.plan(Call::DestroyTeam { team: 2 }, [0; 2]).is_err());
    assert_eq!(pe.split(TEAM_WORLD, [3, 1, 1]), 3);
}

#[test]
fn a_team_has_one_key_on_all_members_and_no_other_team_has_it() {
    let [first, second] = [1, 3].map(|rank| {
        let mut pe = Pe::new(rank, 8);
        [(); 2].map(|()| pe.split(TEAM_WORLD, [1, 2, 2])).map(|team| pe.key(team))
    });
    assert!(first == second && first[0] != first[1]);
}
