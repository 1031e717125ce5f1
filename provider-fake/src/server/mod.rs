//! The async shell: it carries requests to the state, and does the waiting.

mod calls;
mod control;
mod dns;
mod http;
mod overview;

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    net::TcpListener,
    sync::Notify,
    task::JoinSet,
    time::{Instant, sleep_until},
};

use crate::{Error, state::State};

/// Where a cloud listens.
#[derive(Clone)]
pub struct Listen {
    /// For every AWS service, and for the control API under `/_fake/`.
    pub http: SocketAddr,
    /// For DNS, over UDP and TCP.
    pub dns: Option<SocketAddr>,
    /// The address that DNS answers with. Default: that of `http`, or loopback if that is every address.
    pub advertise: Option<IpAddr>,
    /// What the control API asks for. Without one it is served on loopback only.
    pub token: Option<String>,
}

impl Default for Listen {
    fn default() -> Self {
        let free_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        Self { http: free_port, dns: Some(free_port), advertise: None, token: None }
    }
}

/// Leaves the token out.
impl std::fmt::Debug for Listen {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Listen").field("http", &self.http).field("dns", &self.dns).finish_non_exhaustive()
    }
}

/// The state, and the clock that it is handed.
pub(crate) struct Shared {
    state: Mutex<State>,
    epoch: Timestamp,
    started: Instant,
    changed: Notify,
    /// The attached cluster.
    pub cluster: Mutex<Option<kube::Client>>,
}

impl Shared {
    pub fn new(state: State) -> Self {
        Self {
            epoch: state.now,
            started: Instant::now(),
            state: Mutex::new(state),
            changed: Notify::new(),
            cluster: Mutex::default(),
        }
    }

    pub fn now(&self) -> Timestamp {
        self.epoch + self.started.elapsed()
    }

    /// Sleeps until a wall time, or for ever.
    pub async fn sleep_until(&self, time: Option<Timestamp>) {
        match time {
            Some(time) => {
                sleep_until(self.started + time.duration_since(self.epoch).try_into().unwrap_or_default())
                    .await
            }
            None => std::future::pending().await,
        }
    }

    /// Brings the state up to now, runs `act` on it, and wakes whoever waits for a change.
    pub fn with<T>(&self, act: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        state.advance(self.now());
        let result = act(&mut state);
        drop(state);
        self.changed.notify_waiters();
        result
    }

    /// Asks `ready` after every change and at every deadline, until it gives something. No task drives the
    /// state: those who wait for it do.
    pub async fn until<T>(&self, mut ready: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            let deadline = {
                let mut state = self.state.lock();
                state.advance(self.now());
                match ready(&mut state) {
                    Some(result) => return result,
                    None => state.next_deadline(),
                }
            };
            tokio::select! {
                biased;
                () = changed => {}
                () = self.sleep_until(deadline) => {}
            }
        }
    }
}

/// The sockets of a cloud. Dropping this closes them and their connections.
pub(crate) struct Listeners {
    pub http: SocketAddr,
    pub dns: Option<SocketAddr>,
    _tasks: JoinSet<()>,
}

impl Listeners {
    pub async fn start(shared: &Arc<Shared>, listen: Listen) -> Result<Self, Error> {
        let failed = |purpose, address| move |cause| Error::Listen { purpose, address, cause };
        let listener = TcpListener::bind(listen.http).await.map_err(failed("HTTP", listen.http))?;
        let address = listener.local_addr().map_err(failed("HTTP", listen.http))?;
        let mut tasks = JoinSet::new();
        let mut dns = None;
        if let Some(wanted) = listen.dns {
            let (udp, tcp, bound) = dns::bind(wanted).await.map_err(failed("DNS", wanted))?;
            let own = Some(address.ip()).filter(|ip| !ip.is_unspecified());
            let server = dns::Server {
                shared: shared.clone(),
                answer: listen.advertise.or(own).unwrap_or(Ipv4Addr::LOCALHOST.into()),
            };
            tasks.spawn(server.clone().serve_udp(udp));
            tasks.spawn(accept(tcp, move |stream| server.clone().serve_tcp(stream)));
            dns = Some(bound);
        }
        let server = Arc::new(http::Server::new(shared, address, listen.token));
        tasks.spawn(accept(listener, move |stream| server.clone().serve(stream)));
        Ok(Self { http: address, dns, _tasks: tasks })
    }
}

/// Serves each connection in a task of its own. Beyond the limit, new ones wait in the backlog.
async fn accept<F>(mut listener: TcpListener, serve: impl Fn(tokio::net::TcpStream) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    const MAX_CONNECTIONS: usize = 4096;
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            Some(_) = connections.join_next() => {}
            (stream, _) = axum::serve::Listener::accept(&mut listener), if connections.len() < MAX_CONNECTIONS => {
                // Without it the connection is only slower.
                let _ = stream.set_nodelay(true);
                connections.spawn(serve(stream));
            }
        }
    }
}
