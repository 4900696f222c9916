//! A few ranks on fakes, so that a test reads as what each of them does.

use std::cell::Cell;
use std::future::poll_fn;
use std::sync::{Arc, LazyLock};
use std::task::Poll;
use std::time::Duration;

use futures_lite::future::or;
use ringlab_comm::polled::{self, Member};
use ringlab_comm::{AbortFlag, Buffers, Collective, DataType, Error, Operation, Platform, Result, Spec, UniqueId};
use ringlab_fake_base::{Executor, FakeOs, Stop, sleep};
use ringlab_fake_machine::{Fault, Lab, Machine, Process, Status};
use ringlab_fake_net::FakeNet;

pub(crate) const SECOND: Duration = Duration::from_secs(1);
/// The timeout of every cluster, and the grace that follows from it.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(10);
pub(crate) const GRACE: Duration = SECOND;
/// A story that takes more steps is spinning.
const STEPS_MAX: u32 = 100_000;

pub(crate) struct Cluster {
    pub(crate) lab: Lab,
    pub(crate) systems: Vec<FakeOs>,
    /// The rank whose process makes the unique id.
    pub(crate) id_maker: usize,
    pub(crate) assemble: Box<dyn Fn(&FakeOs) -> Platform>,
}

/// One process of a running cluster.
pub(crate) struct Rank {
    pub(crate) rank: usize,
    pub(crate) ranks: usize,
    pub(crate) id: UniqueId,
    pub(crate) platform: Platform,
    pub(crate) process: Process,
    pub(crate) abort: AbortFlag,
    /// When its story ended.
    end: Cell<Duration>,
}

/// How one rank's story ended, and when.
pub(crate) type Ending<T> = Option<(T, Duration)>;

/// The default machine, with one GPU and one NIC.
pub(crate) fn small_machine() -> Machine {
    let mut machine = Machine::default().with_gpus(1);
    machine.nics.truncate(1);
    machine
}

pub(crate) fn with_fake_net(os: &FakeOs) -> Platform {
    Platform::new(os.context()).with_net(Arc::new(FakeNet::new(os.process())))
}

pub(crate) fn with_sockets(os: &FakeOs) -> Platform {
    Platform::new(os.context())
}

impl Cluster {
    /// One rank for each entry, on that node.
    pub(crate) fn new(nodes: &[usize]) -> Self {
        Self::seeded(nodes, 0)
    }

    pub(crate) fn seeded(nodes: &[usize], seed: u64) -> Self {
        // Making a machine's files takes far longer than most stories.
        static SHARED: LazyLock<Arc<Machine>> = LazyLock::new(|| Arc::new(small_machine()));
        Self::on(SHARED.clone(), nodes, seed)
    }

    pub(crate) fn on(machine: impl Into<Arc<Machine>>, nodes: &[usize], seed: u64) -> Self {
        let lab = Lab::new(machine, seed);
        let systems = nodes.iter().map(|&node| FakeOs::new(&lab.spawn(node))).collect();
        Self { lab, systems, id_maker: 0, assemble: Box::new(with_fake_net) }.set("RINGLAB_TIMEOUT", "10")
    }

    pub(crate) fn set(self, name: &str, value: &str) -> Self {
        self.systems.iter().for_each(|os| _ = os.set_variable(name, value));
        self
    }

    pub(crate) fn set_on(self, rank: usize, name: &str, value: &str) -> Self {
        self.systems[rank].set_variable(name, value);
        self
    }

    pub(crate) fn using(self, assemble: impl Fn(&FakeOs) -> Platform + 'static) -> Self {
        Self { assemble: Box::new(assemble), ..self }
    }

    pub(crate) fn fault(self, text: &str) -> Self {
        plan(&self.lab, text);
        self
    }

    pub(crate) fn log(&self, rank: usize) -> String {
        self.systems[rank].diagnostics()
    }

    /// Tells each rank's story, and checks that nothing hung, leaked or broke a contract. A rank that was stopped has
    /// no ending.
    #[track_caller]
    pub(crate) fn timed<T>(&self, story: impl AsyncFn(&Rank) -> T) -> Vec<Ending<T>> {
        let platforms: Vec<_> = self.systems.iter().map(&self.assemble).collect();
        let (id, root) = polled::unique_id(&platforms[self.id_maker]).unwrap();
        let rank = |(rank, platform)| {
            let (ranks, process) = (self.systems.len(), self.lab.process(rank));
            Rank { rank, ranks, id, platform, process, abort: AbortFlag::new(), end: Cell::default() }
        };
        let ranks: Vec<Rank> = platforms.into_iter().enumerate().map(rank).collect();
        let mut executor = Executor::new(&self.lab);
        root.map(|root| executor.spawn(&ranks[self.id_maker].process, root.serve()));
        let tell = async |rank: &Rank| {
            let value = story(rank).await;
            rank.end.set(rank.process.now());
            value
        };
        let outputs: Vec<_> = ranks.iter().map(|rank| executor.spawn(&rank.process, tell(rank))).collect();
        let mut steps = 0..STEPS_MAX;
        assert_eq!(executor.run_until(|| steps.next().is_none()), Stop::Finished);
        assert!(executor.is_finished(), "a rank is spinning");
        drop(executor);
        let ending = |(rank, output): (Rank, ringlab_fake_base::Output<T>)| {
            output.take().filter(|_| rank.process.status() == Status::Running).zip(Some(rank.end.get()))
        };
        let endings = ranks.into_iter().zip(outputs).map(ending).collect();
        self.lab.assert_clean();
        endings
    }

