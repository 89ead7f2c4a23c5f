//! One connection. It has its own thread, so that a caller can stop waiting for a silent server.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, TryRecvError, channel};
use std::time::{Duration, Instant};

use pullback::run::Overlap;
use pullback::{Error, Result};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::{Agent, Timeout};

use super::socket::{Dialler, KEEPALIVE};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A server without TCP_NODELAY holds a body back until its header is acknowledged, and on a
/// connection that is reused this takes 40 ms or more.
const STALL: Duration = Duration::from_millis(30);

pub struct Request {
    pub url: String,
    /// `None` makes it a GET.
    pub body: Option<Arc<str>>,
    pub keep_alive: bool,
    pub max_reply_bytes: u64,
}

pub struct Reply {
    pub status: u16,
    pub body: String,
    /// Whether the body came long after the header.
    pub has_stalled: bool,
}

/// Why there is no reply.
pub enum Silence {
    /// The request was never sent.
    Unreachable(String),
    /// The connection ended after the request had gone out.
    Dropped(String),
    TooLong,
    TimedOut(Duration),
}

pub struct Lane {
    agent: Agent,
    requests: Sender<Request>,
    replies: Receiver<Result<Reply, Silence>>,
}

impl Lane {
    pub fn open(timeout: Option<Duration>) -> Result<Self> {
        // Connecting must give up first, or a dead host would pass for a slow model.
        let to_connect = timeout.map_or(CONNECT_TIMEOUT, |time| CONNECT_TIMEOUT.min(time / 2));
        let config = Agent::config_builder().http_status_as_error(false).proxy(None);
        let dialler = Dialler { timeout: to_connect, keepalive: KEEPALIVE };
        let agent =
            Agent::with_parts(config.max_redirects(0).build(), dialler, DefaultResolver::default());
        let ((requests, inbox), (outbox, replies), own) = (channel(), channel(), agent.clone());
        std::thread::Builder::new()
            .spawn(move || inbox.iter().all(|request| outbox.send(send(&own, request)).is_ok()))
            .map_err(|error| Error::Failed(format!("could not start a thread: {error}")))?;
        Ok(Self { agent, requests, replies })
    }

    /// Unless this gives a reply, the lane is spent: a late one would answer the next request.
    pub fn exchange(
        &self,
        request: Request,
        timeout: Option<Duration>,
        overlap: &Overlap,
    ) -> Result<Result<Reply, Silence>> {
        let (start, timeout) = (Instant::now(), timeout.unwrap_or(Duration::MAX));
        let lost = || Error::Failed("the thread of a connection has ended".into());
        self.requests.send(request).map_err(|_| lost())?;
        while let Some(left) = timeout.checked_sub(start.elapsed()) {
            match self.replies.recv_timeout(left.min(Overlap::PATIENCE)) {
                Ok(outcome) => return Ok(outcome),
                Err(RecvTimeoutError::Timeout) => overlap.check()?,
                Err(RecvTimeoutError::Disconnected) => return Err(lost()),
            }
        }
        Ok(Err(Silence::TimedOut(timeout)))
    }

    /// Whether the request that `exchange` gave up on is still with the server.
    pub fn is_unanswered(&self) -> bool {
        matches!(self.replies.try_recv(), Err(TryRecvError::Empty))
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.agent.clone().shutdown();
    }
}

fn send(agent: &Agent, request: Request) -> Result<Reply, Silence> {
    let connection = if request.keep_alive { "keep-alive" } else { "close" };
    let mut response = match &request.body {
        None => agent.get(&request.url).call(),
        Some(body) => (agent.post(&request.url).header("Connection", connection))
            .content_type("application/json")
            .send(body.as_bytes()),
    }?;
    let head_at = Instant::now();
    let bytes = response.body_mut().with_config().limit(request.max_reply_bytes).read_to_vec()?;
    // The C++ server puts a model's exception in a header.
    let exception = response.headers().get("EXCEPTION_WHAT").filter(|_| bytes.is_empty());
    Ok(Reply {
        status: response.status().as_u16(),
        body: String::from_utf8_lossy(exception.map_or(&bytes, |what| what.as_bytes())).into(),
        has_stalled: head_at.elapsed() > STALL,
    })
}

impl From<ureq::Error> for Silence {
    fn from(error: ureq::Error) -> Self {
        use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, TimedOut, UnexpectedEof};
        match error {
            ureq::Error::BodyExceedsLimit(_) => Self::TooLong,
            ureq::Error::Io(error) => match error.kind() {
                BrokenPipe | ConnectionAborted | ConnectionReset | TimedOut | UnexpectedEof => {
                    Self::Dropped(error.to_string())
                }
                _ => Self::Unreachable(error.to_string()),
            },
            ureq::Error::HostNotFound | ureq::Error::Timeout(Timeout::Connect) => {
                Self::Unreachable(error.to_string())
            }
            _ => Self::Dropped(error.to_string()),
        }
    }
}
