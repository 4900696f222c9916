//! A benchmark's results: a table that grows as they come, or one JSON object at the end.

use std::collections::BTreeMap;

use ringlab_comm::Collective;
use serde_json::json;

use super::rank::Row;
use super::{Args, Transport};

pub(super) struct Report<'a> {
    args: &'a Args,
    json: bool,
    net: Option<String>,
    gpu: Option<String>,
    rows: Vec<Row>,
    errors: BTreeMap<usize, String>,
}

impl<'a> Report<'a> {
    pub(super) fn new(args: &'a Args, json: bool) -> Self {
        Self { args, json, net: None, gpu: None, rows: Vec::new(), errors: BTreeMap::new() }
    }

    pub(super) fn start(&mut self, net: String, gpu: Option<String>) {
        let Args { collective, ranks, datatype, op, transport, .. } = self.args;
        let reduction = if collective.reduces() { format!(" {op}") } else { String::new() };
        let path = if *transport == Transport::Shm { "shared memory".to_owned() } else { format!("NET/{net}") };
        let place = gpu.as_ref().map(|name| format!(" on {name}")).unwrap_or_default();
        self.say(format_args!("{collective}, {datatype}{reduction}, {ranks} ranks{place} over {path}"));
        self.say(format_args!(
            "{:>12} {:>12} {:>12} {:>10} {:>10} {:>7}",
            "bytes", "count", "time (us)", "GB/s", "bus GB/s", "wrong"
        ));
        (self.net, self.gpu) = (Some(net), gpu);
    }

    pub(super) fn add(&mut self, row: Row) {
        let Row { bytes, count, buffer_bytes, time_us, wrong } = row;
        let speed = buffer_bytes as f64 / time_us / 1e3;
        self.say(format_args!(
            "{bytes:>12} {count:>12} {time_us:>12.2} {speed:>10.3} {:>10.3} {wrong:>7}",
            speed * self.bus_factor()
        ));
        self.rows.push(row);
    }

    /// Records a rank's failure. Only its first message is kept, because that one gives the cause.
    pub(super) fn fail(&mut self, rank: usize, message: String) {
        self.errors.entry(rank).or_insert(message);
    }

    /// Prints the final result, and returns whether the benchmark succeeded.
    pub(super) fn finish(self) -> bool {
        let wrong: u64 = self.rows.iter().map(|row| row.wrong).sum();
        let ok = self.errors.is_empty() && wrong == 0;
        if self.json {
            let Args { collective, ranks, datatype, op, transport, device, .. } = self.args;
            let errors: Vec<_> =
                self.errors.iter().map(|(rank, message)| json!({"rank": rank, "message": message})).collect();
            crate::print(json!({
                "ok": ok, "collective": collective.name(), "ranks": ranks, "datatype": datatype.name(), "op": op.name(),
                "transport": transport, "device": device, "gpu": self.gpu, "net": self.net,
                "results": self.rows, "errors": errors,
            }));
        } else if !ok {
            self.errors.values().for_each(|message| eprintln!("error: {message}"));
            eprintln!("FAILED: {wrong} wrong elements, {} failed ranks", self.errors.len());
        }
        ok
    }

    fn say(&self, line: std::fmt::Arguments<'_>) {
        if !self.json {
            crate::print(line);
        }
    }

    /// The bus bandwidth factor of nccl-tests, which makes figures for different numbers of ranks comparable.
    fn bus_factor(&self) -> f64 {
        let others_share = 1.0 - 1.0 / f64::from(self.args.ranks);
        match self.args.collective {
            Collective::AllReduce => 2.0 * others_share,
            Collective::Broadcast | Collective::Reduce | Collective::SendRecv => 1.0,
            _ => others_share,
        }
    }
}
