//! Choosing a provider, and checking a connection's setup.

use std::sync::{Arc, Mutex};

use ringlab_base::{Context, ErrorKind, Result};
use ringlab_fake_machine::Machine;
use ringlab_fifo::Protocol;
use ringlab_net::seam::{
    DeviceHandle, InitConfig, ListenComm, ListenHandle, Net, Offload, Properties, Provider, RecvComm, SendComm,
};
use ringlab_net::{Config, Setup, Transport};
use rstest::rstest;

use crate::support::{Via, World, failure};

/// A provider that only describes itself, and writes down its calls.
#[derive(Clone)]
struct StubProvider {
    name: &'static str,
    offloads: Vec<Offload>,
    calls: Arc<Mutex<Vec<String>>>,
}

fn stub(name: &'static str, offloads: &[Offload]) -> Arc<StubProvider> {
    Arc::new(StubProvider { name, offloads: offloads.to_vec(), calls: Arc::default() })
}

impl Provider for StubProvider {
    fn name(&self) -> &str {
        self.name
    }

    fn init(&self, _: &Context, config: &InitConfig) -> Result<Box<dyn Net>> {
        self.calls
            .lock()
            .unwrap()
            .push(format!("init {} {:?} {:?}", config.comm_id, config.traffic_class, config.towards));
        Ok(Box::new(self.clone()))
    }
}

impl Net for StubProvider {
    fn devices(&self) -> Result<usize> {
        Ok(self.offloads.len())
    }

    fn properties(&self, device: usize) -> Result<Properties> {
        let mut properties = Properties::default();
        (properties.offload, properties.max_p2p_bytes) = (self.offloads[device], 1 << 20);
        Ok(properties)
    }

    fn listen(&self, _: usize, _: &mut ListenHandle) -> Result<Box<dyn ListenComm>> {
        Ok(Box::new(self.clone()))
    }

    fn connect(
        &self,
        _: usize,
        _: &mut ListenHandle,
        _: Option<&mut DeviceHandle>,
    ) -> Result<Option<Box<dyn SendComm>>> {
        unreachable!("no test connects through a sketch")
    }

    fn finalize(self: Box<Self>) -> Result<()> {
        self.calls.lock().unwrap().push("finalize".into());
        Ok(())
    }
}

impl ListenComm for StubProvider {
    fn accept(&mut self, handle: Option<&mut DeviceHandle>) -> Result<Option<Box<dyn RecvComm>>> {
        self.calls.lock().unwrap().push(format!("accept {:?}", handle.map(|handle| handle.offload)));
        Ok(None)
    }

