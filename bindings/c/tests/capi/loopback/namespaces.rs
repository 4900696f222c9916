//! Ranks in network and mount namespaces that the test makes, as an ordinary user may.

use std::process::Command;

use ringlab_testkit::{Missing, need, require};
use rstest::rstest;

use super::{EXAMPLE, FAULTS, Run, run};

const UNSHARE: [&str; 4] = ["unshare", "-Urnm", "sh", "-ec"];

/// Ranks 0 and 1 of the command stay here, and ranks 2 and 3 go behind a cable.
const TWO_HOSTS: &str = r#"
    export WORLD_SIZE=4
    unset NCCL_SOCKET_IFNAME
    mkfifo made cabled
    unshare -n sh -ec '
        echo > made; read line < cabled
        ip link set lo up; ip address add 10.9.0.2/24 dev right; ip link set dev right up
        until ip link show dev right | grep -q "state UP"; do sleep 0.01; done
        RANK=2 "$@" & RANK=3 "$@" & wait' sh "$@" &
    read line < made
    ip link add name left type veth peer name right netns $!
    ip link set lo up; ip address add 10.9.0.1/24 dev left; ip link set dev left up
    echo > cabled
    until ip link show dev left | grep -q "state UP"; do sleep 0.01; done
    RANK=0 "$@" & RANK=1 "$@" & wait"#;

const BONDS: &str = r#"
    ip link set lo up
    for name in bond0.100 bond0 bond0.100.1; do
        ip link add name $name type veth peer name x$name; ip link set dev x$name up; ip link set dev $name up
    done
    ip address add 10.1.0.1/24 dev bond0; ip address add 10.2.0.1/24 dev bond0.100
    until ip link show dev bond0.100.1 | grep -q "state UP"; do sleep 0.01; done
    exec "$@""#;

const NO_DEV_SHM: &str = r#"
    ip link set lo up; mount -t tmpfs -o size=4k tmpfs /dev/shm
    for rank in 0 1 2 3; do RANK=$rank WORLD_SIZE=4 "$@" & done; wait; ls -A /dev/shm"#;

fn namespaces() -> Result<(), Missing> {
    need::program("ip", "apt-get install iproute2")?;
    need::program("unshare", "apt-get install util-linux")?;
    let probe = Command::new(UNSHARE[0]).args(&UNSHARE[1..]).arg("ip link add name one type veth").output().unwrap();
    let refusal = format!("this user cannot make namespaces with a veth: {}", String::from_utf8_lossy(&probe.stderr));
    probe.status.success().then_some(()).ok_or(Missing::hardware(refusal.trim()))
}

fn within(script: &str, settings: &[&str], words: &[&str]) -> Run {
    run(1, settings, &[&UNSHARE[..], &[script, "sh"], words].concat())
}

#[test]
fn ranks_in_two_namespaces_are_two_hosts_and_get_right_results() {
    require!(namespaces());
    let run = within(TWO_HOSTS, &["NCCL_COMM_ID=10.9.0.1:5000", "NCCL_DEBUG=INFO"], &[&EXAMPLE]);
    assert_eq!(run.out.matches("] ok\n").count(), 4, "{}", run.log);
    assert_eq!(run.log.matches("of 4 on 2 hosts, network Socket").count(), 4, "{}", run.log);
}

#[test]
fn f1_a_pulled_cable_ends_every_rank_s_wait() {
    require!(namespaces());
    within(TWO_HOSTS, &["RINGLAB_TIMEOUT=2"], &[&FAULTS, "lose", "unplug", "between-calls", "3"]).expect(
        3,
        6,
        &["rank "],
    );
}

#[rstest]
#[case::a_bare_name_is_a_prefix("bond0", "bond0.100:10.2.0.1")]
#[case::a_whole_name("=bond0", "bond0:10.1.0.1")]
#[case::all_but_a_prefix("^bond0.100,lo,x", "bond0:10.1.0.1")]
#[case::all_but_whole_names("^=bond0.100,lo", "bond0:10.1.0.1")]
fn f4_the_interface_is_the_one_asked_for_and_is_logged(#[case] filter: &str, #[case] picked: &str) {
    require!(namespaces());
    let run = within(BONDS, &[&format!("NCCL_SOCKET_IFNAME={filter}"), "NCCL_DEBUG=INFO"], &[&FAULTS, "plain"]);
    run.expect(1, 0, &[]);
    assert!(run.log.contains(&format!("Bootstrap: using {picked}\n")), "{}", run.log);
}

#[test]
fn f6_a_tiny_dev_shm_does_not_matter() {
    require!(namespaces());
    within(NO_DEV_SHM, &[], &[&FAULTS, "plain"]).expect(4, 0, &[]);
}
