//! Runs an engine on tokio: one task for its timer, one for each listener and one for each connection.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use crate::accept::accept_loop;
use crate::config::{Millis, millis};
use crate::engine::{ConnId, Engine, Flow, Link};
use crate::port::Port;

/// What one direction of an in-memory link holds before its writer has to wait.
const LINK_CAPACITY: usize = 256 << 10;
/// The room that a connection starts with for each read. It doubles while reads fill it.
const FIRST_READ: usize = 1 << 10;
const LARGEST_READ: usize = 64 << 10;
/// How long a closed connection's peer has to take its last output.
const LINGER: Duration = Duration::from_secs(10);

struct State {
    engine: Engine,
    transports: BTreeMap<ConnId, (Arc<Notify>, AbortHandle)>,
    /// The timer and the listeners.
    services: Vec<AbortHandle>,
    /// The deadline that the timer sleeps to.
    alarm: Option<Millis>,
    ended: bool,
}

pub(crate) struct Host {
    state: Mutex<State>,
    /// One for each member; none if the server is in memory.
    ports: Vec<Mutex<Port>>,
    runtime: Handle,
    started: Instant,
    deadline_moved: Notify,
    /// Signalled whenever the engine may have changed.
    pub changed: Notify,
}

impl Host {
    pub(crate) fn start(engine: Engine, ports: Vec<Port>, runtime: Handle) -> Arc<Self> {
        let state =
            State { engine, transports: BTreeMap::new(), services: Vec::new(), alarm: None, ended: false };
        let host = Arc::new(Self {
            state: Mutex::new(state),
            ports: ports.into_iter().map(Mutex::new).collect(),
            runtime,
            started: Instant::now(),
            deadline_moved: Notify::new(),
            changed: Notify::new(),
        });
        let mut tasks = vec![host.runtime.spawn(host.clone().run_timer())];
        tasks.extend((0..host.ports.len()).map(|member| host.runtime.spawn(host.clone().listen(member))));
        host.state.lock().services = tasks.iter().map(|task| task.abort_handle()).collect();
        host
    }

    /// Frees the ports and ends every task.
    pub(crate) fn end(&self) {
        for port in &self.ports {
            port.lock().release();
        }
        let mut state = self.state.lock();
        state.ended = true;
        state.engine.close_where(|_, _| true);
        let transports = std::mem::take(&mut state.transports).into_values().map(|(_, task)| task);
        for task in transports.chain(state.services.drain(..)) {
            task.abort();
        }
    }

    pub(crate) fn inspect<T>(&self, look: impl FnOnce(&Engine) -> T) -> T {
        look(&self.state.lock().engine)
    }

    /// Changes the engine from any thread, by the clock of the server's runtime.
    pub(crate) fn control<T>(&self, act: impl FnOnce(&mut Engine) -> T) -> T {
        let _clock = self.runtime.enter();
        self.step(|state| act(&mut state.engine))
    }

    /// Brings the engine to the present, acts, and wakes whoever has output.
    fn step<T>(&self, act: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        state.engine.advance(millis(self.started.elapsed()));
        let result = act(&mut state);
        while let Some(id) = state.engine.ready.pop_first() {
            if let Some((wake_up, _)) = state.transports.get(&id) {
                wake_up.notify_one();
            }
        }
        if let Some(deadline) = state.engine.next_deadline()
            && state.alarm.is_none_or(|alarm| deadline < alarm)
        {
            state.alarm = Some(deadline);
            self.deadline_moved.notify_one();
        }
        drop(state);
        self.changed.notify_waiters();
        result
    }

    async fn run_timer(self: Arc<Self>) {
        loop {
            let alarm = self.step(|state| {
                state.alarm = state.engine.next_deadline();
                state.alarm
            });
            match alarm.and_then(|alarm| self.started.checked_add(Duration::from_millis(alarm))) {
                Some(alarm) => drop(tokio::time::timeout_at(alarm, self.deadline_moved.notified()).await),
                None => self.deadline_moved.notified().await,
            }
        }
    }

