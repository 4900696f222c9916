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

/// One second.
pub const SECOND: Duration = Duration::from_secs(1);
/// The timeout of every cluster.
pub const TIMEOUT: Duration = Duration::from_secs(10);
/// The grace that follows from that timeout.
pub const GRACE: Duration = SECOND;
/// A test that takes more steps is spinning.
const STEPS_MAX: u32 = 100_000;

/// Processes that have not started.
pub struct Cluster {
    /// The lab that the processes run in.
    pub lab: Lab,
    /// The processes' operating systems, by rank.
    pub systems: Vec<FakeOs>,
    /// The rank whose process makes the unique id.
    pub id_maker: usize,
    /// Makes a process's platform.
    pub assemble: Box<dyn Fn(&FakeOs) -> Platform>,
}

/// One process of a running cluster.
pub struct Rank {
    /// The process's rank.
    pub rank: usize,
    /// The number of ranks.
    pub ranks: usize,
    /// The unique id.
    pub id: UniqueId,
    /// The rank's platform.
    pub platform: Platform,
    /// The rank's process.
    pub process: Process,
    /// The abort flag of the rank's communicator.
    pub abort: AbortFlag,
    /// When the rank's test body returned.
    end: Cell<Duration>,
}

/// What one rank's test body returned, and when.
pub type Ending<T> = Option<(T, Duration)>;

/// The default machine, with one GPU and one NIC.
pub fn small_machine() -> Machine {
    let mut machine = Machine::default().with_gpus(1);
    machine.nics.truncate(1);
    machine
}

/// A platform with the fake net plugin.
pub fn with_fake_net(os: &FakeOs) -> Platform {
    Platform::new(os.context()).with_net(Arc::new(FakeNet::new(os.process())))
}

/// A platform with only sockets between hosts.
pub fn with_sockets(os: &FakeOs) -> Platform {
    Platform::new(os.context())
}

impl Cluster {
    /// One rank for each entry, on that node.
    pub fn new(nodes: &[usize]) -> Self {
        Self::seeded(nodes, 0)
    }

    /// As [`Self::new`], under a seed.
    pub fn seeded(nodes: &[usize], seed: u64) -> Self {
        // Making a machine's files takes far longer than most tests.
        static SHARED: LazyLock<Arc<Machine>> = LazyLock::new(|| Arc::new(small_machine()));
        Self::on(SHARED.clone(), nodes, seed)
    }

    /// As [`Self::seeded`], on another machine.
    pub fn on(machine: impl Into<Arc<Machine>>, nodes: &[usize], seed: u64) -> Self {
        let lab = Lab::new(machine, seed);
        let systems = nodes.iter().map(|&node| FakeOs::new(&lab.spawn(node))).collect();
        Self { lab, systems, id_maker: 0, assemble: Box::new(with_fake_net) }.set("RINGLAB_TIMEOUT", "10")
    }

    /// Sets a variable on every rank.
    pub fn set(self, name: &str, value: &str) -> Self {
        self.systems.iter().for_each(|os| _ = os.set_variable(name, value));
        self
    }

    /// Sets a variable on one rank.
    pub fn set_on(self, rank: usize, name: &str, value: &str) -> Self {
        self.systems[rank].set_variable(name, value);
        self
    }

    /// Sets how platforms are made.
    pub fn using(self, assemble: impl Fn(&FakeOs) -> Platform + 'static) -> Self {
        Self { assemble: Box::new(assemble), ..self }
    }

    /// Plans a fault.
    pub fn fault(self, text: &str) -> Self {
        plan(&self.lab, text);
        self
    }

    /// What a rank has written to standard error.
    pub fn log(&self, rank: usize) -> String {
        self.systems[rank].diagnostics()
    }

