//! What each call costs: the memory that it touches, and what it allocates.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::atomic::Ordering;

use ringlab_fifo::Protocol::{self, Ll, Ll128, Simple};
use ringlab_fifo::{Capacities, Consumer, Inbound, Layout, Memory, Outbound, Producer, Region, Span};
use ringlab_testkit::allocations;
use rstest::rstest;

use crate::support::{block, mixed, pair, receive, send, tag};

/// A block that lists every access.
#[derive(Clone)]
struct Watched {
    region: Region,
    log: Rc<RefCell<Vec<String>>>,
}

impl Watched {
    fn new(layout: Layout) -> Self {
        Self { region: block(layout.total_bytes()), log: Rc::default() }
    }

    fn note(&self, access: &str, offset: usize, len: usize) {
        self.log.borrow_mut().push(format!("{access} {offset}..{}", offset + len));
    }
}

impl Memory for Watched {
    fn size_bytes(&self) -> usize {
        self.region.size_bytes()
    }

    fn load(&self, offset: usize, order: Ordering) -> u64 {
        self.note("load", offset, 8);
        self.region.load(offset, order)
    }

    fn store(&self, offset: usize, value: u64, order: Ordering) {
        self.note("store", offset, 8);
        self.region.store(offset, value, order);
    }

    fn bytes(&self, span: Span) -> &[u8] {
        self.note("read", span.offset, span.len);
        self.region.bytes(span)
    }

    fn bytes_mut(&mut self, span: Span) -> &mut [u8] {
        self.note("write", span.offset, span.len);
        self.region.bytes_mut(span)
    }

    fn prefetch(&self, offset: usize) {
        self.note("prefetch", offset, 64);
        self.region.prefetch(offset);
    }
}

fn watched(layout: Layout) -> (Producer<Watched>, Consumer<Watched>, Rc<RefCell<Vec<String>>>) {
    let memory = Watched::new(layout);
    (Producer::new(memory.clone(), layout), Consumer::new(memory.clone(), layout), memory.log)
}

#[test]
fn making_an_end_touches_nothing() {
    assert!(watched(mixed()).2.take().is_empty());
    let layout = Layout::single(Simple, 8);
    let memory = Watched::new(layout);
    let _ends = (Inbound::new(memory.clone(), layout), Outbound::new(memory.clone(), layout));
    assert!(memory.log.take().is_empty());
}

#[test]
fn eight_bytes_by_ll_take_one_cache_line_and_nothing_else() {
    let (mut producer, mut consumer, log) = watched(mixed());
    assert!(send(&mut producer, Ll, 0, 8));
    assert_eq!(log.take(), ["write 264..320", "store 256..264"]);
    assert!(receive(&mut consumer, Ll, 0, 8));
    assert_eq!(log.take(), ["load 256..264", "read 264..320", "store 0..8"]);
}

#[test]
fn the_simple_doorbells_share_one_line_away_from_the_head() {
    let (mut producer, _, log) = watched(mixed());
    assert!((0..8).all(|seed| send(&mut producer, Simple, seed, 8)));
    let stores = Vec::from_iter(log.take().into_iter().filter(|access| access.starts_with("store")));
    assert_eq!(stores, Vec::from_iter((128..192).step_by(8).map(|offset| format!("store {offset}..{}", offset + 8))));
}

#[test]
fn the_producer_reads_the_head_only_when_out_of_credit() {
    let (mut producer, mut consumer, log) = watched(mixed());
    let reads_head = |&seed: &u64| {
        assert!(send(&mut producer, Ll, seed, 8) && receive(&mut consumer, Ll, seed, 8));
        log.take().contains(&"load 0..8".to_owned())
    };
    assert_eq!(Vec::from_iter((0..25).filter(reads_head)), [8, 16, 24]);
}

#[test]
fn an_idle_consumer_reads_one_word_for_each_protocol_present() {
    let (_, mut consumer, log) = watched(Layout::new(Capacities { simple: 8, ll: 8, ll128: 0 }));
    assert_eq!(consumer.peek(), Ok(None));
    assert_eq!(log.take(), ["load 256..264", "load 128..136"]);
}

#[rstest]
#[case(0, 1)]
#[case(1, 2)]
#[case(64, 2)]
#[case(65, 3)]
#[case(448, 8)]
#[case(1000, 8)]
fn anticipating_fetches_the_first_lines_of_the_next_slot(#[case] bytes: usize, #[case] lines: usize) {
    let (mut producer, mut consumer, log) = watched(Layout::single(Simple, 1000));
    assert!(send(&mut producer, Simple, 0, 8) && receive(&mut consumer, Simple, 0, 8));
    log.take();
    consumer.prefetch(bytes);
    let starts = (256 + 1152..).step_by(64).take(lines);
    assert_eq!(log.take(), Vec::from_iter(starts.map(|start| format!("prefetch {start}..{}", start + 64))));
}

#[test]
fn a_message_is_current_from_the_poll_that_finds_it_to_its_release() {
    let (mut producer, mut consumer, log) = watched(mixed());
    assert_eq!(consumer.poll(), Ok(false));
    assert!(send(&mut producer, Ll, 3, 8) && consumer.current().is_none());
    assert_eq!(consumer.poll(), Ok(true));
    log.take();
    assert_eq!((consumer.poll(), consumer.current().map(|message| message.tag)), (Ok(true), Some(tag(3))));
    assert!(log.take().is_empty());
    consumer.release();
    assert_eq!(consumer.current(), None);
}

#[global_allocator]
static ALLOCATOR: allocations::Counting = allocations::Counting;

#[rstest]
fn no_message_allocates(#[values(Ll, Ll128, Simple)] protocol: Protocol) {
    let at_start = allocations::count();
    let (mut producer, mut consumer, _) = pair(Layout::single(protocol, 4096));
    let once_made = allocations::count();
    assert!(once_made > at_start, "the counter works");
    for len in [0, 8, 1000, 4096, 1] {
        assert!(producer.send(protocol, tag(0), &[7; 4096][..len]));
        assert_eq!(consumer.peek().unwrap().unwrap().payload.len(), len);
        consumer.release();
    }
    assert_eq!(allocations::count(), once_made);
}
