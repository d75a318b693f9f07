//! Commands on ACLs and identities.

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use zk_client::{Acl, ErrorCode};

use super::{Runner, definite};
use crate::acl;
use crate::failure::{Failure, Outcome};
use crate::grammar::SetAcl;

const WRITES_IN_FLIGHT: usize = 256;

impl Runner {
    pub(super) async fn get_acl(&mut self, path: &str, with_stat: bool) -> Outcome {
        let (entries, stat) = self.client.get_acl().for_path(path).await?;
        let entry = |Acl { scheme, id, perms }: &Acl| json!({ "scheme": scheme, "id": id, "perms": perms.to_string() });
        let value = || json!({ "path": path, "acl": entries.iter().map(entry).collect::<Vec<_>>() });
        Ok(self.output.result(value, entries.iter().map(acl::format), with_stat.then_some(&stat))?)
    }

    pub(super) async fn set_acl(
        &mut self,
        SetAcl { stat, version, recursive, path, acl }: SetAcl,
    ) -> Outcome {
        let entries = acl::parse(&acl)?;
        if recursive {
            // All is listed before anything is set, since the new ACL may forbid listing.
            let mut listing = self.listing(&path, None, false).await?;
            listing.take_obstacle()?;
            let set =
                async |descendant| match self.client.set_acl().for_path(descendant, entries.clone()).await {
                    Err(error) if error.code() != Some(ErrorCode::NoNode) => Err(error),
                    _ => Ok(()),
                };
            stream::iter(listing.paths().skip(1))
                .map(set)
                .buffered(WRITES_IN_FLIGHT)
                .try_collect::<()>()
                .await?;
        }
        let mut set = self.client.set_acl();
        if let Some(version) = definite(version) {
            set = set.with_version(version);
        }
        let written = set.for_path(&path, entries).await?;
        Ok(self.output.summary(|| json!({ "path": path }), stat.then_some(&written))?)
    }

    pub(super) async fn add_auth(&mut self, scheme: &str, secret: &str) -> Outcome {
        if scheme.contains(':') || (scheme == "digest" && !secret.contains(':')) {
            return Err(Failure::misuse("write addauth digest USER:PASSWORD"));
        }
        self.client.add_auth(scheme, secret).await?;
        Ok(self.output.summary(|| json!({ "scheme": scheme }), None)?)
    }

    pub(super) async fn who_am_i(&mut self) -> Outcome {
        let mut identities = self.client.who_am_i().await?;
        identities.sort_unstable();
        let value =
            || identities.iter().map(|who| json!({ "scheme": who.scheme, "user": who.user })).collect();
        Ok(self.output.result(
            value,
            identities.iter().map(|who| format!("{}: {}", who.scheme, who.user)),
            None,
        )?)
    }
}
