version: 1
equivalent:
  - file: "core/comm/src/sync.rs"
    mutant: "delete match arm Rest::Yield in rest"
    line: "Rest::Yield => std::thread::yield_now(),"
    reason: The thread keeps its core between polls for 2 ms, which changes only the speed.
