//! One instance of a service, in Curator's JSON.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use zk_client::ErrorKind;

use super::coerce;
use super::uri::UriSpec;
use crate::error::Result;
use crate::steps::failure;

/// What kind of node an instance has.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ServiceType {
    /// Ephemeral: there for as long as its registration and its process are.
    #[default]
    Dynamic,
    /// Like `Dynamic`, with a sequence number in the node's name, so that several can have one id.
    DynamicSequential,
    /// Persistent: there until it is withdrawn. Curator's discovery server removes it once it is old.
    Static,
    /// Persistent: there until it is withdrawn.
    Permanent,
}

/// One instance of a service. Start with [`new`](Self::new), and set what else you need.
///
/// ```
/// let mut instance = zk_recipes::ServiceInstance::new("web", "10.0.0.7", 8080).with_payload(["eu-west"])?;
/// instance.uri_spec = Some("{scheme}://{address}:{port}/api".parse()?);
/// assert_eq!(instance.uri().as_deref(), Some("http://10.0.0.7:8080/api"));
/// assert_eq!(instance.payload_as::<Vec<String>>()?, ["eu-west"]);
/// # Ok::<(), zk_recipes::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", try_from = "Unchecked")]
#[non_exhaustive]
pub struct ServiceInstance {
    /// The service's name. It can be nested, as in `billing/invoices`.
    pub name: String,
    /// Unique within the service. Registering gives an empty one a new UUID.
    pub id: String,
    /// A host name or IP address.
    pub address: Option<String>,
    /// The plain port. A negative one, as Druid stores for a port that is off, is read as `None`.
    pub port: Option<u16>,
    /// The TLS port.
    pub ssl_port: Option<u16>,
    /// Anything else. A Java reader that expects a class needs its name in the member `@class`.
    pub payload: Value,
    /// Milliseconds since the epoch. Registering replaces 0 with the time.
    #[serde(rename = "registrationTimeUTC")]
    pub registration_time_utc: i64,
    /// What kind of node it has.
    pub service_type: ServiceType,
    /// How to make its [URI](Self::uri).
    pub uri_spec: Option<UriSpec>,
    /// Providers do not offer an instance that is not enabled. It is stored only when false.
    #[serde(skip_serializing_if = "Clone::clone")]
    pub enabled: bool,
}

/// The JSON of an instance, before its members have been checked.
#[derive(Deserialize)]
#[serde(transparent)]
struct Unchecked(Value);

impl TryFrom<Unchecked> for ServiceInstance {
    type Error = String;

    fn try_from(json: Unchecked) -> Result<Self, String> {
        Self::from_json(json.0)
    }
}

impl ServiceType {
    /// Reads the name, or the position in Curator's enum, which some writers store instead.
    fn from_json(value: Value) -> Result<Self, String> {
        match coerce::text(value)?.as_deref().map(str::trim) {
            None | Some("DYNAMIC" | "0") => Ok(Self::Dynamic),
            Some("STATIC" | "1") => Ok(Self::Static),
            Some("PERMANENT" | "2") => Ok(Self::Permanent),
            Some("DYNAMIC_SEQUENTIAL" | "3") => Ok(Self::DynamicSequential),
            Some(_) => Err("is not DYNAMIC, DYNAMIC_SEQUENTIAL, STATIC or PERMANENT".into()),
        }
    }
}

/// Returns the port that a number stands for, if it is one.
fn as_port(number: f64) -> Option<u16> {
    Some(number as u16).filter(|port| f64::from(*port) == number)
}

/// Returns what is inside Java's wrapper, if the payload has one. Java wraps a payload that
/// is neither an object nor a plain value, as in `["java.lang.Long",5]`.
fn unwrapped(payload: &Value) -> Option<&Value> {
    match payload.as_array()?.as_slice() {
        [Value::String(class), value] if class.starts_with('[') || is_class_name(class) => Some(value),
        _ => None,
    }
}

