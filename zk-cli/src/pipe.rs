//! Noticing that nobody reads standard output any more, without writing to it.

use std::io;
use std::os::fd::AsFd;
use std::sync::LazyLock;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::sync::watch;

use crate::failure::{Failure, SIGPIPE};

/// Blocks until standard output has no reader, or returns `false` if the system cannot tell.
fn wait_for_hangup() -> bool {
    let stdout = io::stdout();
    // Errors and hang-ups are reported whatever is asked for; macOS needs at least one flag.
    let mut polled = [PollFd::new(stdout.as_fd(), PollFlags::POLLHUP)];
    while poll(&mut polled, PollTimeout::NONE) == Err(Errno::EINTR) {}
    polled[0].revents().is_some_and(|events| events.intersects(PollFlags::POLLERR | PollFlags::POLLHUP))
}

/// Ends once the reader has gone, with the failure that a write would then give. A quiet watch writes nothing,
/// and would otherwise outlive `head`.
pub(crate) async fn reader_gone() -> Failure {
    static IS_GONE: LazyLock<watch::Receiver<bool>> = LazyLock::new(|| {
        let (sender, receiver) = watch::channel(false);
        // Without the thread, the next write still ends the command.
        let _ = std::thread::Builder::new().spawn(move || sender.send(wait_for_hangup()));
        receiver
    });
    let cannot_tell = IS_GONE.clone().wait_for(|is_gone| *is_gone).await.is_err();
    if cannot_tell {
        std::future::pending::<()>().await;
    }
    Failure::by_signal(SIGPIPE)
}
