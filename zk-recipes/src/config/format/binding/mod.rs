//! Filling a typed value from one or more documents, as Spring Boot binds properties.
//!
//! The type decides how the documents are read and merged. It decides whether `8080` is a number or text, whether
//! `a,b` is a list, and whether the dots in `com.example.Main` nest or belong to one name. That is why the
//! documents are not merged beforehand by a crate such as `config` or `figment`. Their merged trees also keep no
//! line numbers, and their errors quote values.

mod deserializer;
mod error;
mod hints;
mod settings;

use serde::de::DeserializeOwned;

use self::deserializer::Binder;
pub(crate) use self::error::BindError;
use self::hints::Hints;
use self::settings::Settings;
use super::document::Document;

/// Fills a `T` from `layers`. Later layers win, and `None` stands for a layer that is missing.
pub(crate) fn bind<T: DeserializeOwned>(layers: &[Option<&Document>]) -> Result<T, BindError> {
    let hints = Hints::default();
    loop {
        let known = hints.len();
        let result = T::deserialize(Binder::new(Settings::of(layers), &hints));
        // A hint is about a type, and there are only so many types in a `T`, so this ends.
        if result.is_ok() || hints.len() == known {
            return result;
        }
    }
}
