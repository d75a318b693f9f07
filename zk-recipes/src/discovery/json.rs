//! Reading an instance's node.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use serde_json::Value;
use zk_client::{Client, Error, ErrorKind, Result, Stat, path};

use super::instance::ServiceInstance;
use crate::steps::failure;
use crate::telemetry::warn_limited;

/// Decodes the node at `path`, which lies below `service`. A name or id that the JSON leaves out comes from those.
///
/// Returns `None` for an empty persistent node, which is the parent of a service with a nested name.
pub(super) fn decode(service: &str, path: &str, data: &[u8], stat: &Stat) -> Result<Option<ServiceInstance>> {
    if data.is_empty() && !stat.is_ephemeral() {
        return Ok(None);
    }
    let invalid = |problem: String| failure("decode", path, ErrorKind::InvalidData(problem));
    // Java stops at the end of the first value, so writers get away with a NUL or other bytes after it.
    let value = match serde_json::Deserializer::from_slice(&to_utf8(data)).into_iter::<Value>().next() {
        Some(value) => value.map_err(|cause| invalid(cause.to_string()))?,
        None => return Err(invalid("the node is empty".into())),
    };
    let mut instance = ServiceInstance::from_json(value).map_err(invalid)?;
    if instance.name.is_empty() {
        service.clone_into(&mut instance.name);
    }
    if instance.id.is_empty() {
        path::split(path).1.clone_into(&mut instance.id);
    }
    Ok(Some(instance))
}

/// Removes a byte-order mark, and converts UTF-16. Without a mark, the zero byte of the first character tells.
fn to_utf8(data: &[u8]) -> Cow<'_, [u8]> {
    let encoding = match (Encoding::for_bom(data), data) {
        (Some((encoding, _)), _) => encoding,
        (None, [0, ..]) => UTF_16BE,
        (None, [_, 0, ..]) => UTF_16LE,
        (None, _) => return Cow::Borrowed(data),
    };
    Cow::Owned(encoding.decode_with_bom_removal(data).0.into_owned().into_bytes())
}

pub(super) fn warn_unreadable(client: &Client, error: Error) {
    warn_limited!(client, "an instance cannot be read, and is left out", %error);
}
