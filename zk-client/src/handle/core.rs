//! What all handles of one client have in common.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::connect::Connector;
use crate::driver::DriverHandle;
use crate::error::ErrorKind;
use crate::random::Random;
use crate::runtime::Runtimes;
use crate::settings::Settings;

/// The callers' side of a client. The driver holds none of it but the connector.
pub(crate) struct Core {
    pub(crate) settings: Settings,
    pub(crate) runtimes: Runtimes,
    pub(crate) driver: DriverHandle,
    pub(crate) connector: Arc<Connector>,
    pub(crate) random: Arc<Random>,
    /// One for each call that is queued or in flight.
    pub(crate) permits: Semaphore,
    pub(crate) extensions: Extensions,
}

impl Core {
    /// The error of a call that got no connection, with each host's cause.
    pub(crate) fn not_connected(&self) -> ErrorKind {
        ErrorKind::NotConnected(self.connector.causes())
    }
}

impl fmt::Debug for Core {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Core").field("status", &self.driver.published.status.get()).finish_non_exhaustive()
    }
}

/// One value of each type, in which the layers above the handle, and recipes, keep their state for a client.
#[derive(Default)]
pub(crate) struct Extensions(Mutex<HashMap<TypeId, Arc<dyn Any + Send + Sync>>>);

impl Extensions {
    pub(crate) fn get<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let mut extensions = self.0.lock();
        let extension = extensions.entry(TypeId::of::<T>()).or_insert_with(|| Arc::new(T::default()));
        extension.clone().downcast().unwrap_or_default()
    }
}
