//! What the layers say about one field, and the rules by which later settings override earlier ones.

use std::collections::BTreeMap;

use serde::de::{Error as _, Unexpected};

use super::error::{BindError, Origin};
use crate::config::format::document::{Document, Item, ScalarType, Value};
use crate::config::format::keys;

/// A [`Value`] by reference. Its text can also be a key, or one item of a list with commas.
#[derive(Clone, Copy)]
pub(super) enum ValueRef<'a> {
    Null,
    Scalar(&'a str, ScalarType),
    List(&'a [Item]),
    Table(&'a [(String, Item)]),
}

impl ValueRef<'_> {
    pub(super) fn unexpected(self) -> Unexpected<'static> {
        match self {
            Self::Null => Unexpected::Unit,
            Self::Scalar(..) => Unexpected::Str(""),
            Self::List(_) => Unexpected::Seq,
            Self::Table(_) => Unexpected::Map,
        }
    }
}

/// One thing that a layer says about a field.
#[derive(Clone, Copy)]
struct Setting<'a> {
    /// What is left of a dotted key, if the value is for something inside the field.
    rest: Option<&'a str>,
    value: ValueRef<'a>,
    origin: Origin,
    is_flat: bool,
}

impl<'a> Setting<'a> {
    fn child(self, item: &'a Item) -> Self {
        let value = match &item.value {
            Value::Null => ValueRef::Null,
            Value::Scalar(text, scalar_type) => ValueRef::Scalar(text, *scalar_type),
            Value::List(items) => ValueRef::List(items),
            Value::Table(entries) => ValueRef::Table(entries),
        };
        Self { rest: None, value, origin: Origin { line: item.line, ..self.origin }, ..self }
    }

    fn is_table(&self) -> bool {
        self.rest.is_some() || matches!(self.value, ValueRef::Table(_))
    }
}

/// A key of a table, with its value.
pub(super) struct Entry<'a> {
    pub(super) key: &'a str,
    /// Whether the key is known to be a dotted path. Otherwise it may be a name with dots, such as a host's.
    pub(super) is_path: bool,
    setting: Setting<'a>,
}

impl Entry<'_> {
    pub(super) fn is_scalar(&self) -> bool {
        matches!(self.setting.value, ValueRef::Scalar(..))
    }
}

/// The settings of one field, in the order of the layers and of their lines.
#[derive(Default)]
pub(super) struct Settings<'a>(Vec<Setting<'a>>);

impl<'a> Settings<'a> {
    pub(super) fn of(layers: &[Option<&'a Document>]) -> Self {
        let mut settings = Vec::new();
        for (layer, document) in layers.iter().enumerate() {
            if let Some(Document { root, is_flat }) = document {
                let origin = Origin { layer, line: None };
                settings.push(
                    Setting { rest: None, value: ValueRef::Null, origin, is_flat: *is_flat }.child(root),
                );
            }
        }
        Self(settings)
    }

    /// Returns settings that hold only `text`, written where these were. A key is read from them as a value is.
    pub(super) fn with_text(&self, text: &'a str) -> Self {
        let value = ValueRef::Scalar(text, ScalarType::String);
        Self(self.0.last().map(|last| Setting { rest: None, value, ..*last }).into_iter().collect())
    }

    /// Returns the last setting of the field itself. A key can have both a value and keys below it.
    fn last_direct(&self) -> Option<&Setting<'a>> {
        self.0.iter().rfind(|setting| setting.rest.is_none())
    }

    pub(super) fn origin(&self) -> Option<Origin> {
        self.last_direct().or(self.0.last()).map(|setting| setting.origin)
    }

