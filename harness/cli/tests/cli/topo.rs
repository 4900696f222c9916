//! `ringlab topo`.
