version: 1
equivalent:
  - file: "core/amdsmi/src/sysfs.rs"
    mutant: "swallow the error of `uevent.text().ok()` in slot"
    line: "let text = uevent.text().ok()?;"
    reason: An empty text has no slot either.
