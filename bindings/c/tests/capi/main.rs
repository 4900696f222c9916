//! The library as C programs see it. They are compiled with the system's `cc`.

mod loopback;
