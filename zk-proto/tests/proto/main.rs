//! Tests of the wire format.

mod captured;
mod hostile;
mod paths;
mod round_trips;
mod strategies;
