//! The session's events, turned into what other threads can read and wait for, and into log lines.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;

use crate::clock::Clock;
use crate::connect::Connector;
use crate::error::ErrorKind;
use crate::lease::LeaseCell;
use crate::runtime::Runtimes;
use crate::session::{Event, EventSink};
use crate::status::{ConnectionState, Status, StatusCell};
use crate::telemetry;

/// What the driver writes and handles read.
#[derive(Debug)]
pub(crate) struct Published {
    pub(crate) status: StatusCell,
    pub(crate) lease: LeaseCell,
    /// It has the form of a lease, but proves only that the server has answered lately.
    pub(crate) contact: LeaseCell,
    /// Cancelled once no new call is accepted.
    pub(crate) closing: CancellationToken,
    last_seen_zxid: AtomicI64,
    /// Why the client stopped, if not because it was closed.
    fatal: OnceLock<ErrorKind>,
}

impl Published {
    pub(super) fn new(clock: &Arc<Clock>) -> Self {
        Self {
            status: StatusCell::new(),
            lease: LeaseCell::new(clock.clone()),
            contact: LeaseCell::new(clock.clone()),
            closing: CancellationToken::new(),
            last_seen_zxid: AtomicI64::new(0),
            fatal: OnceLock::new(),
        }
    }

    /// The highest zxid in any reply so far.
    pub(crate) fn last_seen_zxid(&self) -> i64 {
        self.last_seen_zxid.load(Ordering::Relaxed)
    }

    pub(crate) fn stop_reason(&self) -> ErrorKind {
        self.fatal.get().cloned().unwrap_or(ErrorKind::Closed)
    }
}

pub(super) struct Publisher {
    pub(super) published: Arc<Published>,
    pub(super) connector: Arc<Connector>,
    pub(super) runtimes: Runtimes,
}

impl Publisher {
    fn update_status(&self, change: impl FnOnce(&mut Status)) {
        let (before, after) = self.published.status.update(change);
        self.runtimes.report(move || telemetry::note_status(&before, &after));
    }
}

impl EventSink for Publisher {
    fn emit(&mut self, event: Event) {
        let published = &self.published;
        match event {
            Event::Connected { server, session_id, timeout, state } => {
                self.runtimes.report(move || {
                    let session_id = format_args!("{session_id:#x}");
                    tracing::info!(%server, session_id, ?timeout, ?state, "connected");
                });
                self.update_status(|status| {
                    status.state = Some(state);
                    status.session_id = Some(session_id);
                    status.session_timeout = Some(timeout);
                    status.connections += 1;
                });
            }
            Event::Disconnected { server, cause } => {
                self.runtimes.report(move || tracing::warn!(%server, %cause, "disconnected"));
                self.update_status(|status| status.state = Some(ConnectionState::Suspended));
            }
            Event::SessionLost { session_id, expected } => {
                if !expected {
                    self.runtimes.report(move || {
                        tracing::warn!(session_id = format_args!("{session_id:#x}"), "session lost")
                    });
                }
                self.update_status(|status| {
                    status.state = Some(ConnectionState::Lost);
                    status.session_id = None;
                });
            }
            Event::HistoryReset { zxid } => {
                self.runtimes.report(move || {
                    tracing::warn!(
                        zxid,
                        "the ensemble is behind what this client has seen; its data was wiped or restored"
                    );
                });
                self.update_status(|status| status.history_resets += 1);
            }
            Event::ZxidSeen(zxid) => published.last_seen_zxid.store(zxid, Ordering::Relaxed),
            Event::CredentialsAccepted(credentials) => self.connector.remember(credentials),
            Event::LeaseProven { session_id, until, may_begin } => {
                published.lease.extend(session_id, until, may_begin)
            }
            Event::LeaseShortened(until) => published.lease.shorten(until),
            Event::LeaseEnded(reason) => published.lease.end(reason),
            Event::ContactMade { session_id, until } => published.contact.extend(session_id, until, true),
            Event::ContactEnded(reason) => published.contact.end(reason),
            Event::AuthFailed(cause) => {
                published.fatal.get_or_init(|| ErrorKind::AuthFailed(cause.clone()));
                self.runtimes
                    .report(move || tracing::error!(cause, "authentication failed; the client stops"));
            }
            Event::Closing => published.closing.cancel(),
            Event::Stopped => self.update_status(|status| {
                status.state = status.state.map(|_| ConnectionState::Lost);
                status.session_id = None;
                status.closed = true;
            }),
        }
    }
}
