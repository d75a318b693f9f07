//! Quotas, stored as zkCli.sh stores them: the limits and the usage of `/a` are two nodes in `/zookeeper/quota/a`.

use std::fmt;

use serde_json::{Value, json};
use zk_client::{Client, ErrorCode, Op, RecipeExt, path};

use super::Runner;
use crate::failure::{Failure, Outcome, warn};
use crate::grammar::{DelQuota, SetQuota};
use crate::progress::Progress;
use crate::walk::{Detail, Walk};

const QUOTAS: &str = "/zookeeper/quota";
const LIMITS: &str = "zookeeper_limits";
const USAGE: &str = "zookeeper_stats";

/// The content of either node. `None` is stored as -1, and means no limit.
#[derive(Default, Clone, Copy)]
struct Amounts {
    nodes: Option<i64>,
    bytes: Option<i64>,
    hard_nodes: Option<i64>,
    hard_bytes: Option<i64>,
}

impl Amounts {
    fn parse(data: &[u8]) -> Self {
        let text = String::from_utf8_lossy(data);
        let field = |key: &str| {
            let value = text.split([',', ';']).find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))?;
            value.trim_end_matches('=').parse().ok().filter(|number| *number >= 0)
        };
        Self {
            nodes: field("count"),
            bytes: field("bytes"),
            hard_nodes: field("countHardLimit"),
            hard_bytes: field("byteHardLimit"),
        }
    }
}

/// The `=` after the bytes makes servers before 3.7 ignore the hard limits.
impl fmt::Display for Amounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [nodes, bytes, hard_nodes, hard_bytes] =
            [self.nodes, self.bytes, self.hard_nodes, self.hard_bytes].map(|limit| limit.unwrap_or(-1));
        write!(f, "count={nodes},bytes={bytes}=;byteHardLimit={hard_bytes};countHardLimit={hard_nodes}")
    }
}

/// Where the quota of one path is stored.
struct Store {
    /// A view with no chroot, since quotas are outside it.
    client: Client,
    directory: String,
}

struct Quota {
    limits: Amounts,
    usage: Amounts,
    /// The version of the limits' node.
    version: i32,
}

impl Quota {
    fn to_json(&self, path: &str) -> Value {
        let Amounts { nodes, bytes, hard_nodes, hard_bytes } = self.limits;
        json!({
            "path": path,
            "limits": { "nodes": nodes, "bytes": bytes, "hardNodes": hard_nodes, "hardBytes": hard_bytes },
            "usage": { "nodes": self.usage.nodes, "bytes": self.usage.bytes },
        })
    }

    fn is_exceeded(&self) -> bool {
        let Self { limits, usage, .. } = self;
        let is_below = |limit: Option<i64>, used| limit.is_some() && limit < used;
        is_below(limits.nodes, usage.nodes)
            || is_below(limits.hard_nodes, usage.nodes)
            || is_below(limits.bytes, usage.bytes)
            || is_below(limits.hard_bytes, usage.bytes)
    }
}

impl Store {
    fn of(client: &Client, path: &str) -> Outcome<Self> {
        let server_path = client.server_path(path)?;
        if server_path == "/" || path::relative_to(&server_path, "/zookeeper").is_some() {
            return Err(Failure::misuse(format!("{server_path} cannot have a quota")));
        }
        Ok(Self { client: client.unscoped(), directory: format!("{QUOTAS}{server_path}") })
    }

    fn node(&self, name: &str) -> String {
        path::child(&self.directory, name)
    }

