//! The seam's contract, on the fake plugin and on the socket provider over fake sockets.

use ringlab_contracts::net::RULES;
use rstest::rstest;

use crate::support::{Via, World};

#[rstest]
fn a_provider_keeps_every_rule(#[values(Via::Fake, Via::Socket)] via: Via, #[values(0, 1, 2, 3, 4, 5)] seed: u64) {
    for (name, check) in RULES {
        println!("{name}");
        let world = World::new(seed);
        world.with_subject(via, check);
        world.lab.assert_clean();
    }
}
