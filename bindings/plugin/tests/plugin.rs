//! The shared library, loaded by real processes. It reads the environment once, so each case has a process of its own.

mod loopback {
    use std::os::unix::process::ExitStatusExt;
    use std::process::{Command, Output, Stdio};
    use std::time::{Duration, Instant};
    use std::{env, thread};

    use ringlab_base::os::Os;
    use ringlab_base::{Context, Result};
    use ringlab_comm::{Buffers, Collective, Communicator, DataType, Operation, Platform, Spec};
    use ringlab_net::plugin::Plugin;
    use ringlab_net::seam::{Buffer, Completion, InitConfig, Part, Provider};

    const CHILD: &str = "RINGLAB_TEST_CHILD";

    /// A command that runs the current test again. In that process, this runs `body` instead and prints its result.
    fn child(body: fn() -> Result<String>, faults: &str) -> Command {
        if env::var_os(CHILD).is_some() {
            println!("\nresult: {}", body().unwrap_or_else(|error| error.to_string()));
            std::process::exit(0);
        }
        let program = env::current_exe().unwrap();
        let mut command = Command::new(&program);
        command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]).env_clear().env(CHILD, "1");
        command.env("NCCL_NET_PLUGIN", program.with_file_name("libringlab_plugin.so")).env("NCCL_SOCKET_IFNAME", "lo");
        command.env("RINGLAB_FAULTS", faults).env("RINGLAB_TIMEOUT", "60");
        command
    }

    /// What the body gave, and the standard error.
    fn outcome(command: &mut Command) -> (String, String) {
        let Output { stdout, stderr, .. } = command.output().unwrap();
        let stdout = String::from_utf8(stdout).unwrap();
        let result = stdout.lines().find_map(|line| line.strip_prefix("result: ")).unwrap_or_default();
        (result.to_owned(), String::from_utf8(stderr).unwrap())
    }

    /// Sends an empty message and then two of three zeros, and shows what arrived.
    fn three_messages() -> Result<String> {
        let context = Context::new(Os::real());
        let plugin = Plugin::load(context.os(), &env::var("NCCL_NET_PLUGIN").unwrap())?;
        let (net, mut handle) = (plugin.init(&context, &InitConfig::default())?, [0; 128]);
        let (mut listener, mut sender, mut receiver) = (net.listen(0, &mut handle)?, None, None);
        while sender.is_none() || receiver.is_none() {
            if sender.is_none() {
                sender = net.connect(0, &mut handle, None)?;
            }
            if receiver.is_none() {
                receiver = listener.accept(None)?;
            }
        }
        let (mut sender, mut receiver) = (sender.unwrap(), receiver.unwrap());
        let mut arrived = [vec![], vec![9; 3], vec![9; 3]];
        for room in &mut arrived {
            let (zeros, part) = (vec![0; room.len()], |buffer| Part { buffer, ..Part::default() });
            // SAFETY: both buffers outlive their requests, and this plugin needs no registration.
            unsafe {
                let send = sender.isend(part(Buffer::of(&zeros)), Completion::Required)?.unwrap();
                let receive = receiver.irecv(&[part(Buffer::of_mut(room))], Completion::Required)?.unwrap();
                while !sender.test(send, None)? {}
                while !receiver.test(receive, None)? {}
            }
            assert!(zeros.iter().all(|&byte| byte == 0));
        }
        listener.close().and(sender.close()).and(receiver.close()).and(net.finalize())?;
        Ok(format!("{arrived:?}"))
    }

    const CLEAN: &str = "[[], [0, 0, 0], [0, 0, 0]]";

    #[test]
    fn a_fault_strikes_its_call_rank_and_uses() {
        let cases = [
            ("", CLEAN, ""),
            ("net.isend#3=error", "the plugin's isend returned ncclSystemError", "injecting net.isend#3=error"),
            ("net.isend#4+=error", CLEAN, "net.isend#4+=error never fired"),
            (
                "net.irecv@0=error, net.closeRecv@1=error:ncclRemoteError",
                "the plugin's closeRecv returned ncclRemoteError",
                "@1",
            ),
            ("net.isend#1=corrupt", "[[], [0, 128, 0], [0, 0, 0]]", "injecting"),
            ("net.irecv#2+=corrupt", "[[], [0, 128, 0], [0, 128, 0]]", "injecting"),
            ("net.isned=error", "the plugin's init returned ncclInvalidUsage", "net.isend"),
        ];
        for (faults, expected, said) in cases {
            let (result, errors) = outcome(child(three_messages, faults).env("RANK", "1").env("SLURM_PROCID", "0"));
            assert_eq!((result.as_str(), errors.is_empty()), (expected, said.is_empty()), "{faults}: {errors}");
            assert!(errors.contains(said), "{faults}: {errors}");
        }
    }

    #[test]
    fn a_fault_for_one_rank_needs_the_rank() {
        let (result, errors) = outcome(&mut child(three_messages, "net.test@2=hang"));
        assert_eq!(result, "the plugin's init returned ncclInvalidUsage");
        assert!(errors.contains("net.test@2=hang names a rank, but none of RANK, "), "{errors}");
    }

    #[test]
    fn a_delay_sleeps_a_crash_kills_and_a_hang_stays() {
        let start = Instant::now();
        assert_eq!(outcome(&mut child(three_messages, "net.isend=delay:50ms")).0, CLEAN);
        assert!(start.elapsed() >= Duration::from_millis(150));
        assert_eq!(child(three_messages, "net.accept=crash").output().unwrap().status.signal(), Some(9));

        let mut hung =
            child(three_messages, "net.test=hang").stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        std::io::Read::read_exact(hung.stderr.as_mut().unwrap(), &mut [0]).unwrap();
        thread::sleep(Duration::from_millis(100));
        let exit = hung.try_wait().unwrap();
        hung.kill().and_then(|()| hung.wait()).unwrap();
        assert_eq!(exit, None);
    }

    /// Makes two ranks, sums their numbers and destroys them, twice over. It shows each rank's network and sum.
    fn two_communicators_in_turn() -> Result<String> {
        let (platform, mut seen) = (Platform::real(), Vec::new());
        let member = |id, rank: usize| -> Result<String> {
            let (comm, mut sum) = (Communicator::init(&platform, &id, rank, 2)?, [rank as u8 + 1]);
            let spec = Spec::new(Collective::AllReduce, 1, DataType::U8);
            comm.run(&[Operation::collective(spec, Buffers::in_place(&mut sum))])?;
            comm.run(&[Operation::barrier()])?;
            let net = comm.net_name()?;
            comm.destroy().map(|()| format!("{net} {}", sum[0]))
        };
        for _ in 0..2 {
            let id = Communicator::unique_id(&platform)?;
            let ranks =
                thread::scope(|scope| [0, 1].map(|rank| scope.spawn(move || member(id, rank))).map(|rank| rank.join()));
            seen.extend(ranks.into_iter().map(|rank| rank.unwrap()).collect::<Result<Vec<_>>>()?);
        }
        Ok(seen.join(", "))
    }

    #[test]
    fn f13_a_communicator_made_after_the_last_was_destroyed_still_uses_the_named_plugin() {
        let (result, errors) = outcome(child(two_communicators_in_turn, "").env("NCCL_SHM_DISABLE", "1"));
        assert_eq!(result, ["ringlab 3"; 4].join(", "), "{errors}");
    }

    #[test]
    fn a_communicators_data_goes_through_the_plugin() {
        let (result, errors) =
            outcome(child(two_communicators_in_turn, "net.isend=error").env("NCCL_SHM_DISABLE", "1"));
        assert!(result.contains("the plugin's isend returned ncclSystemError"), "{result} {errors}");
    }
}
