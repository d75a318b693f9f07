//! TLS over whatever stream the dialer gives.

mod advice;
mod files;
mod formats;
mod layer;
mod signing_key;
mod verifier;

pub use files::TlsFiles;
pub(crate) use layer::Tls;
