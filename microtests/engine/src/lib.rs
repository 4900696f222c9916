//! Host-only tests of the engine unit.