    /// Stops these members. Their ports refuse connections, and stay reserved.
    pub(crate) fn stop(&self, members: Range<usize>) {
        for port in self.ports.get(members.clone()).into_iter().flatten() {
            port.lock().refuse();
        }
        self.control(|engine| members.for_each(|member| engine.set_link(member, Link::Stopped)));
    }

    /// Starts these members again, the last one first so that it leads as at the first start.
    pub(crate) fn resume(&self, members: Range<usize>) -> io::Result<()> {
        self.control(|engine| {
            self.ports
                .get(members.clone())
                .into_iter()
                .flatten()
                .try_for_each(|port| port.lock().listen())?;
            for member in members.rev() {
                engine.set_link(member, Link::InSync);
            }
            Ok(())
        })
    }

    async fn listen(self: Arc<Self>, member: usize) {
        let serve = |stream: TcpStream, peer| {
            self.attach(member, peer, stream.into_split());
        };
        accept_loop(|context| self.ports[member].lock().poll_accept(context), serve).await;
    }

    /// Opens an in-memory link to the member with this address.
    pub(crate) fn dial(self: &Arc<Self>, address: &str) -> io::Result<DuplexStream> {
        let member =
            self.inspect(|engine| engine.members.iter().position(|member| member.address == address));
        let unknown =
            || io::Error::new(io::ErrorKind::NotFound, format!("no member has the address {address:?}"));
        let (near, far) = tokio::io::duplex(LINK_CAPACITY);
        let _clock = self.runtime.enter();
        match self.attach(member.ok_or_else(unknown)?, (Ipv4Addr::LOCALHOST, 0).into(), tokio::io::split(far))
        {
            true => Ok(near),
            false => Err(io::ErrorKind::ConnectionRefused.into()),
        }
    }

    fn attach<R, W>(self: &Arc<Self>, member: usize, peer: SocketAddr, (reader, writer): (R, W)) -> bool
    where
        R: AsyncRead + Unpin + Send + 'static,
        W: AsyncWrite + Unpin + Send + 'static,
    {
        self.step(|state| {
            let Some(id) = (!state.ended).then(|| state.engine.accept(member, peer)).flatten() else {
                return false;
            };
            let wake_up = Arc::new(Notify::new());
            let task = self.runtime.spawn(self.clone().serve_connection(id, wake_up.clone(), reader, writer));
            state.transports.insert(id, (wake_up, task.abort_handle()));
            true
        })
    }

    /// Moves one connection's bytes. It keeps reading while a write is blocked.
    async fn serve_connection(
        self: Arc<Self>,
        id: ConnId,
        wake_up: Arc<Notify>,
        mut reader: impl AsyncRead + Unpin,
        mut writer: impl AsyncWrite + Unpin,
    ) {
        let mut input = vec![0; FIRST_READ];
        let mut output = BytesMut::new();
        let mut received = None;
        loop {
            let flow = self.step(|state| {
                if let Some(length) = received {
                    state.engine.receive(id, &input[..length]);
                }
                state.engine.exchange(id, &mut output)
            });
            if flow == Flow::Close {
                break;
            }
            if received.take() == Some(input.len()) {
                input.resize(LARGEST_READ.min(input.len() * 2), 0);
            }
            tokio::select! {
                biased;
                written = writer.write_buf(&mut output), if !output.is_empty() => {
                    // What a vanished peer has sent still counts, so reading goes on to the end.
                    if !matches!(written, Ok(1..)) {
                        output.clear();
                    }
                }
                () = wake_up.notified() => {}
                length = reader.read(&mut input), if flow == Flow::Read => received = Some(length.unwrap_or(0)),
            }
        }
        let _ = tokio::time::timeout(LINGER, writer.write_all_buf(&mut output)).await;
        self.state.lock().transports.remove(&id);
    }
}
