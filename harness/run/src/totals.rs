//! Finds operations that one rank has started and another has never matched.

use std::collections::BTreeMap;

use ringlab_findings::{Finding, Kind, Totals};

/// The findings among the totals of one communicator's ranks, which are filed under those ranks.
pub(crate) fn unmatched(ranks: &BTreeMap<usize, Totals>) -> Vec<Finding> {
    let (mut findings, fewest) = (Vec::new(), ranks.values().min_by_key(|totals| totals.collectives));
    let mut add = |ranks: [usize; 2], text: String| findings.push(Finding::new(Kind::Unfinished, ranks, text));
    for (&rank, own) in ranks {
        if let Some((last, other)) = own.last.as_ref().zip(fewest.filter(|other| other.collectives < own.collectives)) {
            let (peer, called) = (other.rank, [own.collectives, other.collectives]);
            let counts = format!("it had called {} collectives there, and rank {peer} only {}", called[0], called[1]);
            add([rank, peer], format!("rank {rank} exited after a call {last}: {counts}"));
        }
        for &(peer, [receives, sends]) in &own.transfers {
            let Some(other) = ranks.get(&peer) else { continue };
            let [received, sent] = other.transfers.iter().find(|its| its.0 == rank).map_or([0, 0], |its| its.1);
            if let Some(last) = own.last_send.as_ref().filter(|_| sends > received) {
                add(
                    [rank, peer],
                    format!(
                        "rank {peer} received only {received} of the {sends} sends of rank {rank}, whose last send was {last}"
                    ),
                );
            }
            if let Some(last) = own.last.as_ref().filter(|_| receives > sent) {
                add(
                    [rank, peer],
                    format!(
                        "rank {rank} exited after a call {last}: it had started {receives} receives from rank {peer}, which sent only {sent}"
                    ),
                );
            }
        }
    }
    findings
}
