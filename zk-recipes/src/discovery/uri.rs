//! Curator's URI templates.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use zk_client::ErrorKind;

use super::{ServiceInstance, ServiceType};
use crate::{Error, Result};

/// A template such as `{scheme}://{address}:{port}/api`. Make one with `parse`.
///
/// The variables are `scheme`, `name`, `id`, `address`, `port`, `ssl-port`, `registration-time-utc` and
/// `service-type`; `{[}` and `{]}` stand for braces. One without a value comes out empty.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct UriSpec {
    parts: Vec<Part>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Part {
    value: String,
    #[serde(default)]
    variable: bool,
}

impl FromStr for UriSpec {
    type Err = Error;

    fn from_str(template: &str) -> Result<Self> {
        let mut parts = Vec::new();
        let mut variable = false;
        for piece in template.split_inclusive(['{', '}']) {
            let text = piece.strip_suffix(if variable { '}' } else { '{' }).unwrap_or(piece);
            if text.contains(['{', '}']) {
                return Err(unpaired(template));
            }
            if !text.is_empty() {
                parts.push(Part { value: if variable { text.trim() } else { text }.to_owned(), variable });
            }
            variable ^= text.len() < piece.len();
        }
        if variable { Err(unpaired(template)) } else { Ok(Self { parts }) }
    }
}

fn unpaired(template: &str) -> Error {
    let problem =
        format!("the braces in {template:?} do not pair up; write {{[}} and {{]}} for literal ones");
    zk_client::Error::new("uri spec", None, ErrorKind::InvalidArgument(problem)).into()
}

impl UriSpec {
    /// Fills in the template. `variables` add to the instance's, and win over them. Nothing is escaped.
    pub fn build(&self, instance: &ServiceInstance, variables: &[(&str, &str)]) -> String {
        let text = |part: &Part| match variables.iter().find(|(name, _)| *name == part.value) {
            _ if !part.variable => Some(part.value.clone()),
            Some((_, value)) => Some((*value).to_owned()),
            None => variable(instance, &part.value),
        };
        self.parts.iter().filter_map(text).collect()
    }
}

fn variable(instance: &ServiceInstance, name: &str) -> Option<String> {
    let text = match name {
        "[" => "{",
        "]" => "}",
        "scheme" if instance.ssl_port.is_some() => "https",
        "scheme" => "http",
        "name" => &instance.name,
        "id" => &instance.id,
        "address" => instance.address.as_ref()?,
        "port" => &instance.port?.to_string(),
        "ssl-port" => &instance.ssl_port?.to_string(),
        "registration-time-utc" => &instance.registration_time_utc.to_string(),
        "service-type" => match instance.service_type {
            ServiceType::Dynamic => "dynamic",
            ServiceType::DynamicSequential => "dynamic_sequential",
            ServiceType::Static => "static",
            ServiceType::Permanent => "permanent",
        },
        _ => return None,
    };
    Some(text.to_owned())
}
