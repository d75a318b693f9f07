//! Finding a server and getting a session from it. This runs in a task of its own, away from the driver.

mod connect_string;
mod connector;
mod four_letter_word;
mod handshake;
mod logins;
mod lookup;
mod lost_writes;
mod network;
mod outage;
mod plan;
mod search;

pub(crate) use connect_string::{ConnectString, Host, unquote};
pub(crate) use connector::{Access, Connector};
pub(crate) use four_letter_word::ask_four_letter_word;
pub(crate) use lost_writes::LostWrites;
pub(crate) use network::Endpoint;
pub(crate) use plan::{Connection, Found, Plan};
pub(crate) use search::search;
