//! Which RDMA NICs a host has, as sysfs shows them.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;

use ringlab_base::Context;

use crate::params;

const CLASS: &str = "/sys/class/infiniband";
const FILE_BYTES_MAX: usize = 4096;

/// The makes that RCCL tells apart. Among equally many NICs, the earlier make wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NicMake {
    /// Any other make.
    Default,
    /// NVIDIA's ConnectX.
    Mlx,
    /// AMD's Pensando.
    Ainic,
    /// Broadcom's Thor 2.
    Bnxt2,
}

/// Each make with its vendor id, and how its device ids start.
const MAKES: [(NicMake, &str, &str); 3] =
    [(NicMake::Mlx, "0x15b3", ""), (NicMake::Ainic, "0x1dd8", "0x10"), (NicMake::Bnxt2, "0x14e4", "0x1760")];

/// The RDMA NICs of the make that a host has most of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Nics {
    /// The make of the NICs.
    pub make: NicMake,
    /// How many NICs of this make there are.
    pub count: usize,
    /// The rate of the first NIC that states one, in Gbit/s. The rate is 0 for [`NicMake::Default`].
    pub rate_gbps: u32,
}

impl Nics {
    /// Counts the NICs that `NCCL_IB_HCA` and `NCCL_IB_DISABLE` allow.
    pub fn detect(context: &Context) -> Self {
        let none = |make| Self { make, count: 0, rate_gbps: 0 };
        if context.text(&params::NET).is_some_and(|name| name.eq_ignore_ascii_case("ROCM-IB")) {
            return none(NicMake::Ainic);
        }
        let mut tallies = [NicMake::Default, NicMake::Mlx, NicMake::Ainic, NicMake::Bnxt2].map(none);
        for name in entries(context, Path::new(CLASS)).iter().filter(|name| ringlab_topo::allows_rdma(context, name)) {
            let directory = Path::new(CLASS).join(name);
            let Some(make) = make_of(context, &directory) else { continue };
            let tally = &mut tallies[make as usize];
            tally.count += 1;
            if tally.rate_gbps == 0 && make != NicMake::Default {
                tally.rate_gbps = rate_of(context, &directory.join("ports"));
            }
        }
        // `max_by_key` takes the last of equal maxima, so the order is reversed to let the earlier make win.
        tallies.into_iter().rev().max_by_key(|tally| tally.count).expect("there are four tallies")
    }
}

impl fmt::Display for Nics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let make = ["unknown", "MLX", "AINIC", "BNXT2"][self.make as usize];
        write!(f, "{} of make {make}", self.count)?;
        if self.rate_gbps != 0 {
            write!(f, " at {} Gbit/s", self.rate_gbps)?;
        }
        Ok(())
    }
}

/// The names in a directory, sorted so that the result does not depend on the directory's order.
fn entries(context: &Context, directory: &Path) -> BTreeSet<String> {
    let names = context.os().files.list(directory).unwrap_or_default();
    names.into_iter().filter(|name| !name.starts_with('.')).collect()
}

fn first_line(context: &Context, path: &Path) -> Option<String> {
    let bytes = context.os().files.read(path, FILE_BYTES_MAX).ok()?;
    Some(String::from_utf8_lossy(&bytes).lines().next()?.trim().to_owned())
}

fn make_of(context: &Context, nic: &Path) -> Option<NicMake> {
    let vendor = first_line(context, &nic.join("device/vendor"))?;
    let device = first_line(context, &nic.join("device/device"))?;
    let known = MAKES.into_iter().find(|(_, own, start)| vendor == *own && device.starts_with(start));
    Some(match (known.map(|(make, ..)| make), context.integer(&params::AINIC_ROCE)) {
        (None, _) | (Some(NicMake::Ainic), 0) | (Some(NicMake::Mlx | NicMake::Bnxt2), 1) => NicMake::Default,
        (Some(make), _) => make,
    })
}

fn rate_of(context: &Context, ports: &Path) -> u32 {
    let lines =
        entries(context, ports).into_iter().filter_map(|port| first_line(context, &ports.join(port).join("rate")));
    lines.filter_map(|line| line.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()).max().unwrap_or(0)
}
