//! The seam through which an endpoint learns the program's lines, and reports what it finds.

/// Stands for the place of a call in the program. Only the monitor can read it.
pub type Label = [u64; 2];

/// Something wrong with the program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    /// Two accesses conflict, or a buffer changed while a call owned it.
    Race,
    /// A call's arguments break the rules. The call is refused too.
    Misuse,
    /// Ranks wait, and nobody can satisfy them. The communicator fails too.
    Deadlock,
}

/// Watches one endpoint. No method may block.
pub trait Monitor: Send + Sync {
    /// Reads as `at train.py:88 in rocshmem_putmem`.
    fn describe(&self, label: Label) -> String;
    /// Takes a finding about these ranks of the job.
    fn report(&self, finding: Finding, ranks: &[usize], text: &str);
}
