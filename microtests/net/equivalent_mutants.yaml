version: 1
equivalent:
  - file: "core/net/src/direct/send.rs"
    mutant: "replace - with + in Sender::complete"
    line: "if (self.posted - self.requests.len() as u64).is_multiple_of(2) {"
    reason: A sum and a difference are even together.
