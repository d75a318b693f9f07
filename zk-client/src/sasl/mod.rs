//! SASL: a mechanism's exchange with the server, at the start of every connection.

#[cfg(feature = "sasl")]
mod digest_md5;
#[cfg(feature = "kerberos")]
mod kerberos;
mod mechanism;

#[cfg(feature = "sasl")]
pub use digest_md5::DigestMd5;
#[cfg(feature = "kerberos")]
pub use kerberos::Kerberos;
pub(crate) use mechanism::Sasl;
pub use mechanism::{SaslChannel, SaslError, SaslMechanism};
