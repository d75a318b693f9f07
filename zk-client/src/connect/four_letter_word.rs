//! Administrative commands such as `srvr`, which take no session.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::connect_string::Host;
use super::network::{Endpoint, Network};
use crate::runtime::Runtimes;

const MAX_ANSWER_SIZE: usize = 1 << 20;

/// Sends `word` to the first address of `host` that answers, and returns the answer.
pub(crate) async fn ask_four_letter_word(
    network: Network,
    runtimes: Runtimes,
    host: Host,
    word: [u8; 4],
    time_limit: Duration,
) -> io::Result<String> {
    let isolating = runtimes.clone();
    let work = isolating.isolate(async move {
        let endpoints = match network.without_lookup(&host) {
            Some(endpoint) => vec![endpoint],
            None => network.look_up(&host, &runtimes).await?,
        };
        let mut answer = Err(io::ErrorKind::NotFound.into());
        for endpoint in &endpoints {
            answer = ask(&network, &runtimes, endpoint, word).await;
            if answer.is_ok() {
                break;
            }
        }
        answer
    });
    timeout(time_limit, work)
        .await
        .unwrap_or_else(|_| Err(io::Error::new(io::ErrorKind::TimedOut, "no answer")))
}

async fn ask(
    network: &Network,
    runtimes: &Runtimes,
    endpoint: &Endpoint,
    word: [u8; 4],
) -> io::Result<String> {
    let mut stream = network.dial(endpoint, runtimes).await?.stream;
    stream.write_all(&word).await?;
    stream.flush().await?;
    let mut answer = Vec::new();
    match stream.take(MAX_ANSWER_SIZE as u64 + 1).read_to_end(&mut answer).await {
        // Servers end the answer by hanging up, not always with TLS's closing message.
        Err(cause) if cause.kind() != io::ErrorKind::UnexpectedEof => Err(cause),
        _ if answer.is_empty() => Err(io::Error::other(
            "the server hung up; it may need TLS, or have reached maxClientCnxns for this address",
        )),
        _ if answer.len() > MAX_ANSWER_SIZE => {
            Err(io::Error::other("the answer is above the limit of 1 MiB"))
        }
        _ => Ok(String::from_utf8_lossy(&answer).into_owned()),
    }
}
