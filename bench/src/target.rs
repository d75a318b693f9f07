//! A server as the harness sees it: where it is, and the nodes that the current row works on.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use zk_client::{Client, ClientBuilder, CreateMode, TlsFiles};

use crate::tree::{Shape, Tree};

const WARM_UP_TASKS: usize = 32;

/// Our client's default settings.
pub(crate) fn builder(address: &str, tls: Option<&Path>) -> ClientBuilder {
    let mut builder = Client::builder().connect_string(address);
    if let Some(identity) = tls {
        builder = builder.tls(TlsFiles::trusting(identity).with_client_certificate(identity, identity));
    }
    builder
}

#[derive(Debug)]
pub(crate) struct Target {
    pub(crate) address: String,
    pub(crate) tls: Option<PathBuf>,
    /// The harness's own, for setting up and checking.
    pub(crate) client: Client,
    tree: Option<Tree>,
    folders: usize,
}

impl Target {
    pub(crate) async fn connect(address: String, tls: Option<PathBuf>) -> Result<Self> {
        let client = builder(&address, tls.as_deref()).connect().await?;
        Ok(Self { address, tls, client, tree: None, folders: 0 })
    }

    /// Has the server's JIT compiler see each common request, so that the first implementation is not the slowest.
    pub(crate) async fn warm_up(&self, length: Duration) -> Result<()> {
        let client = &self.client;
        let started = Instant::now();
        let tasks = (0..WARM_UP_TASKS).map(async |_| {
            while started.elapsed() < length {
                let path = client
                    .create()
                    .with_mode(CreateMode::EphemeralSequential)
                    .for_path("/warm", "")
                    .await?
                    .path;
                let (_, watch) = client.get_data().watched().for_path(&path).await?;
                client.set_data().for_path(&path, [0; 100]).await?;
                watch.await;
                client.get_data().for_paths([&path; 8]).await?;
                client.get_children().for_path("/").await?;
                client.delete().for_path(&path).await?;
            }
            anyhow::Ok(())
        });
        try_join_all(tasks).await.map(drop)
    }

    /// A tree of this shape in a folder of its own: the last trial's, if that is still of use.
    pub(crate) async fn take_tree(&mut self, shape: Shape) -> Result<Tree> {
        match self.tree.take() {
            Some(tree) if tree.shape == shape && shape.nodes > 0 => return Ok(tree),
            Some(tree) => self.client.delete().deleting_children_if_needed().for_path(tree.root).await?,
            None => {}
        }
        self.folders += 1;
        let root = self.client.create().for_path(format!("/b{:04}", self.folders), "").await?.path;
        Tree::create(&self.client, root, shape).await.context("cannot create the row's nodes")
    }

    pub(crate) fn put_back(&mut self, tree: Tree) {
        self.tree = Some(tree);
    }
}