    /// Returns the value for a type that takes a single one: the last wins.
    pub(super) fn single(&self) -> ValueRef<'a> {
        self.last_direct().map_or(ValueRef::Table(&[]), |setting| setting.value)
    }

    /// Returns the shape of the last setting, for a type that takes any.
    pub(super) fn last(&self) -> ValueRef<'a> {
        match self.0.last() {
            Some(setting) if setting.rest.is_none() => setting.value,
            _ => ValueRef::Table(&[]),
        }
    }

    /// Forgets the last null and what came before it.
    pub(super) fn forget_up_to_null(&mut self) {
        let is_null =
            |setting: &Setting<'_>| setting.rest.is_none() && matches!(setting.value, ValueRef::Null);
        if let Some(position) = self.0.iter().rposition(is_null) {
            self.0.drain(..=position);
        }
    }

    /// Returns what stands in the place of a table, if no table of the same or a later layer overrides it.
    /// Null and empty text are a table without entries.
    pub(super) fn instead_of_table(&self) -> Option<(ValueRef<'a>, Origin)> {
        let has_content = |value| !matches!(value, ValueRef::Null | ValueRef::Scalar("", _));
        let other = self.0.iter().rfind(|setting| !setting.is_table() && has_content(setting.value))?;
        let overrides =
            |setting: &Setting<'_>| setting.is_table() && setting.origin.layer >= other.origin.layer;
        (!self.0.iter().any(overrides)).then_some((other.value, other.origin))
    }

    /// Returns the entries of all layers' tables. This is what merges tables key by key.
    pub(super) fn entries(&self) -> Vec<Entry<'a>> {
        let mut entries = Vec::new();
        for setting in self.0.iter().copied() {
            match (setting.rest, setting.value) {
                (Some(key), _) => entries.push(Entry { key, is_path: true, setting }),
                (None, ValueRef::Table(table)) => {
                    for (key, item) in table {
                        entries.push(Entry { key, is_path: setting.is_flat, setting: setting.child(item) });
                    }
                }
                (None, _) => {}
            }
        }
        entries
    }

    /// Groups the entries by name, in the order in which the names first appear.
    /// `split` returns the name in an entry's key, and the rest of the key.
    pub(super) fn group(
        &self,
        split: impl Fn(&Entry<'a>) -> (&'a str, Option<&'a str>),
    ) -> Vec<(&'a str, Self)> {
        let mut groups: Vec<(&str, Self)> = Vec::new();
        let mut positions = BTreeMap::new();
        for entry in self.entries() {
            let (name, rest) = split(&entry);
            let position = *positions.entry(name).or_insert(groups.len());
            if position == groups.len() {
                groups.push((name, Self::default()));
            }
            groups[position].1.0.push(Setting { rest, ..entry.setting });
        }
        groups
    }

    /// Returns the settings of the last layer that has any.
    pub(super) fn top_layer(&self) -> Self {
        let top = self.0.last().map(|setting| setting.origin.layer);
        Self(self.0.iter().filter(|setting| Some(setting.origin.layer) == top).copied().collect())
    }

    /// Returns the items of a list. Lists are not merged: the last layer that has one replaces the others.
    pub(super) fn items(&self) -> Result<Vec<Self>, BindError> {
        let top = self.top_layer();
        if top.0.iter().any(Setting::is_table) {
            return top.numbered_items();
        }
        let Some(last) = top.0.last().copied() else { return Ok(Vec::new()) };
        let items: Vec<Setting<'a>> = match last.value {
            ValueRef::List(items) => items.iter().map(|item| last.child(item)).collect(),
            ValueRef::Scalar(text, _) => {
                let item = |text: &'a str| Setting {
                    value: ValueRef::Scalar(text.trim(), ScalarType::Unknown),
                    ..last
                };
                text.trim().split_terminator(',').map(item).collect()
            }
            ValueRef::Null | ValueRef::Table(_) => Vec::new(),
        };
        Ok(items.into_iter().map(|item| Self(vec![item])).collect())
    }

    /// Returns the items that keys such as `[0]` and `[1].host` make up.
    pub(super) fn numbered_items(&self) -> Result<Vec<Self>, BindError> {
        let mut numbered = Vec::new();
        for (name, item) in self.group(|entry| keys::split_first(entry.key)) {
            let Ok(index) = name.parse::<usize>() else {
                return Err(BindError::invalid_type(Unexpected::Map, &"a list").at(item.origin()));
            };
            numbered.push((index, item));
        }
        numbered.sort_by_key(|(index, _)| *index);
        for (expected, (index, item)) in numbered.iter().enumerate() {
            if *index != expected {
                return Err(
                    BindError::custom(format_args!("the list lacks item {expected}")).at(item.origin())
                );
            }
        }
        Ok(numbered.into_iter().map(|(_, item)| item).collect())
    }
}
