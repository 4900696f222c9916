use ringlab_fake_base::block_on;
use ringlab_fake_gpu::{Dma, FakeGpu, Kind, QUEUE_DEPTH, Refusal, StreamId, Work};
use ringlab_fake_machine::{Lab, Machine, Status};

fn gpu_of(machine: Machine) -> (Lab, FakeGpu, StreamId) {
    let lab = Lab::new(machine, 0);
    let gpu = FakeGpu::new(&lab.spawn(0));
    let stream = StreamId::Created(gpu.create_stream(0, true));
    (lab, gpu, stream)
}

#[test]
fn work_takes_virtual_time_and_wakes_its_process() {
    let (lab, gpu, stream) = gpu_of(Machine::default());
    let to = gpu.allocate(0, 8, Kind::Device).unwrap();
    gpu.enqueue(stream, Work::Fill { to, pattern: [1; 4], bytes: 8 }).unwrap();
    gpu.enqueue(StreamId::Default(0), Work::Fill { to, pattern: [2; 4], bytes: 4 }).unwrap();
    assert_eq!((gpu.is_idle(stream), gpu.peek(to, 1)), (Ok(false), vec![0xcd]));
    let filled = std::future::poll_fn(|_| {
        if gpu.peek(to, 8) == [2, 2, 2, 2, 1, 1, 1, 1] { ().into() } else { std::task::Poll::Pending }
    });
    block_on(gpu.process(), gpu.drive(filled));
    assert!(lab.now().as_micros() >= 2);
}

#[test]
fn whatever_would_block_for_ever_behind_a_wait_is_a_misuse() {
    let (lab, gpu, stream) = gpu_of(Machine::default());
    let (word, memory) = (gpu.allocate(0, 8, Kind::Signal).unwrap(), gpu.allocate(0, 8, Kind::Device).unwrap());
    gpu.poke(word, &[0; 8]);
    let wait = || gpu.enqueue(stream, Work::WaitWord { word, value: 1 });
    assert!((0..QUEUE_DEPTH).all(|_| wait().is_ok()));
    assert_eq!([wait(), gpu.synchronize(stream), gpu.free(memory, &[Kind::Device])], [Err(Refusal::Deadlock); 3]);
    gpu.fault(0);
    assert_eq!((gpu.is_idle(stream), lab.misuses().len()), (Err(Refusal::Faulted), 3));
}

#[test]
fn memory_is_counted_against_the_card_and_every_range_is_checked() {
    let (lab, gpu, stream) = gpu_of(Machine::default());
    let (other, size) = (FakeGpu::new(&lab.spawn(0)), lab.machine().gpus[0].memory as usize);
    let theirs = other.allocate(0, size - 4096, Kind::Device).unwrap();
    let own = gpu.allocate(0, 8, Kind::Device).unwrap();
    assert_eq!(gpu.allocate(0, 1, Kind::Device), Err(Refusal::OutOfMemory));
    for (to, bytes) in [(theirs, 1), (own + 1, 8)] {
        assert_eq!(gpu.enqueue(stream, Work::Fill { to, pattern: [0; 4], bytes }), Err(Refusal::InvalidValue));
    }
    other.process().stop(Status::Crashed);
    assert_eq!((gpu.used_bytes(0), lab.misuses().len()), (4096, 2));
}

#[test]
fn a_nics_write_shows_after_a_flush_or_a_wait_for_its_flag() {
    for needs_flush in [true, false] {
        let mut machine = Machine::default();
        machine.gpus[0].needs_flush = needs_flush;
        let (lab, gpu, stream) = gpu_of(machine);
        let at = gpu.allocate(0, 16, Kind::Device).unwrap();
        let pin = Dma::new(gpu.process()).pin(at, 16).unwrap();
        pin.write(at, &[1]);
        pin.write_flag(at + 8, 1);
        pin.write(at + 1, &[2]);
        assert_eq!(gpu.peek(at, 2), if needs_flush { [0xcd; 2] } else { [1, 2] });
        gpu.enqueue(stream, Work::WaitWord { word: at + 8, value: 1 }).and(gpu.synchronize(stream)).unwrap();
        assert_eq!(gpu.peek(at, 2), if needs_flush { [1, 0xcd] } else { [1, 2] });
        pin.flush();
        assert_eq!(gpu.peek(at, 2), [1, 2]);
        gpu.free(at, &[Kind::Device]).unwrap();
        assert_eq!(lab.misuses()[0].message, "released a device allocation that a NIC still has registered");
    }
}
