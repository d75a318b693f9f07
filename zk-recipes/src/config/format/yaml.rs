//! The YAML format.

use std::fmt;

use serde::Serialize;
use serde::de::{
    Deserialize, DeserializeOwned, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor,
};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{Error, NonFiniteFloatPolicy, Spanned, UserMessageFormatter};

use super::binding::bind;
use super::document::{Document, Item, MAX_DEPTH, ScalarType, Value, read_value, too_deep};
use super::error::{FormatError, last_line};
use super::mergeable::sealed::Layer;
use super::text::parse_text;
use super::traits::{Cause, Decode, Encode};

/// How many keys, values, lists and tables a document may have once its aliases are expanded.
const MAX_ITEMS: usize = 250_000;
/// How many of those items may be copies that aliases make. A table or a list counts twice.
const MAX_ALIASED_ITEMS: usize = 50_000;
/// How much text a document may have once its aliases are expanded.
const MAX_TEXT_BYTES: usize = 16 << 20;

/// YAML, through serde. Needs the feature `yaml`.
///
/// The field's type decides how a value is read, so `"8080"` fills a number, and `1.10` or `no` fills a string as
/// it was written. Dotted keys fill nested fields, and `pool-size` or `poolSize` fills `pool_size`. Anchors,
/// aliases and merge keys work.
///
/// A node holds one document. It may be nested 32 levels deep, and may have 250,000 items and 16 MiB of text once
/// its aliases are expanded. Aliases may add up to 50,000 of those items.
///
/// ```
/// use zk_recipes::format::{Decode, Yaml};
///
/// #[derive(serde::Deserialize)]
/// struct Database {
///     version: String,
///     pool_size: u32,
/// }
///
/// let database: Database = Yaml.decode(b"version: 1.10\npool-size: '20'").unwrap().unwrap();
/// assert_eq!((database.version.as_str(), database.pool_size), ("1.10", 20));
/// ```
#[derive(Debug, Clone, Copy, Default)]
pub struct Yaml;

/// A YAML value with its line.
struct Located(Item);

/// A YAML value whose parts have their lines.
struct Unlocated(Value);

impl<'de> Deserialize<'de> for Located {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        let Spanned { value: Unlocated(value), referenced, .. } = Spanned::deserialize(parser)?;
        Ok(Self(Item { value, line: line_of(referenced) }))
    }
}

impl<'de> Deserialize<'de> for Unlocated {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        read_value::<Located, D>(parser).map(Self)
    }
}

impl From<Located> for Item {
    fn from(located: Located) -> Self {
        located.0
    }
}

fn line_of(location: serde_saphyr::Location) -> Option<usize> {
    usize::try_from(location.line()).ok().filter(|line| *line > 0)
}

/// Reads the document a second time, to replace the text of each number and boolean with what was written.
/// The parser tells either the type or the text of a value, and `1.10` must not fill a string as `1.1`.
struct Spelling<'a>(&'a mut Value);

impl<'de> DeserializeSeed<'de> for Spelling<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        match self.0 {
            Value::Null | Value::Scalar(_, ScalarType::String) => {
                IgnoredAny::deserialize(parser)?;
            }
            Value::Scalar(text, _) => *text = String::deserialize(parser)?,
            Value::List(_) | Value::Table(_) => parser.deserialize_any(self)?,
        }
        Ok(())
    }
}

impl<'de> Visitor<'de> for Spelling<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table or a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        if let Value::List(items) = self.0 {
            for item in items {
                list.next_element_seed(Spelling(&mut item.value))?;
            }
        }
        list.next_element::<IgnoredAny>().map(drop)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<(), A::Error> {
        if let Value::Table(entries) = self.0 {
            for (_, item) in entries {
                table.next_key::<String>()?;
                table.next_value_seed(Spelling(&mut item.value))?;
            }
        }
        table.next_key::<String>().map(drop)
    }
}

fn options() -> serde_saphyr::Options {
    serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            // Above the scanner's look-ahead, so that deep brackets fail on `max_depth`, which names the cause.
            flow_nesting_limit: 4096,
            max_nodes: MAX_ITEMS,
            max_total_scalar_bytes: MAX_TEXT_BYTES,
            // The limits above bound what aliases expand to, so one anchor may have any number of them.
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIASED_ITEMS },
        // `no` and `on` are text unless the field is a boolean.
        strict_booleans: true,
        null_as_string: false,
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        // A snippet quotes the line, which may hold a secret.
        with_snippet: false,
    }
}

fn describe(error: &Error, text: &str) -> FormatError {
    let line = error.location().and_then(line_of);
    match error.original_error() {
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => FormatError::new(&too_deep(), line),
        Error::Budget { .. } => {
            FormatError::new("the document is too large, with its aliases expanded", line)
                .with_hint(&format!("the limits are {MAX_ITEMS} items and {} MiB", MAX_TEXT_BYTES >> 20))
        }
        Error::AliasReplayLimitExceeded { .. } => {
            FormatError::new(&format!("aliases expand to more than {MAX_ALIASED_ITEMS} items"), line)
        }
        _ => {
            let error = FormatError { message: error.render_with_formatter(&UserMessageFormatter), line };
            match text.split_once('\u{a0}') {
                Some((before, _)) => {
                    error.with_hint(&format!("line {} has a no-break space", last_line(before)))
                }
                None => error,
            }
        }
    }
}

fn parse(text: &str) -> Result<Document, FormatError> {
    // The last newline belongs to a block of text that ends the document.
    let text = format!("{text}\n");
    let describe = |error| describe(&error, &text);
    let Located(mut root) = serde_saphyr::from_str_with_options(&text, options()).map_err(describe)?;
    if !matches!(root.value, Value::Null) {
        serde_saphyr::with_deserializer_from_str_with_options(&text, options(), |parser| {
            Spelling(&mut root.value).deserialize(parser)
        })
        .map_err(describe)?;
    }
    Ok(Document::nested(root))
}

impl<T: DeserializeOwned> Decode<T> for Yaml {
    fn decode(&self, data: &[u8]) -> Result<Option<T>, Cause> {
        parse_text(data, |text| bind(&[Some(&parse(text)?)]).map_err(FormatError::from))
    }
}

impl<T: Serialize> Encode<T> for Yaml {
    fn encode(&self, value: &T) -> Result<Vec<u8>, Cause> {
        // Newlines at the end of a node are not kept, so no text may be written as a block that relies on them.
        let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
        Ok(serde_saphyr::to_string_with_options(value, options)?.into_bytes())
    }
}

impl<T> Layer<T> for Yaml {
    fn parse(&self, data: &[u8]) -> Result<Option<Document>, Cause> {
        parse_text(data, parse)
    }
}
