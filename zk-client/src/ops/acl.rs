//! Setting ACLs, and the connection's identities.

use zk_proto::{Acl, Identity, Request, Secret, Stat};

use super::{decode, op};
use crate::call::Call;
use crate::{Client, IntoData, Pending, Result};

/// Sets a node's ACL; from [`Client::set_acl`].
///
/// No zxid records this write, so after a lost reply it is retried only if the node's `aversion` rules it out.
///
/// ```
/// use zk_client::{Acl, ErrorCode, Perms};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// client.create().for_path("/notice", "read me").await?;
/// client.set_acl().for_path("/notice", [Acl::anyone(Perms::READ)]).await?;
/// let refused = client.set_data().for_path("/notice", "changed").await.unwrap_err();
/// assert_eq!(refused.code(), Some(ErrorCode::NoAuth));
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use = "call for_path to run it"]
pub struct SetAclBuilder {
    client: Client,
    version: Option<i32>,
}

/// # Access control
impl Client {
    /// Sets a node's ACL.
    pub fn set_acl(&self) -> SetAclBuilder {
        SetAclBuilder { client: self.clone(), version: None }
    }

    /// Lists the identities that the server knows this connection by. Needs ZooKeeper 3.7.
    ///
    /// # Errors
    /// Fails with `Unimplemented` on an older server, or [as any call can](crate#how-calls-fail).
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn who_am_i(&self) -> Result<Vec<Identity>> {
        let mut call = Call::new(self, "who_am_i", None);
        decode::identities(self, &Request::WhoAmI, call.read(&Request::WhoAmI).await?)
            .map_err(|kind| call.error(kind))
    }

    /// Adds credentials, such as `("digest", "user:password")`, to this connection and all later ones.
    /// If the server rejects them, only this call fails.
    ///
    /// # Errors
    /// Fails with `AuthFailed` if the server rejects the credentials, or [as any call can](crate#how-calls-fail).
    ///
    /// # Cancel safety
    /// Credentials that were already sent may still be added.
    pub async fn add_auth(&self, scheme: &str, credentials: impl IntoData) -> Result<()> {
        let request =
            Request::Auth { scheme: scheme.to_owned(), credentials: Secret(credentials.into_data()) };
        let mut call = Call::new(self, "add_auth", None);
        call.read(&request).await?.result.map(drop).map_err(|code| call.refused(code))
    }
}

impl SetAclBuilder {
    /// Sets it only if the node's `aversion` is this.
    pub fn with_version(self, aversion: i32) -> Self {
        Self { version: Some(aversion), ..self }
    }

    /// Replaces the ACL, and returns the node's new stat.
    ///
    /// # Errors
    /// Fails with `NoNode`, `NoAuth`, `BadVersion` or `InvalidAcl`, or [as any call can](crate#how-calls-fail).
    ///
    /// # Cancel safety
    /// A write that was already sent may still be applied.
    pub fn for_path(self, path: impl AsRef<str>, acl: impl IntoIterator<Item = Acl>) -> Pending<Stat> {
        let (path, acl) = (self.client.0.scope.resolve("set_acl", path.as_ref()), acl.into_iter().collect());
        Box::pin(async move {
            let path = path?;
            let mut call = Call::new(&self.client, "set_acl", Some(&path));
            let version = op::wire_version(self.version).map_err(|kind| call.error(kind))?;
            let request = Request::SetAcl { path: path.to_string(), acl, version };
            decode::stat(&self.client, &request, call.write_settled(&request, false).await?)
                .map_err(|kind| call.error(kind))
        })
    }
}
