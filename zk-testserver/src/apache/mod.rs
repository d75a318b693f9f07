//! Runs Apache ZooKeeper, and Java programs that use Curator, for tests and benchmarks.

mod builder;
mod classpath;
mod ensemble;
mod java;
mod port;
mod relay;
mod sandbox;
mod server;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

pub use builder::ApacheBuilder;
pub use ensemble::ApacheEnsemble;
pub use java::{JavaProcess, JavaProgram};
pub use server::ApacheServer;

/// How long a JVM may take over anything. Generous, because test machines are busy.
const PATIENCE: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(25);
const WORD_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_WORD_REPLY: u64 = 256 << 20;

/// Sends a four letter word, such as `srvr`, to any ZooKeeper server and returns its answer.
///
/// It gives up after 30 s, and refuses an answer of 256 MiB or more.
///
/// # Cancel safety
/// Dropping the future closes its connection.
pub async fn four_letter_word(address: SocketAddr, word: &str) -> io::Result<String> {
    if word.len() != 4 {
        return Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            format!("{word:?} is not four letters long"),
        ));
    }
    let exchange = async {
        let mut stream = TcpStream::connect(address).await?;
        stream.write_all(word.as_bytes()).await?;
        let mut answer = Vec::new();
        if stream.take(MAX_WORD_REPLY).read_to_end(&mut answer).await? as u64 == MAX_WORD_REPLY {
            return Err(io::Error::other(format!("the answer to {word:?} is 256 MiB or more")));
        }
        Ok(String::from_utf8_lossy(&answer).into_owned())
    };
    timeout(WORD_TIMEOUT, exchange).await.map_err(|_| timed_out(&format!("{address} to answer {word:?}")))?
}

fn timed_out(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, format!("gave up waiting for {what}"))
}

/// Repeats `probe` until it gives a value or an error.
async fn poll_until<T, F>(what: &str, mut probe: impl FnMut() -> F) -> io::Result<T>
where
    F: Future<Output = io::Result<Option<T>>>,
{
    let started = Instant::now();
    while started.elapsed() < PATIENCE {
        if let Some(found) = probe().await? {
            return Ok(found);
        }
        sleep(POLL_INTERVAL).await;
    }
    Err(timed_out(what))
}
