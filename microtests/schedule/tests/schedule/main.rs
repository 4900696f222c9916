//! Microtests of the schedules. `interpreter`, `value` and `case` are the tools; the other modules hold the tests.

mod case;
mod interpreter;
mod value;

mod all_to_all_v;
mod building;
mod checkers;
mod choice;
mod collectives;
mod correctness;
mod listings;
mod selection;
mod shapes;
mod structure;
