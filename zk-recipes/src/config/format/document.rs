//! A parsed config whose values have not been given types yet.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

use super::error::FormatError;

/// How deep tables and lists may be nested, and how many parts a dotted key may have.
pub(super) const MAX_DEPTH: usize = 32;

pub(super) fn too_deep() -> String {
    format!("the settings are nested more than {MAX_DEPTH} levels deep")
}

/// The settings of one node, or of one tree of nodes. It has no `Debug` of its values, which may be secrets.
pub struct Document {
    pub(super) root: Item,
    /// Whether every key is a dotted path, as in a properties file. Otherwise a dot can be part of a name.
    pub(super) is_flat: bool,
}

/// A value with the line that it is on, where the parser tells it.
pub(super) struct Item {
    pub(super) value: Value,
    pub(super) line: Option<usize>,
}

pub(super) enum Value {
    Null,
    /// The text as it was written, and what the format takes it for.
    Scalar(String, ScalarType),
    List(Vec<Item>),
    /// The entries in the order written. Keys are not split at their dots.
    Table(Vec<(String, Item)>),
}

#[derive(Clone, Copy)]
pub(super) enum ScalarType {
    /// The format has only text.
    Unknown,
    String,
    Bool(bool),
    Integer(i128),
    Float(f64),
}

impl Document {
    /// Makes a document of a format that nests its tables.
    #[cfg(any(feature = "json", feature = "toml", feature = "yaml"))]
    pub(super) fn nested(root: Item) -> Self {
        Self { root, is_flat: false }
    }

    /// Makes a document of dotted keys, each with its text and its line.
    pub(crate) fn flat(pairs: Vec<(String, String, Option<usize>)>) -> Result<Self, FormatError> {
        let mut entries = Vec::with_capacity(pairs.len());
        for (key, text, line) in pairs {
            if key.matches(['.', '[']).count() >= MAX_DEPTH {
                return Err(FormatError::new(&too_deep(), line));
            }
            entries.push((key, Item { value: Value::Scalar(text, ScalarType::Unknown), line }));
        }
        Ok(Self { root: Item { value: Value::Table(entries), line: None }, is_flat: true })
    }
}

impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Document").finish_non_exhaustive()
    }
}

impl<'de> Deserialize<'de> for Item {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self { value: read_value::<Self, D>(deserializer)?, line: None })
    }
}

/// Reads any value from a parser, which must limit the depth. What lies inside the value is read as a `Child`.
pub(super) fn read_value<'de, Child, D>(parser: D) -> Result<Value, D::Error>
where
    Child: Deserialize<'de> + Into<Item>,
    D: Deserializer<'de>,
{
    parser.deserialize_any(ValueVisitor::<Child>(PhantomData))
}

struct ValueVisitor<Child>(PhantomData<Child>);

impl<'de, Child: Deserialize<'de> + Into<Item>> Visitor<'de> for ValueVisitor<Child> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table, a list or a single value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(Value::Scalar(value.to_string(), ScalarType::Bool(value)))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(Value::Scalar(value.to_string(), ScalarType::Integer(value.into())))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(Value::Scalar(value.to_string(), ScalarType::Integer(value.into())))
    }

    fn visit_i128<E>(self, value: i128) -> Result<Value, E> {
        Ok(Value::Scalar(value.to_string(), ScalarType::Integer(value)))
    }

    fn visit_u128<E>(self, value: u128) -> Result<Value, E> {
        Ok(Value::Scalar(value.to_string(), ScalarType::Unknown))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        // Unlike `Display`, `Debug` keeps the point of a whole number, so the text is never taken for an integer.
        Ok(Value::Scalar(format!("{value:?}"), ScalarType::Float(value)))
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(Value::Scalar(value.to_owned(), ScalarType::String))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(child) = list.next_element::<Child>()? {
            items.push(child.into());
        }
        Ok(Value::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<Value, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, child)) = table.next_entry::<String, Child>()? {
            entries.push((key, child.into()));
        }
        Ok(Value::Table(entries))
    }
}
