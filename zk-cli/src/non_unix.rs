//! What stands in for process groups and signals on a system that has neither.

pub(crate) mod lock {
    use zk_client::Client;

    use super::signals::Listener;
    use crate::failure::{Failure, Outcome};
    use crate::grammar::Lock;
    use crate::input::Mode;

    pub(crate) async fn run(_: &Client, _: Mode, _: Listener, _: Lock) -> Outcome {
        Err(Failure::misuse("lock needs a Unix system, where it can stop all that a program has started"))
    }
}

pub(crate) mod pipe {
    use crate::failure::Failure;

    /// Never ends: here only the next write shows that the reader has gone.
    pub(crate) async fn reader_gone() -> Failure {
        std::future::pending().await
    }
}

pub(crate) mod signals {
    use std::io;

    use crate::failure::{Interrupt, Outcome, SIGINT};

    /// Only Ctrl-C is caught, and only in the shell.
    #[derive(Default)]
    pub(crate) struct Signals(());

    pub(crate) struct Listener;

    pub(crate) fn end_by(_: Interrupt) {}

    impl Signals {
        pub(crate) fn listen(&mut self) -> io::Result<Listener> {
            Ok(Listener)
        }

        pub(crate) fn check_termination(&self) -> Outcome {
            Ok(())
        }
    }

    impl Listener {
        pub(crate) async fn next(&mut self) -> i32 {
            match tokio::signal::ctrl_c().await {
                Ok(()) => SIGINT,
                Err(_) => std::future::pending().await,
            }
        }
    }
}
