//! Microtests of the machine unit.

mod description;
mod heap_pages;
mod lab;
mod xml;
