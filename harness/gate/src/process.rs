//! Runs a command with a log and a time limit, and hands on its output line by line.

use std::cell::Cell;
use std::ffi::OsStr;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, PipeReader, Read, Write};
use std::ops::ControlFlow;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use ringlab_process::{ProcessGroup, Usage, wait_for};

use crate::stop::{AtPath, Result, Stop};

/// How long a group has to end by itself once asked. A nested `ringlab` uses it to end its own groups.
const GRACE: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(20);
/// If a tick takes longer than this, the process was stopped.
const TICK_MAX: Duration = Duration::from_secs(2);
/// A log stops growing here, so a test that prints for ever cannot fill the disk before its time is up.
const LOG_BYTES_MAX: usize = 256 << 20;
/// A longer line is handed on in pieces.
const LINE_BYTES_MAX: usize = 64 << 20;
const EXCERPT_BYTES_MAX: usize = 32 << 10;

thread_local! {
    /// How long this thread was stopped while it watched a child, as under Ctrl-Z. No time limit counts that.
    static STOPPED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Exited(ExitStatus),
    TimedOut,
    /// The reader of the command's output asked to stop.
    CutShort,
}

impl Ending {
    pub(crate) fn success(self) -> bool {
        matches!(self, Self::Exited(status) if status.success())
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(status) => write!(f, "ended with {status}"),
            Self::TimedOut => f.write_str("timed out"),
            Self::CutShort => f.write_str("was stopped"),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct RunOptions<'a> {
    /// The command and its output are added to this file.
    pub(crate) log: Option<&'a Path>,
    pub(crate) deadline: Option<Instant>,
    pub(crate) meter: Option<&'a Meter>,
}

/// Limits the processor time and memory of commands. Unlike wall-clock time, processor time does not grow on a busy
/// machine.
#[derive(Default)]
pub(crate) struct Meter {
    /// The processor time of all the commands.
    pub(crate) used: Cell<Duration>,
    /// A command times out once the total passes this.
    pub(crate) limit: Option<Duration>,
    /// A command is killed once its resident memory exceeds this limit. Memory that is mapped and never touched does
    /// not count.
    pub(crate) memory_bytes_max: Option<u64>,
}

/// The moment when `limit` runs out. A limit too far off to represent is none.
pub(crate) fn deadline(limit: Option<Duration>) -> Option<Instant> {
    limit.and_then(|limit| now().checked_add(limit))
}

fn now() -> Instant {
    Instant::now() - STOPPED.get()
}

/// Runs `command`, handing each line of its output and error streams to `on_line`.
pub(crate) fn run(
    mut command: Command,
    run_options: RunOptions,
    mut on_line: impl FnMut(&str) -> ControlFlow<()>,
) -> Result<Ending> {
    check_interrupt()?;
    let log = run_options.log.map(|path| open_log(path, &command).at(path)).transpose()?;
    let (pipe, writer) = io::pipe()?;
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    let program = command.get_program().to_owned();
    let mut child = Child(ProcessGroup::spawn(command, true).map_err(|error| cannot_run(&program, &error))?);
    let group = &mut child.0;
    if run_options.meter.is_some() {
        group.forbid_core_dumps();
    }

    let mut output = Output { pipe, log, logged_bytes: 0, pending: Vec::new(), closed: false };
    let used_before = run_options.meter.map_or(Duration::ZERO, |meter| meter.used.get());
    loop {
        let start = Instant::now();
        let status = group.wait_at_most(Duration::ZERO);
        let exited = status.is_some();
        if let Some(meter) = run_options.meter {
            let Usage { time, memory_bytes } = group.usage();
            meter.used.set(used_before + time);
            if meter.memory_bytes_max.is_some_and(|most| memory_bytes > most) {
                group.kill();
            }
        }
        if exited {
            group.kill();
        }
        let arrived = output.read(if exited { Duration::ZERO } else { TICK })?;
        STOPPED.set(STOPPED.get() + Some(start.elapsed()).filter(|&tick| tick > TICK_MAX).unwrap_or_default());
        let finished = exited && !arrived;
        if output.take_lines(finished).split_inclusive('\n').try_for_each(|line| on_line(line.trim_end())).is_break() {
            return Ok(Ending::CutShort);
        }
        if let Some(status) = status.filter(|_| finished) {
            return Ok(Ending::Exited(status));
        }
        check_interrupt()?;
        let overspent =
            run_options.meter.is_some_and(|meter| meter.limit.is_some_and(|limit| meter.used.get() > limit));
        if overspent || run_options.deadline.is_some_and(|deadline| now() >= deadline) {
            return Ok(Ending::TimedOut);
        }
    }
}

/// As [`run`], keeping the end of the output.
pub(crate) fn run_for_excerpt(command: Command, run_options: RunOptions) -> Result<(Ending, String)> {
    let mut excerpt = Excerpt::default();
    let ending = run(command, run_options, |line| {
        excerpt.push(line);
        ControlFlow::Continue(())
    })?;
    Ok((ending, excerpt.take()))
}

/// The standard output of a short command that must succeed.
pub(crate) fn stdout_of(command: &mut Command) -> Result<String> {
    Ok(String::from_utf8_lossy(&bytes_of(command)?).into_owned())
}

/// As [`stdout_of`], for output that need not be text.
pub(crate) fn bytes_of(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.stdin(Stdio::null()).output().map_err(|error| cannot_run(command.get_program(), &error))?;
    if !output.status.success() {
        // This child shares our group, so Ctrl-C reaches it too.
        check_interrupt()?;
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(Stop::unusable(format!("`{}` ended with {}: {}", shown(command), output.status, said.trim())));
    }
    Ok(output.stdout)
}

/// The command as one would type it, without its environment.
fn shown(command: &Command) -> String {
    ringlab_input::shell_join([command.get_program()].into_iter().chain(command.get_args()))
}

/// The end of some output, of bounded size.
#[derive(Default)]
pub(crate) struct Excerpt(String);

impl Excerpt {
    pub(crate) fn push(&mut self, text: &str) {
        self.0.extend([text, "\n"]);
        if self.0.len() > 2 * EXCERPT_BYTES_MAX {
            let cut = self.0.ceil_char_boundary(self.0.len() - EXCERPT_BYTES_MAX);
            self.0.replace_range(..cut, "[earlier output is in the log]\n");
        }
    }

