//! Typed writes.

use std::fmt;
use std::sync::Arc;

use zk_client::{Client, Stat};

use super::entry::{decode, empty, invalid_data};
use super::format::{Decode, Encode};
use crate::Result;

/// Writes a `T` to a node. A value that its own format would not read back is refused before it is sent.
///
/// Errors after a lost reply are those of [`Client::set_data`] and [`Client::create`].
pub struct ConfigWriter<T> {
    client: Client,
    path: String,
    decoder: Arc<dyn Decode<T>>,
    encoder: Arc<dyn Encode<T>>,
}

impl<T: 'static> ConfigWriter<T> {
    /// Checks the path; nothing is sent.
    pub fn new(client: &Client, path: impl AsRef<str>, format: impl Decode<T> + Encode<T>) -> Result<Self> {
        client.server_path(&path)?;
        let format = Arc::new(format);
        Ok(Self {
            client: client.clone(),
            path: path.as_ref().to_owned(),
            decoder: format.clone(),
            encoder: format,
        })
    }

    fn encode(&self, value: &T) -> Result<Vec<u8>> {
        let data = self.encoder.encode(value).map_err(|cause| invalid_data("encode", &self.path, &cause))?;
        match decode(&*self.decoder, &self.path, &data)? {
            Some(_) => Ok(data),
            None => Err(invalid_data("encode", &self.path, &"the value would be read as empty".into())),
        }
    }

    /// Creates the node, and its parents if needed. Fails with `NodeExists` if it is there.
    ///
    /// # Cancel safety
    /// A write that was already sent may still be applied.
    pub async fn create(&self, value: &T) -> Result<Stat> {
        let data = self.encode(value)?;
        Ok(self.client.create().creating_parents_if_needed().for_path(&self.path, data).await?.stat)
    }

    /// Writes only if the node has this [version](crate::ConfigEntry::version), and else fails with `BadVersion`.
    ///
    /// # Cancel safety
    /// A write that was already sent may still be applied.
    pub async fn write(&self, value: &T, version: i32) -> Result<Stat> {
        let data = self.encode(value)?;
        Ok(self.client.set_data().with_version(version).for_path(&self.path, data).await?)
    }

    /// Writes whatever the node holds, and creates it and its parents if needed.
    ///
    /// # Cancel safety
    /// A write that was already sent may still be applied.
    pub async fn overwrite(&self, value: &T) -> Result<Stat> {
        let data = self.encode(value)?;
        Ok(self
            .client
            .create()
            .creating_parents_if_needed()
            .or_set_data()
            .for_path(&self.path, data)
            .await?
            .stat)
    }

    /// Reads the value, lets `change` edit it, and writes it unless someone else wrote first; then it starts
    /// over. Fails, and writes nothing, if the node is missing, empty or invalid.
    ///
    /// # Cancel safety
    /// A write that was already sent may still be applied.
    pub async fn update(&self, mut change: impl FnMut(&mut T)) -> Result<Stat> {
        let written = self.client.try_update(&self.path, |node| {
            let mut value =
                decode(&*self.decoder, &self.path, &node.data)?.ok_or_else(|| empty(&self.path))?;
            change(&mut value);
            self.encode(&value)
        });
        Ok(written.await?.stat)
    }
}

impl<T> Clone for ConfigWriter<T> {
    fn clone(&self) -> Self {
        let Self { client, path, decoder, encoder } = self;
        Self {
            client: client.clone(),
            path: path.clone(),
            decoder: decoder.clone(),
            encoder: encoder.clone(),
        }
    }
}

impl<T> fmt::Debug for ConfigWriter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConfigWriter").field("path", &self.path).finish_non_exhaustive()
    }
}