    fn close(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

fn open(world: &World, providers: &[Arc<dyn Provider>], net_name: Option<&str>) -> Result<Transport> {
    let mut config = Config::default();
    config.net_name = net_name.map(str::to_owned);
    Transport::open(&world.os[0].context(), providers, config)
}

#[rstest]
#[case(None, None, "First")]
#[case(Some("SECOND"), None, "Second")]
#[case(None, Some("second"), "Second")]
#[case(Some("socket"), Some("Second"), "Socket")]
fn the_first_provider_with_the_wanted_name_wins(
    #[case] variable: Option<&str>,
    #[case] net_name: Option<&str>,
    #[case] winner: &str,
) {
    let world = World::new(0);
    variable.map(|name| world.set("NCCL_NET", name));
    let providers = [stub("First", &[Offload::HOST]), stub("Second", &[Offload::HOST])];
    assert_eq!(open(&world, &providers.clone().map(|own| own as _), net_name).unwrap().name(), winner);
    assert!(world.logged(0, &format!("INFO Using network {winner}")));
    assert!(providers.iter().all(|own| own.calls.lock().unwrap().is_empty() == (own.name != winner)));
}

#[test]
fn a_provider_is_told_about_the_communicator_and_finalised_once() {
    let (provider, mut config) = (stub("Own", &[Offload::HOST; 3]), Config::default());
    (config.comm_id, config.traffic_class, config.towards) = (7, Some(3), Some([10, 0, 0, 9].into()));
    let transport = Transport::open(&World::new(0).os[0].context(), &[provider.clone() as _], config).unwrap();
    assert_eq!(transport.devices().len(), 3);
    transport.close().unwrap();
    assert_eq!(*provider.calls.lock().unwrap(), ["init 7 Some(3) Some(10.0.0.9)", "finalize"]);
}

#[rstest]
#[case(&[], Some("it has no device"))]
#[case(&[Offload::UNPACK], None)]
#[case(&[Offload { kind: 0, version: 9 }, Offload { kind: 2, version: 0 }], None)]
#[case(&[Offload { kind: 1, version: 6 }], Some("its offload, type 1 version 6, is unknown"))]
#[case(&[Offload { kind: 2, version: 7 }], Some("its offload, type 2 version 7, is unknown"))]
fn a_provider_that_cannot_serve_is_finalised_and_skipped(#[case] offloads: &[Offload], #[case] why: Option<&str>) {
    let (world, provider) = (World::new(0), stub("Own", offloads));
    let transport = open(&world, &[provider.clone() as _], None).unwrap();
    assert_eq!(transport.name(), if why.is_some() { "Socket" } else { "Own" });
    assert_eq!(provider.calls.lock().unwrap().len(), 1 + why.iter().len());
    assert!(why.is_none_or(|why| world.logged(0, &format!("WARN NET/Own cannot be used: {why}"))));
}

#[rstest]
fn a_plugin_that_fails_to_start_gives_way_to_sockets(#[values("init", "devices", "getProperties")] call: &str) {
    let world = World::new(0);
    let (fake, _) = world.fault(&format!("net.{call}=error")).provider(0, Via::Fake);
    assert_eq!(open(&world, &[fake], None).unwrap().name(), "Socket");
    assert!(world.logged(0, &format!("WARN NET/Fake cannot be used: net.{call} failed")));
    world.lab.assert_clean();
}

#[rstest]
#[case(Some("IB"), "no net provider named IB works: Own has another name; Socket has another name")]
#[case(Some("Own"), "no net provider named Own works: Own failed: it has no device; Socket has another name")]
#[case(None, "no net provider works: Own failed: it has no device; Socket failed: NCCL_SOCKET_IFNAME=zz matches no")]
fn with_no_winner_the_error_says_why_each_lost(#[case] net_name: Option<&str>, #[case] start: &str) {
    let error = failure(open(World::new(0).set("NCCL_SOCKET_IFNAME", "zz"), &[stub("Own", &[])], net_name));
    assert!(error.kind() == ErrorKind::InvalidUsage && error.cause().starts_with(start), "{error}");
}

#[rstest]
#[case(Machine::default(), None, Some("WARN"))]
#[case(Machine::default(), Some("Socket"), Some("INFO"))]
#[case(Machine::bare(), None, None)]
fn sockets_on_a_host_with_rdma_are_reported(
    #[case] machine: Machine,
    #[case] net_name: Option<&str>,
    #[case] level: Option<&str>,
) {
    let world = World::on(machine, 0);
    open(&world, &[], net_name).unwrap();
    let text = "NET/Socket leaves the RDMA NICs idle (8 of make MLX at 400 Gbit/s); a net plugin can drive them";
    let found = world.log(0).into_iter().find(|line| line.contains("RDMA"));
    assert_eq!(found, level.map(|level| format!("{level} {text}")));
}

#[rstest]
#[case("ERROR", Via::Socket)]
#[case("INFO", Via::Fake)]
fn nics_are_not_counted_for_nothing(#[case] level: &str, #[case] via: Via) {
    let world = World::new(0);
    world.set("NCCL_DEBUG", level).open(0, via).unwrap();
    assert_eq!(world.count(0, "opendir"), 0);
}

#[rstest]
fn a_failure_to_finalise_is_returned_or_else_logged(#[values(true, false)] is_dropped: bool) {
    let world = World::new(0);
    let transport = world.fault("net.finalize=error").open(0, Via::Fake).unwrap();
    if is_dropped {
        drop(transport);
    } else {
        assert_eq!(transport.close().unwrap_err().operation(), Some("net.finalize"));
    }
    assert_eq!(world.logged(0, "WARN NET/Fake: net.finalize: "), is_dropped);
    world.lab.assert_clean();
}

#[rstest]
#[case(7, 1, 65, None)]
#[case(0, 1 << 29, 1 << 40, None)]
#[case(8, 1, 65, Some((ErrorKind::InvalidArgument, "Fake has no device 8")))]
#[case(0, 0, 65, Some((ErrorKind::InvalidArgument, "a slot holds 1 to 536870912 bytes, not 0")))]
#[case(0, (1 << 29) + 1, 1 << 40, Some((ErrorKind::InvalidArgument, "a slot holds 1 to 536870912 bytes, not 536870913")))]
#[case(0, 1, 64, Some((ErrorKind::InvalidUsage, "a slot takes 65 bytes, but Fake sends at most 64")))]
#[case(0, 1, 1, Some((ErrorKind::InvalidUsage, "a slot takes 65 bytes, but Fake sends at most 1")))]
#[case(0, 1, 0, Some((ErrorKind::Internal, "Fake gives maxP2pBytes as 0, which is not 1 byte to 1 TiB")))]
#[case(0, 1, (1 << 40) + 1, Some((ErrorKind::Internal, "Fake gives maxP2pBytes as 1099511627777, which is not 1 byte to 1 TiB")))]
fn both_ends_check_their_setup(
    #[case] device: usize,
    #[case] capacity: usize,
    #[case] bytes_max: usize,
    #[case] expected: Option<(ErrorKind, &str)>,
) {
    let world = World::prompt(|traits| traits.message_bytes_max = bytes_max);
    let (transport, mut setup) = (world.open(0, Via::Fake).unwrap(), Setup::new(0, 1, Protocol::Simple, capacity));
    setup.device = device;
    let connect_info = (format!("Simple slots of {capacity} bytes over Fake"), 0_usize, [[0_u8; 32]; 4]);
    for error in
        [transport.listen(&setup).err(), transport.connect(&setup, postcard::to_allocvec(&connect_info).unwrap()).err()]
    {
        assert_eq!(error.as_ref().map(|error| (error.kind(), error.cause())), expected);
    }
}

#[rstest]
#[case(Via::Fake, Protocol::Ll, 64, "LL slots of 64 bytes over Fake")]
#[case(Via::Fake, Protocol::Simple, 65, "Simple slots of 65 bytes over Fake")]
#[case(Via::Socket, Protocol::Simple, 64, "Simple slots of 64 bytes over Socket")]
fn ends_that_disagree_are_both_named(
    #[case] via: Via,
    #[case] protocol: Protocol,
    #[case] capacity: usize,
    #[case] terms: &str,
) {
    let world = World::new(0);
    let (_accepting, handle) = world.open(1, via).unwrap().listen(&Setup::new(5, 3, protocol, capacity)).unwrap();
    let error = failure(world.open(0, Via::Fake).unwrap().connect(&Setup::new(3, 5, Protocol::Simple, 64), handle));
    assert_eq!(error.cause(), format!("rank 3 sends Simple slots of 64 bytes over Fake, but rank 5 receives {terms}"));
    assert_eq!(error.kind(), ErrorKind::InvalidUsage);
}

#[test]
fn a_handle_that_is_cut_short_is_refused() {
    let world = World::new(0);
    let (transport, setup) = (world.open(0, Via::Fake).unwrap(), Setup::new(0, 1, Protocol::Ll, 8));
    let (_accepting, handle) = transport.listen(&setup).unwrap();
    for bytes in 0..handle.len() {
        let error = failure(transport.connect(&setup, &handle[..bytes]));
        assert_eq!(error.to_string(), "rank 0: net.connect: the handle from rank 1 is damaged");
    }
}

#[test]
fn the_parameters_have_upstreams_defaults() {
    let listed = ringlab_net::PARAMETERS.iter().filter_map(|param| Some((param.name(), param.default_integer()?)));
    let others: Vec<_> = listed.filter(|&(_, default)| default != 0).collect();
    let expected = [
        ("NCCL_CROSS_NIC", 2),
        ("RCCL_AINIC_ROCE", -1),
        ("NCCL_NET_SHARED_BUFFERS", -2),
        ("NCCL_NET_SHARED_COMMS", 1),
        ("NCCL_GDRCOPY_SYNC_ENABLE", 1),
        ("NCCL_LOCAL_REGISTER", 1),
        ("NCCL_GRAPH_REGISTER", 1),
    ];
    assert_eq!(others, expected);
}

#[test]
fn the_device_handle_that_is_lent_to_accept_names_its_offload() {
    let (world, provider) = (World::new(0), stub("Own", &[Offload::UNPACK]));
    let transport = open(&world, &[provider.clone() as _], None).unwrap();
    let (mut accepting, _) = transport.listen(&Setup::new(1, 0, Protocol::Simple, 64)).unwrap();
    assert!(accepting.poll().unwrap().is_none());
    assert_eq!(provider.calls.lock().unwrap()[1], format!("accept {:?}", Some(Offload::UNPACK)));
}
