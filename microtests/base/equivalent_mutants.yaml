version: 1
equivalent:
  - file: "core/base/src/real/sockets.rs"
    mutant: "replace + with - in to_pollfd"
    line: "let events = if watch.wants_room { libc::POLLIN + libc::POLLOUT } else { libc::POLLIN };"
    reason: >-
      The difference, -3, has every bit but POLLPRI. On a stream socket the further events come only together with POLLIN or
      POLLOUT, and only whether any came is passed on.
