//! Which RDMA NICs a host has.

use ringlab_fake_machine::Machine;
use ringlab_net::{NicMake, Nics};
use rstest::rstest;

use crate::support::{World, assert_write_errors_are_passed_on};

type Ids = (&'static str, &'static str);

const MLX: Ids = ("0x15b3", "0x1021");
const AINIC: Ids = ("0x1dd8", "0x1002");
const BNXT2: Ids = ("0x14e4", "0x1760");
const OTHER: Ids = ("0x8086", "0x159b");

/// A host with NICs named `nic0`, `nic1` and so on, each with one port at 100 Gbit/s.
fn host(nics: &[Ids]) -> World {
    let world = World::on(Machine::bare(), 0);
    for (index, (vendor, device)) in nics.iter().enumerate() {
        write(&world, &format!("nic{index}/device/vendor"), vendor);
        write(&world, &format!("nic{index}/device/device"), device);
        write(&world, &format!("nic{index}/ports/1/rate"), "100 Gb/sec (4X EDR)");
    }
    world
}

fn write(world: &World, path: &str, line: &str) {
    world.os[0].set_file(format!("/sys/class/infiniband/{path}"), format!("{line}\n"));
}

fn detect(world: &World) -> (NicMake, usize, u32) {
    let nics = Nics::detect(&world.os[0].context());
    (nics.make, nics.count, nics.rate_gbps)
}

#[rstest]
#[case(MLX, NicMake::Mlx, "1 of make MLX at 100 Gbit/s")]
#[case(("0x15b3", "0xffff"), NicMake::Mlx, "1 of make MLX at 100 Gbit/s")]
#[case(AINIC, NicMake::Ainic, "1 of make AINIC at 100 Gbit/s")]
#[case(BNXT2, NicMake::Bnxt2, "1 of make BNXT2 at 100 Gbit/s")]
#[case(OTHER, NicMake::Default, "1 of make unknown")]
#[case::longer_vendor(("0x15b30", "0x1021"), NicMake::Default, "1 of make unknown")]
#[case::known_vendor_other_device(("0x1dd8", "0x1100"), NicMake::Default, "1 of make unknown")]
#[case::known_vendor_older_device(("0x14e4", "0x1750"), NicMake::Default, "1 of make unknown")]
#[case::only_the_first_line(("0x14e4 \r\n0x15b3", "0x1760"), NicMake::Bnxt2, "1 of make BNXT2 at 100 Gbit/s")]
fn the_vendor_and_the_start_of_the_device_id_give_the_make(
    #[case] ids: Ids,
    #[case] make: NicMake,
    #[case] text: &str,
) {
    let nics = Nics::detect(&host(&[ids]).os[0].context());
    assert_eq!((nics.make, &*nics.to_string()), (make, text));
    assert_write_errors_are_passed_on(&nics);
}

#[rstest]
#[case(&[], (NicMake::Default, 0, 0))]
#[case(&[MLX, BNXT2, BNXT2], (NicMake::Bnxt2, 2, 100))]
#[case(&[BNXT2, AINIC], (NicMake::Ainic, 1, 100))]
#[case(&[AINIC, MLX], (NicMake::Mlx, 1, 100))]
#[case(&[MLX, OTHER], (NicMake::Default, 1, 0))]
fn the_most_numerous_make_wins_and_a_tie_goes_to_the_earlier(
    #[case] nics: &[Ids],
    #[case] best: (NicMake, usize, u32),
) {
    assert_eq!(detect(&host(nics)), best);
}

#[rstest]
fn a_nic_without_one_of_its_ids_is_not_counted(
    #[values("vendor", "device")] file: &str,
    #[values(true, false)] is_missing: bool,
) {
    let (world, path) = (host(&[MLX, MLX]), format!("/sys/class/infiniband/nic0/device/{file}"));
    if is_missing {
        world.os[0].remove(path)
    } else {
        world.os[0].make_unreadable(path)
    };
    assert_eq!(detect(&world), (NicMake::Mlx, 1, 100));
}

#[test]
fn a_nic_with_an_empty_id_is_not_counted() {
    let world = host(&[MLX]);
    world.os[0].set_file("/sys/class/infiniband/nic0/device/vendor", "");
    assert_eq!(detect(&world).1, 0);
}

#[test]
fn hidden_entries_are_skipped() {
    let world = host(&[MLX]);
    write(&world, ".nic/device/vendor", MLX.0);
    write(&world, ".nic/device/device", MLX.1);
    assert_eq!(detect(&world).1, 1);
}

#[rstest]
#[case(["400 Gb/sec", "200 Gb/sec", "25 Gb/sec"], 400)]
#[case(["200 Gb/sec", "400 Gb/sec", "25 Gb/sec"], 400)]
#[case(["25 Gb/sec", "200 Gb/sec", "400 Gb/sec"], 400)]
#[case(["2.5 Gb/sec (1X SDR)", "fast", "-800"], 2)]
#[case(["", "0 Gb/sec", "99999999999"], 0)]
fn a_nics_rate_is_the_highest_of_its_ports(#[case] ports: [&str; 3], #[case] rate: u32) {
    let world = host(&[MLX]);
    ports.iter().zip(1..).for_each(|(line, port)| write(&world, &format!("nic0/ports/{port}/rate"), line));
    assert_eq!(detect(&world).2, rate);
}

#[test]
fn a_makes_rate_is_that_of_its_first_nic_with_one() {
    let world = host(&[MLX; 4]);
    world.os[0].remove("/sys/class/infiniband/nic0/ports");
    write(&world, "nic1/ports/1/rate", "200 Gb/sec");
    write(&world, "nic2/ports/1/rate", "400 Gb/sec");
    // Each listing has an order of its own.
    (0..8).for_each(|_| assert_eq!(detect(&world), (NicMake::Mlx, 4, 200)));
}

#[rstest]
#[case("nic1", 3)]
#[case("nic0:1,nic2", 2)]
#[case("^nic1", 9)]
#[case("=nic1", 1)]
#[case("^=nic1", 11)]
fn nccl_ib_hca_filters_by_prefix_or_by_whole_name(#[case] filter: &str, #[case] count: usize) {
    assert_eq!(detect(host(&[MLX; 12]).set("NCCL_IB_HCA", filter)).1, count);
}

#[rstest]
#[case("0", [NicMake::Mlx, NicMake::Default, NicMake::Bnxt2])]
#[case("1", [NicMake::Default, NicMake::Ainic, NicMake::Default])]
#[case("2", [NicMake::Mlx, NicMake::Ainic, NicMake::Bnxt2])]
fn rccl_ainic_roce_hides_one_side_and_forces_nothing(#[case] setting: &str, #[case] makes: [NicMake; 3]) {
    assert_eq!([MLX, AINIC, BNXT2].map(|ids| detect(host(&[ids]).set("RCCL_AINIC_ROCE", setting)).0), makes);
}

#[rstest]
#[case("rocm-ib", (NicMake::Ainic, 0, 0), 0)]
#[case("IB-CAST", (NicMake::Mlx, 1, 100), 2)]
fn rocm_ib_means_ainic_without_a_scan(#[case] net: &str, #[case] found: (NicMake, usize, u32), #[case] listings: u64) {
    let world = host(&[MLX]);
    assert_eq!((detect(world.set("NCCL_NET", net)), world.count(0, "opendir")), (found, listings));
}