    async fn read(&self) -> Outcome<Option<Quota>> {
        let read = |name| self.client.get_data().for_path(self.node(name));
        match futures::try_join!(read(LIMITS), read(USAGE)) {
            Ok((limits, usage)) => Ok(Some(Quota {
                limits: Amounts::parse(&limits.data),
                usage: Amounts::parse(&usage.data),
                version: limits.stat.version,
            })),
            Err(error) if error.code() == Some(ErrorCode::NoNode) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    async fn read_existing(&self, path: &str) -> Outcome<Quota> {
        self.read().await?.ok_or_else(|| Failure::failed(format!("{path:?} has no quota")))
    }

    async fn replace_limits(&self, quota: &Quota, limits: Amounts) -> Outcome {
        let set = self.client.set_data().with_version(quota.version);
        set.for_path(self.node(LIMITS), limits.to_string()).await?;
        Ok(())
    }

    /// Fails if a quota lies above or below this one, since a server counts each node towards one quota only.
    async fn refuse_nesting(&self) -> Outcome {
        let progress = Progress::start("Listing quotas");
        let mut walk = Walk::start(&self.client, QUOTAS, None, Detail::Names, &progress);
        while let Some(nodes) = walk.next().await? {
            for node in &nodes {
                let (other, name) = path::split(&node.path);
                let is_nested = path::relative_to(other, &self.directory).is_some()
                    || path::relative_to(&self.directory, other).is_some();
                if name == LIMITS && is_nested {
                    let other = path::relative_to(other, QUOTAS).unwrap_or(other);
                    return Err(Failure::failed(format!(
                        "{other:?} has a quota, and quotas cannot be nested"
                    )));
                }
            }
        }
        Ok(())
    }

    /// The server counts the usage when its node is created.
    async fn create(&self, limits: Amounts) -> Outcome {
        self.refuse_nesting().await?;
        match self.client.create().creating_parents_if_needed().for_path(&self.directory, "").await {
            Err(error) if error.code() != Some(ErrorCode::NodeExists) => return Err(error.into()),
            _ => {}
        }
        let transaction = self.client.transaction().create(self.node(LIMITS), limits.to_string());
        transaction.create(self.node(USAGE), "count=0,bytes=0").commit().await?;
        Ok(())
    }

    /// Also deletes the directories that this leaves empty.
    async fn delete(&self) -> Outcome {
        self.client
            .transaction()
            .ops([LIMITS, USAGE].map(|name| Op::delete(self.node(name))))
            .commit()
            .await?;
        for directory in path::ancestors(&self.node(LIMITS)).take_while(|directory| *directory != QUOTAS) {
            match self.client.delete().for_path(directory).await {
                Err(error) if matches!(error.code(), Some(ErrorCode::NotEmpty | ErrorCode::NoNode)) => break,
                deleted => deleted?,
            }
        }
        Ok(())
    }
}

impl Runner {
    /// Limits that are not given stay as they are.
    pub(super) async fn set_quota(&mut self, arguments: SetQuota) -> Outcome {
        let SetQuota { nodes, bytes, hard_nodes, hard_bytes, path } = arguments;
        let store = Store::of(&self.client, &path)?;
        if self.client.check_exists().for_path(&path).await?.is_none() {
            return Err(Failure::failed(format!("{path:?} does not exist")));
        }
        let existing = store.read().await?;
        let old = existing.as_ref().map(|quota| quota.limits).unwrap_or_default();
        let limits = Amounts {
            nodes: nodes.or(old.nodes),
            bytes: bytes.or(old.bytes),
            hard_nodes: hard_nodes.or(old.hard_nodes),
            hard_bytes: hard_bytes.or(old.hard_bytes),
        };
        match existing {
            Some(quota) => store.replace_limits(&quota, limits).await?,
            None => store.create(limits).await?,
        }
        let quota = store.read_existing(&path).await?;
        if quota.is_exceeded() {
            warn(&format!("{path:?} is already above its quota; listquota shows its usage"));
        }
        Ok(self.output.summary(|| quota.to_json(&path), None)?)
    }

    pub(super) async fn list_quota(&mut self, path: &str) -> Outcome {
        let quota = Store::of(&self.client, path)?.read_existing(path).await?;
        let [nodes, bytes] = [quota.usage.nodes, quota.usage.bytes].map(|used| used.unwrap_or(-1));
        let lines = [
            format!("Output quota for {path} {}", quota.limits),
            format!("Output stat for {path} count={nodes},bytes={bytes}"),
        ];
        Ok(self.output.result(|| quota.to_json(path), lines, None)?)
    }

    pub(super) async fn delete_quota(&mut self, arguments: DelQuota) -> Outcome {
        let DelQuota { nodes, bytes, hard_nodes, hard_bytes, path } = arguments;
        let store = Store::of(&self.client, &path)?;
        let quota = store.read_existing(&path).await?;
        if nodes || bytes || hard_nodes || hard_bytes {
            let limits = Amounts {
                nodes: quota.limits.nodes.filter(|_| !nodes),
                bytes: quota.limits.bytes.filter(|_| !bytes),
                hard_nodes: quota.limits.hard_nodes.filter(|_| !hard_nodes),
                hard_bytes: quota.limits.hard_bytes.filter(|_| !hard_bytes),
            };
            store.replace_limits(&quota, limits).await?;
        } else {
            store.delete().await?;
        }
        Ok(self.output.summary(|| json!({ "path": path }), None)?)
    }
}
