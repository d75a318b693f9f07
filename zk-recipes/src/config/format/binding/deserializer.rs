//! The serde deserializer that reads a field's settings as the type that is asked for.

use std::any::type_name;
use std::vec;

use serde::de::value::MapAccessDeserializer;
use serde::de::{self, DeserializeSeed, Deserializer, Error as _, IntoDeserializer, Unexpected, Visitor};

use super::error::BindError;
use super::hints::{Hint, Hints};
use super::settings::{Entry, Settings, ValueRef};
use crate::config::format::document::{MAX_DEPTH, ScalarType, too_deep};
use crate::config::format::keys;

type Result<T> = std::result::Result<T, BindError>;

/// Reads one field.
pub(super) struct Binder<'a> {
    settings: Settings<'a>,
    hints: &'a Hints,
    depth: usize,
    /// If a map took a dotted key whole for this field: the name of the map's visitor, and that key.
    unsplit_key: Option<(&'static str, &'a str)>,
}

fn parse_bool(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

/// Guesses the type of text, for a target that does not tell its own. `007` and `1e3` stay text.
fn guess_type(text: &str) -> ScalarType {
    let text = text.trim_end();
    if let Ok(value) = text.parse() {
        return ScalarType::Bool(value);
    }
    if let Some(value) = text.parse::<i128>().ok().filter(|value| value.to_string() == text) {
        return ScalarType::Integer(value);
    }
    match text.parse() {
        Ok(value) if text.contains('.') => ScalarType::Float(value),
        _ => ScalarType::String,
    }
}

fn visit_integer<'de, V: Visitor<'de>>(value: i128, visitor: V) -> Result<V::Value> {
    if let Ok(value) = u64::try_from(value) {
        visitor.visit_u64(value)
    } else if let Ok(value) = i64::try_from(value) {
        visitor.visit_i64(value)
    } else {
        visitor.visit_i128(value)
    }
}

impl<'a> Binder<'a> {
    pub(super) fn new(settings: Settings<'a>, hints: &'a Hints) -> Self {
        Self { settings, hints, depth: 0, unsplit_key: None }
    }

    fn child(&self, settings: Settings<'a>) -> Result<Self> {
        if self.depth >= MAX_DEPTH {
            return Err(BindError::custom(too_deep()));
        }
        Ok(Self { settings, hints: self.hints, depth: self.depth + 1, unsplit_key: None })
    }

    fn scalar(&self, expected: &dyn de::Expected) -> Result<(&'a str, ScalarType)> {
        match self.settings.single() {
            ValueRef::Scalar(text, scalar_type) => Ok((text, scalar_type)),
            other => Err(BindError::invalid_type(other.unexpected(), expected)),
        }
    }

    /// Fails with a hint if a map took a dotted key whole, although the key leads into a value that nests.
    fn check_key_is_split(&self, leads_inside: fn(&str) -> bool) -> Result<()> {
        if let Some((map, key)) = self.unsplit_key
            && leads_inside(key)
            && matches!(self.settings.single(), ValueRef::Scalar(..))
        {
            self.hints.add(Hint::ValuesNest(map));
            return Err(BindError::custom("the key has to be split"));
        }
        Ok(())
    }

    fn check_table(&self, expected: &dyn de::Expected) -> Result<()> {
        self.check_key_is_split(|_| true)?;
        match self.settings.instead_of_table() {
            Some((found, origin)) => {
                Err(BindError::invalid_type(found.unexpected(), expected).at(Some(origin)))
            }
            None => Ok(()),
        }
    }

    fn table(self, groups: Vec<(&'a str, Settings<'a>)>, unsplit_by: Option<&'static str>) -> Table<'a> {
        Table { parent: self, groups: groups.into_iter(), current: None, unsplit_by }
    }

    fn visit_list<'de, V: Visitor<'de>>(self, items: Vec<Settings<'a>>, visitor: V) -> Result<V::Value> {
        let length = items.len();
        let mut list = List { parent: self, items: items.into_iter().enumerate() };
        let value = visitor.visit_seq(&mut list)?;
        match list.items.len() {
            0 => Ok(value),
            _ => Err(BindError::invalid_length(length, &"fewer items")),
        }
    }
}

/// Implements methods of [`Deserializer`] by calling another of its methods.
macro_rules! forward {
    ($($method:ident)+ => $target:ident) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            self.$target(visitor)
        }
    )+};
}

impl<'de, 'a> Deserializer<'de> for Binder<'a> {
    type Error = BindError;

