//! Starts a benchmark's processes, which are this program again, and reads their messages.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use super::rank::RankMessage;
use super::report::Report;
use super::{Args, Device, Transport};

/// After a rank has failed, the others get this long to say what they saw.
const FAILURE_REPORT_TIME: Duration = Duration::from_secs(3);

/// The rank processes. Dropping this value kills those that still run.
struct Ranks(Vec<Child>);

impl Drop for Ranks {
    fn drop(&mut self) {
        for child in &mut self.0 {
            // `kill` and `wait` fail only if the process has been waited for already.
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

pub(super) fn run(args: &Args, report: &mut Report<'_>) -> io::Result<()> {
    let (sender, notes) = mpsc::channel();
    let mut ranks = Ranks(Vec::new());
    for rank in 0..args.ranks() {
        let mut child = command(args, rank)?.spawn()?;
        let (lines, sender) = (BufReader::new(child.stdout.take().expect("it is piped")).lines(), sender.clone());
        ranks.0.push(child);
        std::thread::Builder::new().spawn(move || {
            // Lines that are not messages are ignored, because a plugin may print anything.
            let notes = lines.map_while(Result::ok).filter_map(|line| serde_json::from_str::<RankMessage>(&line).ok());
            notes.map(Some).chain([None]).try_for_each(|note| sender.send((rank, note))).ok()
        })?;
    }
    drop(sender);

    let mut timeout = Duration::MAX;
    while let Ok((rank, note)) = notes.recv_timeout(timeout) {
        match note {
            // A failed write means that the rank has died, which its exit status will report.
            Some(RankMessage::Id(id)) => {
                ranks.0.iter_mut().filter_map(|child| child.stdin.take()).for_each(|mut pipe| drop(pipe.write_all(&id)))
            }
            Some(RankMessage::Start { net, gpu }) => report.start(net, gpu),
            Some(RankMessage::Row(row)) => report.add(row),
            Some(RankMessage::Failed(message)) => report.fail(rank, message),
            None => {
                let status = ranks.0[rank].wait()?;
                if !status.success() {
                    report.fail(rank, format!("rank {rank} ended with {status}"));
                    ranks.0.iter_mut().for_each(|child| child.stdin = None);
                    timeout = FAILURE_REPORT_TIME;
                }
            }
        }
    }
    Ok(())
}

fn command(args: &Args, rank: usize) -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    let mut words: Vec<_> = std::env::args_os().skip(1).collect();
    let after_bench = words.iter().position(|word| word == "bench").map_or(words.len(), |position| position + 1);
    words.insert(after_bench, format!("--as-rank={rank}").into());
    command.args(words).stdin(Stdio::piped()).stdout(Stdio::piped());
    command.env("NCCL_SOCKET_IFNAME", "=lo").env("NCCL_COMM_ID", "").env("RANK", rank.to_string());
    // If a plugin fails to start, the data falls back to sockets. The user who is timing the plugin must see that
    // warning.
    if std::env::var_os("NCCL_NET_PLUGIN").is_some() && std::env::var_os("NCCL_DEBUG").is_none() {
        command.env("NCCL_DEBUG", "WARN");
    }
    command.env("NCCL_SHM_DISABLE", if args.transport == Transport::Socket { "1" } else { "0" });
    command.envs((args.device == Device::Host).then_some(("RINGLAB_GPU_RUNTIME", "none")));
    Ok(command)
}