    /// Runs `body` on each rank, and checks that nothing hung, leaked or broke a contract. A rank that was stopped has
    /// no ending.
    #[track_caller]
    pub fn timed<T>(&self, body: impl AsyncFn(&Rank) -> T) -> Vec<Ending<T>> {
        let platforms: Vec<_> = self.systems.iter().map(&self.assemble).collect();
        let (id, root) = polled::unique_id(&platforms[self.id_maker]).unwrap();
        let rank = |(rank, platform)| {
            let (ranks, process) = (self.systems.len(), self.lab.process(rank));
            Rank { rank, ranks, id, platform, process, abort: AbortFlag::new(), end: Cell::default() }
        };
        let ranks: Vec<Rank> = platforms.into_iter().enumerate().map(rank).collect();
        let mut executor = Executor::new(&self.lab);
        root.map(|root| executor.spawn(&ranks[self.id_maker].process, root.serve()));
        let run_body = async |rank: &Rank| {
            let value = body(rank).await;
            rank.end.set(rank.process.now());
            value
        };
        let outputs: Vec<_> = ranks.iter().map(|rank| executor.spawn(&rank.process, run_body(rank))).collect();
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
    pub fn run<T>(&self, body: impl AsyncFn(&Rank) -> T) -> Vec<T> {
        self.timed(body).into_iter().flatten().map(|(value, _)| value).collect()
    }

    /// Runs `work` between init and a barrier, and ends as a program would.
    #[track_caller]
    pub fn work<T>(&self, work: impl AsyncFn(&Rank, &mut Member) -> Result<T>) -> Vec<Result<T>> {
        self.run(async |rank| rank.work(&work).await)
    }

    /// Like [`Self::work`], where nothing may fail.
    #[track_caller]
    pub fn succeed<T>(&self, work: impl AsyncFn(&Rank, &mut Member) -> Result<T>) -> Vec<T> {
        self.work(work).into_iter().map(|result| result.unwrap_or_else(|error| panic!("{error}"))).collect()
    }

    /// Like [`Self::work`], where every rank that was not stopped must fail.
    #[track_caller]
    pub fn errors<T>(&self, work: impl AsyncFn(&Rank, &mut Member) -> Result<T>) -> Vec<Error> {
        self.work(work).into_iter().map(|result| result.err().expect("a rank succeeded")).collect()
    }
}

/// Plans a fault of the operating system or the network.
pub fn plan(lab: &Lab, text: &str) {
    lab.plan(Fault::parse(text, &[ringlab_fake_base::CALLS, ringlab_fake_net::CALLS].concat()).unwrap());
}

impl Rank {
    /// Joins the communicator.
    pub async fn init(&self) -> Result<Member> {
        Member::init(&self.platform, &self.id, self.rank, self.ranks, self.abort.clone()).await
    }

    /// Runs `work` between init and a barrier, and ends as a program would.
    pub async fn work<T>(&self, work: impl AsyncFn(&Rank, &mut Member) -> Result<T>) -> Result<T> {
        let mut member = self.init().await?;
        let result = async { Ok((work(self, &mut member).await?, barrier(&mut member).await?).0) }.await;
        match result {
            Ok(_) => member.destroy().await?,
            Err(_) => member.abort().await,
        }
        result
    }

    /// Sleeps for `span`, while the member is serviced as the communicator's thread would.
    pub async fn idle(&self, member: &mut Member, span: Duration) {
        beside(member, sleep(&self.process, span)).await;
    }

    /// Freezes or kills the rank's process at once.
    pub async fn stop(&self, status: Status) {
        self.process.stop(status);
        std::future::pending().await
    }

    /// How often this rank has made a call.
    pub fn uses(&self, call: &str) -> u64 {
        self.process.lab().calls(self.rank).get(call).copied().unwrap_or(0)
    }

    /// Fails the next use of a call on this rank.
    pub fn fail_next(&self, call: &str, effect: &str) {
        self.fail_several(1, call, effect);
    }

    /// Fails the next uses of a call on this rank.
    pub fn fail_several(&self, count: u64, call: &str, effect: &str) {
        for nth in (1..=count).map(|ahead| self.uses(call) + ahead) {
            plan(self.process.lab(), &format!("{call}@{}#{nth}={effect}", self.rank));
        }
    }
}

/// Runs `work`, and meanwhile services a member that is in no call.
pub async fn beside<T>(member: &mut Member, work: impl Future<Output = T>) -> T {
    let service = poll_fn(|_| {
        member.service();
        Poll::Pending
    });
    or(service, work).await
}

/// Runs a barrier.
pub async fn barrier(member: &mut Member) -> Result<()> {
    member.run(&[Operation::barrier()]).await
}

/// Sums `count` copies of `value` over all ranks.
pub async fn sum(member: &mut Member, value: i32, count: usize) -> Result<Vec<i32>> {
    collective(member, Spec::new(Collective::AllReduce, count, DataType::I32), &vec![value; count], count).await
}

/// Runs a collective on integers, and gives its output.
pub async fn collective(member: &mut Member, spec: Spec, input: &[i32], output_count: usize) -> Result<Vec<i32>> {
    let (input, mut output) = (bytes(input), vec![0xee; output_count * 4]);
    member.run(&[Operation::collective(spec, Buffers::separate(&input, &mut output))]).await?;
    Ok(numbers(&output))
}

/// The bytes of some integers.
pub fn bytes(numbers: &[i32]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_ne_bytes()).collect()
}

/// The integers in some bytes.
pub fn numbers(bytes: &[u8]) -> Vec<i32> {
    bytes.as_chunks().0.iter().map(|bytes| i32::from_ne_bytes(*bytes)).collect()
}

/// Checks that there are `count` errors, each of this kind and with these words in its cause.
#[track_caller]
pub fn assert_all(errors: &[Error], count: usize, kind: ringlab_comm::ErrorKind, words: &str) {
    assert_eq!(errors.len(), count, "{errors:?}");
    for error in errors {
        assert!(
            error.kind() == kind && error.cause().contains(words),
            "not {kind:?} with {words:?}: {:?} {error}",
            error.kind()
        );
    }
}