/// Wraps a payload that Java cannot read bare. One such payload would make all its queries of the service throw.
fn wrapped(payload: Value) -> Value {
    let is_long = payload.as_i64().is_some_and(|number| i32::try_from(number).is_err());
    match payload {
        Value::Array(_) => Value::Array(vec!["java.util.ArrayList".into(), payload]),
        _ if is_long => Value::Array(vec!["java.lang.Long".into(), payload]),
        _ => payload,
    }
}

/// Returns a Java map without the member that names its class, which is none of its entries.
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

    /// Sets the payload. Fails if it cannot be written as JSON.
    pub fn with_payload(self, payload: impl Serialize) -> Result<Self> {
        let payload = serde_json::to_value(payload).map_err(|cause| self.invalid(cause))?;
        // Wrapped at once, so that a list that only looks like a wrapper is read back whole.
        Ok(Self { payload: wrapped(payload), ..self })
    }

    /// The payload as a `T`, without the class that Java adds to lists, maps and long numbers. Fails with
    /// `InvalidData` if it is not a `T`.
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

    /// The value of one of a URI template's variables.
    fn variable(&self, name: &str) -> Option<String> {
        let text = match name {
            "scheme" if self.ssl_port.is_some() => "https",
            "scheme" => "http",
            "name" => &self.name,
            "id" => &self.id,
            "address" => self.address.as_ref()?,
            "port" => &self.port?.to_string(),
            "ssl-port" => &self.ssl_port?.to_string(),
            "registration-time-utc" => &self.registration_time_utc.to_string(),
            "service-type" => match self.service_type {
                ServiceType::Dynamic => "dynamic",
                ServiceType::DynamicSequential => "dynamic_sequential",
                ServiceType::Static => "static",
                ServiceType::Permanent => "permanent",
            },
            _ => return None,
        };
        Some(text.to_owned())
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

    /// Reads the members that Curator knows, and ignores the others. The error names the member at fault.
    pub(super) fn from_json(json: Value) -> Result<Self, String> {
        let Value::Object(members) = json else { return Err("the JSON is not an object".into()) };
        let mut instance = Self { address: None, port: None, ..Self::new("", "", 0) };
        let mut ports = [None, None];
        for (name, value) in members {
            let problem = |problem: String| format!("the member {name:?} {problem}");
            match name.as_str() {
                "name" => instance.name = coerce::text(value).map_err(problem)?.unwrap_or_default(),
                "id" => instance.id = coerce::text(value).map_err(problem)?.unwrap_or_default(),
                "address" => instance.address = coerce::text(value).map_err(problem)?,
                "port" => ports[0] = coerce::number(&value).map_err(problem)?,
                "sslPort" => ports[1] = coerce::number(&value).map_err(problem)?,
                "payload" => instance.payload = value,
                "registrationTimeUTC" => {
                    let time = coerce::number(&value).map_err(problem)?.unwrap_or_default();
                    instance.registration_time_utc = value.as_i64().unwrap_or(time as i64);
                }
                "serviceType" => instance.service_type = ServiceType::from_json(value).map_err(problem)?,
                "uriSpec" => instance.uri_spec = UriSpec::from_json(value).map_err(problem)?,
                "enabled" => instance.enabled = coerce::boolean(&value).map_err(problem)?,
                _ => {}
            }
        }
        // Druid writes -1 for a port that is off. Any other number that is no port counts as off too, unless that
        // leaves the instance with no port to call, which is worth reporting.
        [instance.port, instance.ssl_port] = ports.map(|number| number.and_then(as_port));
        let has_port = instance.port.or(instance.ssl_port).is_some();
        match ports.into_iter().flatten().find(|number| *number >= 0.0) {
            Some(number) if !has_port => Err(format!("{number} is not a port from 0 to 65535")),
            _ => Ok(instance),
        }
    }
}

impl UriSpec {
    /// Fills in the template. `variables` add to the instance's, and win over them. Nothing is escaped.
    pub fn build(&self, instance: &ServiceInstance, variables: &[(&str, &str)]) -> String {
        self.fill(|name| match variables.iter().find(|(given, _)| *given == name) {
            Some((_, value)) => Some((*value).to_owned()),
            None => instance.variable(name),
        })
    }
}
