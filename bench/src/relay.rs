//! A TCP relay that delays, holds up and cuts connections.
//!
//! It runs on plain threads, because tokio's timer rounds up to whole milliseconds.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use crate::platform;

const CHUNK: usize = 256 << 10;

/// It serves until the process ends.
#[derive(Debug)]
pub(crate) struct Relay {
    pub(crate) address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Debug, Default)]
struct Shared {
    is_held: Mutex<bool>,
    released: Condvar,
    /// The clients' ends of the connections.
    clients: watch::Sender<Vec<Arc<TcpStream>>>,
}

impl Relay {
    /// All of the delay falls on the replies: one sleep a round trip overshoots less than two.
    pub(crate) fn start(server: SocketAddr, delay: Duration) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let relay = Self { address: listener.local_addr()?, shared: Arc::default() };
        let shared = relay.shared.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                // A failure closes the client's connection, and so fails its trial.
                let _ = shared.serve(client, server, delay);
            }
        });
        Ok(relay)
    }

    /// Passes nothing on until the result is dropped. New connections are accepted, and wait too.
    pub(crate) fn hold(&self) -> Hold<'_> {
        *self.shared.is_held.lock() = true;
        Hold(&self.shared)
    }

    pub(crate) fn cut(&self) {
        for client in self.shared.clients.send_replace(Vec::new()) {
            let _ = client.shutdown(Shutdown::Both);
        }
    }

    /// Waits until there is a connection.
    pub(crate) async fn connected(&self) {
        let _ = self.shared.clients.subscribe().wait_for(|clients| !clients.is_empty()).await;
    }
}

#[derive(Debug)]
pub(crate) struct Hold<'a>(&'a Shared);

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        *self.0.is_held.lock() = false;
        self.0.released.notify_all();
    }
}

impl Shared {
    fn serve(self: &Arc<Self>, client: TcpStream, server: SocketAddr, delay: Duration) -> io::Result<()> {
        let client = Arc::new(client);
        let server = Arc::new(TcpStream::connect(server)?);
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        self.clients.send_modify(|clients| clients.push(client.clone()));
        for (from, to, delay) in [(client.clone(), server.clone(), Duration::ZERO), (server, client, delay)] {
            let shared = self.clone();
            thread::spawn(move || {
                shared.pump(&from, &to, delay);
                let _ = to.shutdown(Shutdown::Both);
                shared.clients.send_modify(|clients| clients.retain(|client| !Arc::ptr_eq(client, &from)));
            });
        }
        Ok(())
    }

    fn pump(&self, from: &TcpStream, to: &TcpStream, delay: Duration) {
        if delay.is_zero() {
            return read_chunks(from, |chunk| self.pass_on(chunk, to));
        }
        // Reading goes on while a chunk waits, so that the delay adds latency and takes no bandwidth.
        let (queue, waiting) = mpsc::channel::<(Instant, Vec<u8>)>();
        thread::scope(|scope| {
            scope.spawn(move || {
                read_chunks(from, |chunk| queue.send((Instant::now() + delay, chunk.to_vec())).is_ok());
            });
            platform::sleep_precisely();
            waiting.into_iter().all(|(due, chunk)| {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                self.pass_on(&chunk, to)
            });
        });
    }

    fn pass_on(&self, chunk: &[u8], mut to: &TcpStream) -> bool {
        self.released.wait_while(&mut self.is_held.lock(), |is_held| *is_held);
        to.write_all(chunk).is_ok()
    }
}

/// Reads until the stream ends or `deliver` fails.
fn read_chunks(mut from: &TcpStream, mut deliver: impl FnMut(&[u8]) -> bool) {
    let mut buffer = vec![0; CHUNK];
    while from.read(&mut buffer).is_ok_and(|length| length > 0 && deliver(&buffer[..length])) {}
}
