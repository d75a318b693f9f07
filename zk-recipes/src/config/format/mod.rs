//! How config values are read from a node's bytes and written to them.
//!
//! [The table of formats](super#formats) says what each one reads and writes, and which feature it needs. For a
//! format of your own, implement [`Decode`] and [`Encode`].
//!
//! ```
//! use zk_recipes::format::{Decode, Text};
//!
//! let port = Text.validated(|port: &u16| if *port >= 1024 { Ok(()) } else { Err("is a privileged port") });
//! assert_eq!(port.decode(b"8080\r\n").unwrap(), Some(8080));
//! assert!(port.decode(b"80").is_err());
//! ```

#[cfg(feature = "serde")]
pub(super) mod binding;
#[cfg(feature = "serde")]
pub(super) mod document;
pub(super) mod error;
#[cfg(feature = "json")]
mod json;
#[cfg(feature = "serde")]
mod keys;
#[cfg(feature = "serde")]
mod mergeable;
#[cfg(feature = "properties")]
mod properties;
pub(super) mod text;
#[cfg(feature = "toml")]
mod toml;
mod traits;
#[cfg(feature = "yaml")]
mod yaml;

#[cfg(feature = "json")]
pub use self::json::Json;
#[cfg(feature = "serde")]
pub use self::mergeable::Mergeable;
#[cfg(feature = "properties")]
pub use self::properties::Properties;
pub use self::text::{Text, from_bytes, from_text};
#[cfg(feature = "toml")]
pub use self::toml::Toml;
pub use self::traits::{Cause, Decode, Encode, Validated};
#[cfg(feature = "yaml")]
pub use self::yaml::Yaml;
