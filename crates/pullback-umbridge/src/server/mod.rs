//! Serves pieces to any UM-Bridge client.

mod endpoints;
mod http;
mod maps;

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use pullback::model::graph::Piece;
use pullback::run::Overlap;
use pullback::{Error, Result};

use crate::locked;
use endpoints::Refusal;
pub use maps::map_models;

/// Connections that may wait for a turn. Each takes a thread.
const MAX_WAITING: usize = 512;

/// The settings of a [`Server`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ServerOptions {
    /// The address to listen on; 127.0.0.1 by default. The protocol has no authentication, so
    /// whoever can reach this address can run the models.
    pub host: String,
    /// 4242 by default; 0 takes any free port.
    pub port: u16,
    /// The model calls that may run at once; 1 by default.
    pub concurrency: usize,
    /// A longer request is refused unread; 16 MiB by default.
    pub max_request_bytes: usize,
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self { host: "127.0.0.1".into(), port: 4242, concurrency: 1, max_request_bytes: 16 << 20 }
    }
}

/// A UM-Bridge server. It runs on its own threads until it is closed or dropped.
///
/// It offers the derivatives that a piece can give without differences.
pub struct Server {
    address: SocketAddr,
    shared: Arc<Shared>,
    acceptor: Mutex<Option<JoinHandle<()>>>,
    process: u32,
}

struct Shared {
    models: Vec<(String, Piece)>,
    options: ServerOptions,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    is_closed: bool,
    running: usize,
    connections: HashMap<usize, Arc<TcpStream>>,
}

impl Server {
    /// Begins to serve each piece under its name.
    pub fn start(models: Vec<(String, Piece)>, options: &ServerOptions) -> Result<Self> {
        Overlap::new(options.concurrency, None)?;
        if models.is_empty() {
            return Err(Error::invalid("models", "must not be empty"));
        }
        for (at, (name, _)) in models.iter().enumerate() {
            if models[..at].iter().any(|other| other.0 == *name) {
                return Err(Error::invalid("models", format!("has the name {name:?} twice")));
            }
        }
        let (host, port) = (options.host.as_str(), options.port);
        let failed = |error| Error::Failed(format!("cannot listen on {host} port {port}: {error}"));
        let listener = TcpListener::bind((host, port)).map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        let (state, changed) = Default::default();
        let shared = Arc::new(Shared { models, options: options.clone(), state, changed });
        let own = shared.clone();
        let acceptor =
            thread::Builder::new().spawn(move || own.accept(&listener)).map_err(failed)?;
        let (acceptor, process) = (Mutex::new(Some(acceptor)), std::process::id());
        Ok(Self { address, shared, acceptor, process })
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where a client on this machine reaches it.
    pub fn url(&self) -> String {
        format!("http://{}", self.local_address())
    }

    /// The models' names.
    pub fn names(&self) -> Vec<&str> {
        self.shared.models.iter().map(|model| model.0.as_str()).collect()
    }

    /// Waits until it is closed, or `check` fails. That is asked every 50 ms.
    pub fn wait(&self, check: impl Fn() -> Result<()>) -> Result<()> {
        while !locked(&self.shared.state).is_closed {
            check()?;
            thread::sleep(Overlap::PATIENCE);
        }
        Ok(())
    }

    /// Frees the port and ends all connections. Model calls in progress run on, unanswered.
    pub fn close(&self) {
        // A forked child has the sockets, but they are its parent's to close.
        let is_ours = self.process == std::process::id();
        let Some(acceptor) = locked(&self.acceptor).take_if(|_| is_ours) else { return };
        let mut state = locked(&self.shared.state);
        state.is_closed = true;
        state.connections.drain().for_each(|(_, stream)| drop(stream.shutdown(Shutdown::Both)));
        drop(state);
        self.shared.changed.notify_all();
        // Only a connection wakes the thread that accepts them.
        if TcpStream::connect_timeout(&self.local_address(), Duration::from_secs(1)).is_ok() {
            drop(acceptor.join());
        }
    }

    /// Waits until no model is being called, but no longer than `limit`.
    pub fn wait_until_idle(&self, limit: Duration) {
        let start = Instant::now();
        while locked(&self.shared.state).running > 0 && start.elapsed() < limit {
            thread::sleep(Overlap::PATIENCE);
        }
    }

    fn local_address(&self) -> SocketAddr {
        let ip = match self.address.ip() {
            IpAddr::V4(ip) if ip.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(ip) if ip.is_unspecified() => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        };
        SocketAddr::new(ip, self.address.port())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.close();
    }
}

impl Shared {
    fn accept(self: &Arc<Self>, listener: &TcpListener) {
        for (number, stream) in listener.incoming().enumerate() {
            let mut state = locked(&self.state);
            if state.is_closed {
                return;
            }
            let Ok(stream) = stream.map(Arc::new) else {
                // Most likely the process is out of file descriptors, for now.
                drop(state);
                thread::sleep(Overlap::PATIENCE);
                continue;
            };
            if state.connections.len() >= self.options.concurrency + MAX_WAITING {
                drop(http::write(&stream, Err(Refusal::unavailable("too many clients")), false));
                continue;
            }
            state.connections.insert(number, stream.clone());
            drop(state);
            let connection = Connection { shared: self.clone(), number };
            // If no thread can be had, dropping the connection closes it.
            drop(thread::Builder::new().spawn(move || connection.serve(&stream)));
        }
    }

    fn turn(&self) -> Result<Turn<'_>, Refusal> {
        let is_full =
            |state: &mut State| !state.is_closed && state.running >= self.options.concurrency;
        let state = self.changed.wait_while(locked(&self.state), is_full);
        let mut state = state.unwrap_or_else(PoisonError::into_inner);
        if state.is_closed {
            return Err(Refusal::unavailable("the server is closing"));
        }
        state.running += 1;
        Ok(Turn(self))
    }
}

struct Connection {
    shared: Arc<Shared>,
    number: usize,
}

impl Connection {
    fn serve(&self, stream: &TcpStream) -> std::io::Result<()> {
        let shared = &*self.shared;
        http::converse(stream, shared.options.max_request_bytes, |request| {
            endpoints::answer(&shared.models, request, || shared.turn())
        })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        locked(&self.shared.state).connections.remove(&self.number);
    }
}

/// The right to call a model.
struct Turn<'a>(&'a Shared);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        locked(&self.0.state).running -= 1;
        self.0.changed.notify_one();
    }
}