    forward!(deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 => deserialize_i128);
    forward!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 => deserialize_i128);
    forward!(deserialize_f32 => deserialize_f64);
    forward!(deserialize_char deserialize_string => deserialize_str);
    forward!(deserialize_bytes deserialize_byte_buf => deserialize_any);
    forward!(deserialize_unit => deserialize_ignored_any);

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.settings.last() {
            ValueRef::Null => visitor.visit_unit(),
            ValueRef::Scalar(text, written) => {
                match if matches!(written, ScalarType::Unknown) { guess_type(text) } else { written } {
                    ScalarType::Bool(value) => visitor.visit_bool(value),
                    ScalarType::Integer(value) => visit_integer(value, visitor),
                    ScalarType::Float(value) => visitor.visit_f64(value),
                    ScalarType::String | ScalarType::Unknown => visitor.visit_str(text),
                }
            }
            ValueRef::List(_) => self.deserialize_seq(visitor),
            ValueRef::Table(_) => {
                let top = self.settings.top_layer();
                if top.entries().first().is_some_and(|entry| entry.is_path)
                    && let Ok(items) = top.numbered_items()
                {
                    return self.visit_list(items, visitor);
                }
                let split = |entry: &Entry<'a>| {
                    if entry.is_path { keys::split_first(entry.key) } else { (entry.key, None) }
                };
                let groups = self.settings.group(split);
                visitor.visit_map(self.table(groups, None))
            }
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let (text, _) = self.scalar(&visitor)?;
        match parse_bool(text) {
            Some(value) => visitor.visit_bool(value),
            None => Err(BindError::invalid_value(Unexpected::Str(text), &"true or false")),
        }
    }

    fn deserialize_i128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.scalar(&visitor)? {
            (_, ScalarType::Integer(value)) => visit_integer(value, visitor),
            (text, _) => match text.trim().parse() {
                Ok(value) => visit_integer(value, visitor),
                Err(_) => Err(BindError::invalid_value(Unexpected::Str(text), &visitor)),
            },
        }
    }

    fn deserialize_u128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.scalar(&visitor)?.0.trim().parse() {
            Ok(value) => visitor.visit_u128(value),
            Err(_) => self.deserialize_i128(visitor),
        }
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.scalar(&visitor)? {
            (_, ScalarType::Float(value)) => visitor.visit_f64(value),
            (text, _) => match text.trim().parse() {
                Ok(value) => visitor.visit_f64(value),
                Err(_) => self.deserialize_i128(visitor),
            },
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let (text, _) = self.scalar(&visitor)?;
        visitor.visit_str(text)
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if let Some((map, _)) = self.unsplit_key {
            self.hints.add(Hint::KeysAreFields(map));
            return Err(BindError::custom("the key has to be split"));
        }
        self.deserialize_str(visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_option<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value> {
        let hints = self.hints;
        let hint = Hint::EmptyIsNone(type_name::<V>());
        let is_empty = matches!(self.settings.last(), ValueRef::Scalar("", _));
        if matches!(self.settings.last(), ValueRef::Null) || (is_empty && hints.has(hint)) {
            return visitor.visit_none();
        }
        self.settings.forget_up_to_null();
        let result = visitor.visit_some(self);
        if is_empty && result.is_err() {
            hints.add(hint);
        }
        result
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.check_key_is_split(keys::starts_a_list)?;
        let items = self.settings.items()?;
        self.visit_list(items, visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.check_table(&visitor)?;
        let map = type_name::<V>();
        let keys_are_fields = self.hints.has(Hint::KeysAreFields(map));
        let values_nest = self.hints.has(Hint::ValuesNest(map));
        let groups = self.settings.group(|entry| {
            let (first, rest) = keys::split_first(entry.key);
            let is_split = keys_are_fields
                || (values_nest && (entry.is_path || entry.is_scalar()))
                || (entry.is_path && rest.is_none());
            if is_split { (first, rest) } else { (entry.key, None) }
        });
        let unsplit_by = (!keys_are_fields && !values_nest).then_some(map);
        visitor.visit_map(self.table(groups, unsplit_by))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        self.check_table(&visitor)?;
        let groups =
            self.settings.group(|entry| keys::find_field(fields, entry.key).unwrap_or((entry.key, None)));
        visitor.visit_map(self.table(groups, None))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        if let ValueRef::Scalar(text, _) = self.settings.last() {
            let name = keys::find_name(variants, text.trim()).unwrap_or(text);
            return visitor.visit_enum(name.into_deserializer());
        }
        self.check_table(&visitor)?;
        let split = |entry: &Entry<'a>| keys::find_field(variants, entry.key).unwrap_or((entry.key, None));
        // The last layer chooses the variant, and earlier ones can fill in its fields.
        let [(chosen, _)] = self.settings.top_layer().group(split)[..] else {
            return Err(BindError::custom(format_args!(
                "expected exactly one of `{}`",
                variants.join("`, `")
            )));
        };
        let mut groups = self.settings.group(split);
        groups.retain(|(name, _)| *name == chosen);
        visitor.visit_enum(MapAccessDeserializer::new(self.table(groups, None)))
    }
}

/// Hands a table's entries to a visitor.
struct Table<'a> {
    parent: Binder<'a>,
    groups: vec::IntoIter<(&'a str, Settings<'a>)>,
    current: Option<(&'a str, Settings<'a>)>,
    /// The name of the map's visitor, if it takes dotted keys whole until a hint says otherwise.
    unsplit_by: Option<&'static str>,
}

impl<'a> Table<'a> {
    fn child(&self, name: &'a str, settings: Settings<'a>) -> Result<Binder<'a>> {
        let mut child = self.parent.child(settings)?;
        if keys::split_first(name).1.is_some() {
            child.unsplit_key = self.unsplit_by.map(|map| (map, name));
        }
        Ok(child)
    }
}

impl<'de> de::MapAccess<'de> for Table<'_> {
    type Error = BindError;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        let Some((name, settings)) = self.groups.next() else { return Ok(None) };
        let key = self.child(name, settings.with_text(name)).and_then(|key| seed.deserialize(key));
        let key = key.map_err(|error| error.at(settings.origin()))?;
        self.current = Some((name, settings));
        Ok(Some(key))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value> {
        let (name, settings) = self.current.take().unwrap_or_default();
        let origin = settings.origin();
        let value = self.child(name, settings).and_then(|value| seed.deserialize(value));
        value.map_err(|error| error.within(name, origin))
    }
}

/// Hands a list's items to a visitor.
struct List<'a> {
    parent: Binder<'a>,
    items: std::iter::Enumerate<vec::IntoIter<Settings<'a>>>,
}

impl<'de> de::SeqAccess<'de> for List<'_> {
    type Error = BindError;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        let Some((index, settings)) = self.items.next() else { return Ok(None) };
        let origin = settings.origin();
        let item = self.parent.child(settings).and_then(|item| seed.deserialize(item));
        item.map(Some).map_err(|error| error.within(&index.to_string(), origin))
    }
}
