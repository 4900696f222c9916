version: 1
equivalent:
  - file: "harness/gate/src/binary/gtest/console.rs"
    mutant: "swap `if let Some((_, test)) = after(STARTED).filter(|...` and `if let Some(suite) = after(FAILED).and_then(|(_,...` in Console::read"
    line: "if let Some((_, test)) = after(STARTED).filter(|(_, test)| self.has_ended && self.awaited.contains(test)) {"
    reason: A line starts a test or fails a suite, never both.
  - file: "harness/gate/src/binary/gtest/report.rs"
    mutant: "swallow the error of `std::fs::read(path).ok()` in Report::read"
    line: "serde_json::from_str(&String::from_utf8_lossy(&std::fs::read(path).ok()?)).ok()"
    reason: An empty text is no JSON either.