    pub(crate) fn take(&mut self) -> String {
        std::mem::take(&mut self.0)
    }
}

pub(crate) fn check_interrupt() -> Result<()> {
    if ringlab_process::is_interrupted() { Err(Stop::Interrupted) } else { Ok(()) }
}

fn cannot_run(program: &OsStr, error: &io::Error) -> Stop {
    Stop::unusable(format!("cannot run {}: {error}", program.display()))
}

fn open_log(path: &Path, command: &Command) -> io::Result<File> {
    path.parent().map(fs::create_dir_all).transpose()?;
    let mut log = File::options().create(true).append(true).open(path)?;
    writeln!(log, "$ {}", shown(command))?;
    Ok(log)
}

/// A group that is given time to end by itself when it is dropped.
struct Child(ProcessGroup);

impl Drop for Child {
    fn drop(&mut self) {
        self.0.terminate(GRACE);
    }
}

struct Output {
    pipe: PipeReader,
    log: Option<File>,
    logged_bytes: usize,
    pending: Vec<u8>,
    closed: bool,
}

impl Output {
    /// Waits up to `span` for output, and says whether any came.
    fn read(&mut self, span: Duration) -> io::Result<bool> {
        if self.closed {
            // The exit usually follows at once.
            std::thread::sleep(span / 10);
            return Ok(false);
        }
        if !wait_for([Some(self.pipe.as_fd())], Some(Instant::now() + span))[0] {
            return Ok(false);
        }
        let mut buffer = [0; 1 << 16];
        let count = self.pipe.read(&mut buffer)?;
        self.closed = count == 0;
        self.pending.extend(&buffer[..count]);
        self.logged_bytes += count;
        if let Some(log) = &mut self.log {
            log.write_all(&buffer[..count])?;
            if self.logged_bytes > LOG_BYTES_MAX {
                writeln!(log, "\n[the log is cut here, at {} MiB]", LOG_BYTES_MAX >> 20)?;
                self.log = None;
            }
        }
        Ok(!self.closed)
    }

    fn take_lines(&mut self, finished: bool) -> String {
        // Earlier line ends were taken after earlier reads, so only the newest bytes need a look.
        let newest = self.pending.len().saturating_sub(1 << 16);
        let length = if finished || self.pending.len() > LINE_BYTES_MAX {
            self.pending.len()
        } else {
            self.pending[newest..].iter().rposition(|&byte| byte == b'\n').map_or(0, |end| newest + end + 1)
        };
        String::from_utf8_lossy(self.pending.drain(..length).as_slice()).into_owned()
    }
}
