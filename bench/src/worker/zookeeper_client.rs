//! The crate zookeeper-client.

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use zookeeper_client::{Acls, Client, CreateMode, EventType, LockOptions, LockPrefix, MultiReadResult};

use super::{Held, Later, Library};
use crate::job::{Job, Lock};

impl Library for Client {
    type Value = Vec<u8>;

    async fn connect(job: &Job) -> Result<Self> {
        #[cfg(feature = "peer-tls")]
        if let Some(identity) = &job.tls {
            // It takes the process's provider, and with two built in there is none until one is named.
            let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
            let pem = std::fs::read_to_string(identity)?;
            let tls = zookeeper_client::TlsOptions::new().with_pem_ca(&pem)?.with_pem_identity(&pem, &pem)?;
            return Ok(Client::connector()
                .with_tls(tls)
                .connect(&format!("tcp+tls://{}", job.address))
                .await?);
        }
        Ok(Client::connect(&job.address).await?)
    }

    /// The session ends when the last clone goes.
    async fn close(self) -> Result<()> {
        let mut states = self.state_watcher();
        drop(self);
        while !states.state().is_terminated() {
            states.changed().await;
        }
        Ok(())
    }

    async fn get(&self, path: &str) -> Result<Self::Value> {
        Ok(self.get_data(path).await?.0)
    }

    async fn set(&self, path: &str, value: Vec<u8>) -> Result<()> {
        self.set_data(path, &value, None).await?;
        Ok(())
    }

    async fn create(&self, path: &str, value: Vec<u8>) -> Result<()> {
        Client::create(self, path, &value, &CreateMode::Persistent.with_acls(Acls::anyone_all())).await?;
        Ok(())
    }

    async fn count_children(&self, path: &str) -> Result<usize> {
        Ok(self.list_children(path).await?.len())
    }

    async fn lock(&self, lock: Lock, path: &str) -> Result<Held> {
        let marker = match lock {
            Lock::Mutex => "lock-",
            Lock::Leadership => "latch-",
            Lock::Semaphore | Lock::Multi => bail!("no such lock"),
        };
        let parents = CreateMode::Container.with_acls(Acls::anyone_all());
        let options = LockOptions::new(Acls::anyone_all()).with_ancestor_options(parents)?;
        let guard = self.lock(LockPrefix::new_curator(path, marker)?, b"", options).await?.into_owned();
        let place = guard.lock_path().rsplit('-').next().and_then(|sequence| sequence.parse().ok());
        Ok(Held::until_dropped(guard, place))
    }

    async fn get_batch(&self, paths: Vec<&str>) -> Result<Vec<Bytes>> {
        let mut reader = self.new_multi_reader();
        paths.into_iter().try_for_each(|path| reader.add_get_data(path))?;
        let value = |result| match result {
            MultiReadResult::Data { data, .. } => Ok(Bytes::from(data)),
            other => bail!("a read gave {other:?}"),
        };
        reader.commit().await?.into_iter().map(value).collect()
    }

    async fn watch(&self, path: &str) -> Result<Later<String>> {
        let (_, _, watcher) = self.get_and_watch_data(path).await?;
        Ok(Box::pin(async {
            let event = watcher.changed().await;
            ensure!(event.event_type == EventType::NodeDataChanged, "a watch gave {event:?}");
            Ok(event.path)
        }))
    }
}
