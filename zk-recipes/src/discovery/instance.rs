//! One instance of a service, in Curator's JSON.

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use zk_client::{ErrorKind, path};

use super::UriSpec;
use crate::Result;
use crate::steps::failure;

/// What kind of node an instance has.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ServiceType {
    /// Ephemeral: there for as long as its registration and its process are.
    #[default]
    Dynamic,
    /// Like `Dynamic`, with a counter in the node's name, so that several can have one id.
    DynamicSequential,
    /// Persistent: there until it is withdrawn. Curator's discovery server removes it once it is old.
    Static,
    /// Persistent: there until it is withdrawn.
    Permanent,
}

/// One instance of a service. Start with [`new`](Self::new), and set what else you need.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ServiceInstance {
    /// The service's name.
    #[serde(default, deserialize_with = "or_default")]
    pub name: String,
    /// Unique within the service. Registering gives an empty one a new UUID.
    #[serde(default, deserialize_with = "or_default")]
    pub id: String,
    /// A host name or IP address.
    pub address: Option<String>,
    /// The plain port.
    #[serde(default, deserialize_with = "port")]
    pub port: Option<u16>,
    /// The TLS port.
    #[serde(default, deserialize_with = "port")]
    pub ssl_port: Option<u16>,
    /// Anything else. A Java reader that expects a class needs its name in the member `@class`.
    #[serde(default)]
    pub payload: Value,
    /// Milliseconds since the epoch. Registering replaces 0 with the time.
    #[serde(rename = "registrationTimeUTC", default, deserialize_with = "or_default")]
    pub registration_time_utc: i64,
    /// What kind of node it has.
    #[serde(default, deserialize_with = "or_default")]
    pub service_type: ServiceType,
    /// How to make its [URI](Self::uri).
    pub uri_spec: Option<UriSpec>,
    /// Providers pass over an instance that is not enabled. It is stored only when false.
    #[serde(default = "enabled", skip_serializing_if = "Clone::clone")]
    pub enabled: bool,
}

fn enabled() -> bool {
    true
}

/// Java writes null for what is not set.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(input: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

/// Java also reads `"80"` and `80.0`, and must not see an instance that we do not.
fn port<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u16>, D::Error> {
    let read = |value: Value| {
        let text = value.as_f64().map(|number| number.to_string());
        let port = text.as_deref().or(value.as_str()).and_then(|text| text.trim().parse().ok());
        port.ok_or_else(|| D::Error::custom(format!("{value} is not a port from 0 to 65535")))
    };
    Option::deserialize(input)?.map(read).transpose()
}

/// Java wraps a payload that is neither an object nor a plain value, as in `["java.lang.Long",5]`.
fn unwrapped(payload: &Value) -> Option<&Value> {
    match payload.as_array()?.as_slice() {
        [Value::String(class), value] if class.starts_with('[') || is_class_name(class) => Some(value),
        _ => None,
    }
}

/// One payload that Java cannot read bare would make all its queries of the service throw.
fn wrapped(payload: Value) -> Value {
    let is_long = payload.as_i64().is_some_and(|number| i32::try_from(number).is_err());
    match payload {
        Value::Array(_) => Value::Array(vec!["java.util.ArrayList".into(), payload]),
        _ if is_long => Value::Array(vec!["java.lang.Long".into(), payload]),
        _ => payload,
    }
}

/// Java names a map's class in a member that is none of its entries.
fn without_map_class(payload: &Value) -> Option<Value> {
    let class = payload.get("@class")?.as_str()?;
    ["java.util.", "com.google.common.collect."]
        .iter()
        .any(|package| class.starts_with(package))
        .then_some(())?;
    let mut entries = payload.as_object()?.clone();
    entries.remove("@class");
    Some(entries.into())
}

fn is_class_name(text: &str) -> bool {
    text.rsplit_once('.').is_some_and(|(_, name)| name.starts_with(char::is_uppercase))
}

impl ServiceInstance {
    /// An enabled, dynamic instance with no id yet.
    pub fn new(name: impl Into<String>, address: impl Into<String>, port: u16) -> Self {
        Self {
            name: name.into(),
            id: String::new(),
            address: Some(address.into()),
            port: Some(port),
            ssl_port: None,
            payload: Value::Null,
            registration_time_utc: 0,
            service_type: ServiceType::Dynamic,
            uri_spec: None,
            enabled: true,
        }
    }

    /// Sets the id.
    #[must_use]
    pub fn with_id(self, id: impl Into<String>) -> Self {
        Self { id: id.into(), ..self }
    }

    /// Sets the payload.
    pub fn with_payload(self, payload: impl Serialize) -> Result<Self> {
        let payload = serde_json::to_value(payload).map_err(|cause| self.invalid(cause))?;
        // Wrapped at once, so that a list that only looks like a wrapper is read back whole.
        Ok(Self { payload: wrapped(payload), ..self })
    }

    /// The payload as a `T`, without the class that Java adds to lists, maps and long numbers.
    pub fn payload_as<T: DeserializeOwned>(&self) -> Result<T> {
        let map = without_map_class(&self.payload);
        let read = T::deserialize(map.as_ref().or(unwrapped(&self.payload)).unwrap_or(&self.payload));
        Ok(read.map_err(|cause| failure("decode", &self.id, ErrorKind::InvalidData(cause.to_string())))?)
    }

    /// The URI that its [`uri_spec`](Self::uri_spec) gives, if it has one.
    #[doc(alias = "buildUriSpec")]
    pub fn uri(&self) -> Option<String> {
        self.uri_spec.as_ref().map(|spec| spec.build(self, &[]))
    }

    pub(super) fn invalid(&self, cause: impl ToString) -> zk_client::Error {
        failure("register", &self.name, ErrorKind::InvalidArgument(cause.to_string()))
    }

    pub(super) fn encode(&self) -> Result<Vec<u8>> {
        let mut stored = self.clone();
        if unwrapped(&self.payload).is_none() {
            stored.payload = wrapped(stored.payload);
        }
        Ok(serde_json::to_vec(&stored).map_err(|cause| self.invalid(cause))?)
    }

    /// A name or id that the JSON leaves out comes from the node's path.
    pub(super) fn decode(node: &str, data: &[u8]) -> zk_client::Result<Self> {
        let read = serde_json::from_slice(data.strip_prefix("\u{feff}".as_bytes()).unwrap_or(data));
        let mut instance: Self =
            read.map_err(|cause| failure("decode", node, ErrorKind::InvalidData(cause.to_string())))?;
        let (service, id) = path::split(node);
        for (field, fallback) in [(&mut instance.name, path::split(service).1), (&mut instance.id, id)] {
            if field.is_empty() {
                fallback.clone_into(field);
            }
        }
        Ok(instance)
    }
}
