//! Reading JSON members as leniently as Jackson does for Curator.
//!
//! Registries are written from many languages, and we must see every instance that Java sees. Each function takes a
//! member's value, and its error completes a sentence that starts with the member's name.

use serde_json::Value;

/// Reads text. Numbers and booleans count as text, and null is `None`.
pub(super) fn text(value: Value) -> Result<Option<String>, String> {
    match value {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text)),
        Value::Number(_) | Value::Bool(_) => Ok(Some(value.to_string())),
        _ => Err("is not text".into()),
    }
}

/// Reads a number, which may be in quotes. Null and empty text are `None`.
pub(super) fn number(value: &Value) -> Result<Option<f64>, String> {
    let number = match value {
        Value::Null => return Ok(None),
        Value::String(text) if matches!(text.trim(), "" | "null") => return Ok(None),
        Value::String(text) => text.trim().parse().ok(),
        _ => value.as_f64(),
    };
    number.filter(|number| number.is_finite()).map(Some).ok_or_else(|| "is not a number".into())
}

/// Reads a boolean, which may be in quotes or a number. Null and empty text are false.
pub(super) fn boolean(value: &Value) -> Result<bool, String> {
    match value {
        Value::Bool(value) => Ok(*value),
        Value::String(text) if text.trim().eq_ignore_ascii_case("true") => Ok(true),
        Value::String(text) if text.trim().eq_ignore_ascii_case("false") => Ok(false),
        _ => match number(value) {
            Ok(number) => Ok(number.is_some_and(|number| number != 0.0)),
            Err(_) => Err("is neither true nor false".into()),
        },
    }
}
