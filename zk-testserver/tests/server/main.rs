//! Tests of the server, over raw connections.
