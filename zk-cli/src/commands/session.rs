//! Commands on the session itself.

use serde_json::json;

use super::Runner;
use crate::failure::Outcome;
use crate::output::hex;

impl Runner {
    pub(super) async fn list_ephemerals(&mut self, path: &str) -> Outcome {
        let found = self.client.get_ephemerals().for_path(path).await?;
        let mut paths: Vec<_> = found.iter().map(|path| path.as_str()).collect();
        paths.sort_unstable();
        let line = format!("[{}]", paths.join(", "));
        Ok(self.output.result(|| json!({ "path": path, "ephemerals": paths }), [line], None)?)
    }

    async fn end_session(&mut self) {
        self.watches.remove_all();
        self.client.close().await;
        self.session = None;
    }

    pub(super) async fn close(&mut self) -> Outcome {
        self.end_session().await;
        Ok(self.output.summary(|| json!({ "session": null }), None)?)
    }

    /// The old session ends first, so that no later command reaches the old servers if the new ones fail.
    pub(super) async fn reconnect(&mut self, servers: Option<String>) -> Outcome {
        self.end_session().await;
        if let Some(servers) = servers {
            self.connection = self.connection.with_servers(&servers);
        }
        self.client = self.connection.open().await?;
        let session = self.client.session_id().map(hex);
        Ok(self.output.summary(|| json!({ "session": session }), None)?)
    }
}
