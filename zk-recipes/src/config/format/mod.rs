//! How config values are read from a node's bytes and written to them.
//!
//! | Format | Feature | Reads | Writes |
//! |---|---|---|---|
//! | `Json`, `Toml`, `Yaml`, `Properties` | `json`, `toml`, `yaml`, `properties` | `Deserialize` | `Serialize` |
//! | [`Text`] | none | `FromStr` | `Display` |
//! | [`from_text`], [`from_bytes`] | none | with your function | no |
//! | your own type | none | [`Decode`] | [`Encode`] |
//!
//! Text formats read values as editors save them. A byte-order mark (UTF-8 or UTF-16), CRLF and newlines at the
//! end change nothing, and a value of only white space is empty.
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