    /// What the ranks that were not stopped end with.
    #[track_caller]
    pub(crate) fn run<T>(&self, story: impl AsyncFn(&Rank) -> T) -> Vec<T> {
        self.timed(story).into_iter().flatten().map(|(value, _)| value).collect()
    }

    /// Runs `work` between init and a barrier, and ends as a program would.
    #[track_caller]
    pub(crate) fn work<T>(&self, work: impl AsyncFn(&Rank, &mut Member) -> Result<T>) -> Vec<Result<T>> {
        self.run(async |rank| rank.work(&work).await)
    }

    /// Like [`Self::work`], where nothing may fail.
    #[track_caller]
    pub(crate) fn succeed<T>(&self, work: impl AsyncFn(&Rank, &mut Member) -> Result<T>) -> Vec<T> {
        self.work(work).into_iter().map(|result| result.unwrap_or_else(|error| panic!("{error}"))).collect()
    }

    /// Like [`Self::work`], where every rank that was not stopped must fail.
    #[track_caller]
    pub(crate) fn errors<T>(&self, work: impl AsyncFn(&Rank, &mut Member) -> Result<T>) -> Vec<Error> {
        self.work(work).into_iter().map(|result| result.err().expect("a rank succeeded")).collect()
    }
}

pub(crate) fn plan(lab: &Lab, text: &str) {
    lab.plan(Fault::parse(text, &[ringlab_fake_base::CALLS, ringlab_fake_net::CALLS].concat()).unwrap());
}

impl Rank {
    pub(crate) async fn init(&self) -> Result<Member> {
        Member::init(&self.platform, &self.id, self.rank, self.ranks, self.abort.clone()).await
    }

    pub(crate) async fn work<T>(&self, work: impl AsyncFn(&Rank, &mut Member) -> Result<T>) -> Result<T> {
        let mut member = self.init().await?;
        let result = async { Ok((work(self, &mut member).await?, barrier(&mut member).await?).0) }.await;
        match result {
            Ok(_) => member.destroy().await?,
            Err(_) => member.abort().await,
        }
        result
    }

    /// Does something else for a while, as the communicator's thread stands by.
    pub(crate) async fn idle(&self, member: &mut Member, span: Duration) {
        beside(member, sleep(&self.process, span)).await;
    }

    /// Freezes or dies on the spot.
    pub(crate) async fn stop(&self, status: Status) {
        self.process.stop(status);
        std::future::pending().await
    }

    /// How often this rank has made a call.
    pub(crate) fn uses(&self, call: &str) -> u64 {
        self.process.lab().calls(self.rank).get(call).copied().unwrap_or(0)
    }

    /// Fails the next use of a call on this rank.
    pub(crate) fn fail_next(&self, call: &str, effect: &str) {
        self.fail_several(1, call, effect);
    }

    pub(crate) fn fail_several(&self, count: u64, call: &str, effect: &str) {
        for nth in (1..=count).map(|ahead| self.uses(call) + ahead) {
            plan(self.process.lab(), &format!("{call}@{}#{nth}={effect}", self.rank));
        }
    }
}

/// Serves a member that is in no call while something else goes on.
pub(crate) async fn beside<T>(member: &mut Member, work: impl Future<Output = T>) -> T {
    let service = poll_fn(|_| {
        member.service();
        Poll::Pending
    });
    or(service, work).await
}

pub(crate) async fn barrier(member: &mut Member) -> Result<()> {
    member.run(&[Operation::barrier()]).await
}

/// Sums `count` copies of `value` over all ranks.
pub(crate) async fn sum(member: &mut Member, value: i32, count: usize) -> Result<Vec<i32>> {
    collective(member, Spec::new(Collective::AllReduce, count, DataType::I32), &vec![value; count], count).await
}

pub(crate) async fn collective(
    member: &mut Member,
    spec: Spec,
    input: &[i32],
    output_count: usize,
) -> Result<Vec<i32>> {
    let (input, mut output) = (bytes(input), vec![0xee; output_count * 4]);
    member.run(&[Operation::collective(spec, Buffers::separate(&input, &mut output))]).await?;
    Ok(numbers(&output))
}

pub(crate) fn bytes(numbers: &[i32]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_ne_bytes()).collect()
}

pub(crate) fn numbers(bytes: &[u8]) -> Vec<i32> {
    bytes.as_chunks().0.iter().map(|bytes| i32::from_ne_bytes(*bytes)).collect()
}

/// Checks that there are `count` errors, each of this kind and with these words in its cause.
#[track_caller]
pub(crate) fn assert_all(errors: &[Error], count: usize, kind: ringlab_comm::ErrorKind, words: &str) {
    assert_eq!(errors.len(), count, "{errors:?}");
    for error in errors {
        assert!(
            error.kind() == kind && error.cause().contains(words),
            "not {kind:?} with {words:?}: {:?} {error}",
            error.kind()
        );
    }
}
