//! Faults that the proxy does not stage: a server without `addWatch`, and a link that only trickles.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use testkit::Fixture;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use zk_client::Client;

#[derive(Default)]
pub(super) struct Faults {
    pub(super) no_add_watch: AtomicBool,
    pub(super) trickle: AtomicBool,
}

pub(super) async fn client(fixture: &Fixture, quorum_check: bool) -> (Client, Arc<Faults>) {
    let (dial, faults) = (fixture.cluster().dialer(), Arc::new(Faults::default()));
    let shared = faults.clone();
    let dialer = move |host| {
        let (server, faults) = (dial(host), shared.clone());
        async move {
            let (near, far) = tokio::io::duplex(1 << 16);
            let (from_client, to_client) = tokio::io::split(far);
            let (from_server, to_server) = tokio::io::split(server.await?);
            tokio::spawn(async move {
                tokio::try_join!(
                    requests(from_client, to_server, &faults),
                    replies(from_server, to_client, &faults)
                )
            });
            Ok(near)
        }
    };
    (fixture.client_with(|builder| builder.dialer(dialer).quorum_check(quorum_check)).await, faults)
}

async fn requests(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    faults: &Faults,
) -> io::Result<()> {
    const ADD_WATCH: [u8; 4] = 106_i32.to_be_bytes();
    loop {
        let length = from.read_u32().await?;
        let mut frame = vec![0; length as usize];
        from.read_exact(&mut frame).await?;
        if faults.no_add_watch.load(Ordering::Relaxed) && frame[4..8] == ADD_WATCH {
            frame[4..8].copy_from_slice(&9999_i32.to_be_bytes());
        }
        to.write_u32(length).await?;
        to.write_all(&frame).await?;
    }
}

async fn replies(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    faults: &Faults,
) -> io::Result<()> {
    let mut chunk = [0; 256];
    loop {
        let length = from.read(&mut chunk).await?;
        if length == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        to.write_all(&chunk[..length]).await?;
        if faults.trickle.load(Ordering::Relaxed) {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}
