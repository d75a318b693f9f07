//! Asking the servers about themselves, without a session.

use std::io;

use futures::future::join_all;
use tokio_util::task::AbortOnDropHandle;

use super::ClientBuilder;
use super::values::invalid;
use crate::Result;
use crate::connect::ask_four_letter_word;

/// # Four-letter words
impl ClientBuilder {
    /// Sends an administrative command such as `srvr` or `mntr` to every host of the connect string at once.
    /// Returns each `host:port` with its answer of up to 1 MiB, or the reason why none came within the connection
    /// timeout.
    ///
    /// It uses the builder's resolver, dialer and TLS settings, but opens no session, so it works without a quorum.
    /// A server answers a word that is not in its `4lw.commands.whitelist` with a sentence that says so.
    ///
    /// # Errors
    /// Fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `word` is not four ASCII letters, or a
    /// setting cannot be used.
    ///
    /// # Cancel safety
    /// Dropping the future closes its connections.
    pub async fn four_letter_word(&self, word: &str) -> Result<Vec<(String, io::Result<String>)>> {
        let letters = <[u8; 4]>::try_from(word.as_bytes()).ok();
        let letters = letters
            .filter(|letters| letters.iter().all(u8::is_ascii_alphabetic))
            .ok_or_else(|| invalid(format!("{word:?} is not a word of four letters, such as srvr")))?;
        self.check().map_err(invalid)?;
        let runtimes = self.runtimes().map_err(invalid)?;
        let hosts = self.connect_string.clone().map_err(invalid)?.hosts;
        let time_limit = self.settings.connection_timeout;
        let answers = hosts.into_iter().map(|host| {
            let name = host.to_string();
            let network = self.access.network.clone();
            let task =
                runtimes.spawn(ask_four_letter_word(network, runtimes.clone(), host, letters, time_limit));
            let task = AbortOnDropHandle::new(task);
            async { (name, task.await.unwrap_or_else(|cause| Err(cause.into()))) }
        });
        Ok(join_all(answers).await)
    }
}
