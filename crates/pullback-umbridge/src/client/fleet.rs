//! The servers of one model: which takes the next request, and what is tried again.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use pullback::run::Overlap;
use pullback::{Error, Result};
use serde_json::Value;

use super::ClientOptions;
use super::lane::{Lane, Reply, Request, Silence};
use crate::{locked, wire};

/// How often a request is sent again after its connection broke. An idle one may just have expired.
const RESENDS: u32 = 3;
const SHORTEST_REST: Duration = Duration::from_millis(50);
const LONGEST_REST: Duration = Duration::from_secs(2);
/// After this many more stalls than prompt replies, a server gets a new connection for each request.
const STALLS: u8 = 3;
/// Room for any reply without numbers.
const SMALL_REPLY: u64 = 1 << 20;

/// What a model has asked of its servers.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
pub struct Load {
    /// Requests for values and derivatives, repeats included.
    pub requests: u64,
    /// Those that repeated an earlier one.
    pub retries: u64,
    /// The most that were in flight at once.
    pub peak_concurrency: usize,
    /// The mean number in flight while any was. One in a server's queue counts too.
    pub mean_concurrency: f64,
}

pub struct Fleet {
    pub urls: Vec<String>,
    pub overlap: Overlap,
    options: ClientOptions,
    state: Mutex<State>,
    freed: Condvar,
}

struct State {
    process: u32,
    hosts: Vec<Host>,
    load: Load,
    changed_at: Instant,
    /// The integrals over time of the requests in flight, and of whether there were any.
    request_seconds: f64,
    busy_seconds: f64,
}

#[derive(Default)]
struct Host {
    idle: Vec<Lane>,
    in_flight: usize,
    /// Requests that nobody waits for, and since when. Each keeps its slot while the server works
    /// on it, or the points sent next would time out in the queue behind it.
    abandoned: Vec<(Lane, Instant)>,
    taken: u64,
    stalls: u8,
    outage: Option<Outage>,
}

impl Host {
    fn occupied(&self) -> usize {
        self.in_flight + self.abandoned.len()
    }

    /// Since when abandoned requests have held all of its `slots`.
    fn stuck_since(&self, slots: usize) -> Option<Instant> {
        self.abandoned.last().filter(|_| self.abandoned.len() >= slots).map(|(_, since)| *since)
    }
}

struct Outage {
    since: Instant,
    next_try: Instant,
}

/// Why a request gave no result, by what may be done about it.
pub enum Fault {
    /// The model failed at this point.
    Model(String),
    /// The server took no request.
    Down(String),
    Dropped(String),
    /// No other try would go better.
    Refused(String),
}

impl Fleet {
    pub fn new(urls: Vec<String>, options: &ClientOptions) -> Result<Self> {
        let calls = options.concurrency.saturating_mul(urls.len());
        Ok(Self {
            overlap: Overlap::new(calls, options.interrupt.clone())?,
            state: Mutex::new(State::new(urls.len())),
            urls,
            options: options.clone(),
            freed: Condvar::new(),
        })
    }

    pub fn load(&self) -> Load {
        self.state().load
    }

    /// Asks one server about itself, once.
    pub fn describe(&self, url: &str, endpoint: &str, body: Option<&str>) -> Result<Value> {
        let (url, body) = (format!("{url}/{endpoint}"), body.map(Arc::from));
        let request =
            Request { url: url.clone(), body, keep_alive: false, max_reply_bytes: SMALL_REPLY };
        let timeout = self.options.timeout;
        let outcome = Lane::open(timeout)?.exchange(request, timeout, &self.overlap)?;
        content(outcome).map_err(|fault| match fault {
            Fault::Model(why) | Fault::Down(why) | Fault::Dropped(why) | Fault::Refused(why) => {
                Error::Failed(format!("{url} {why}"))
            }
        })
    }

    /// Has any server work out `count` numbers, which `read` takes from its reply.
    ///
    /// Only a failure of the model is an [`Error::Model`]. If a lost server were one too, rejecting
    /// failures would give zero density to good points.
    pub fn call(
        &self,
        (endpoint, body): (&str, String),
        count: usize,
        read: impl Fn(&Value) -> Result<Vec<f64>, Fault>,
    ) -> Result<Vec<f64>> {
        let (body, max_reply_bytes) = (Arc::<str>::from(body), SMALL_REPLY + 64 * count as u64);
        let (mut failures, mut drops, mut is_retry) = (0, 0, false);
        loop {
            let mut slot = self.acquire(std::mem::replace(&mut is_retry, true))?;
            let url = format!("{}/{endpoint}", self.urls[slot.host]);
            let (body, keep_alive) = (Some(body.clone()), slot.keep_alive);
            let request = Request { url: url.clone(), body, keep_alive, max_reply_bytes };
            let outcome = content(slot.exchange(request)?).and_then(|reply| read(&reply));
            let is_down = matches!(outcome, Err(Fault::Down(_) | Fault::Dropped(_)));
            let outage = self.state().note(slot.host, is_down, self.options.concurrency);
            match outcome {
                Ok(values) => return Ok(values),
                Err(Fault::Model(_)) if failures < self.options.retries => failures += 1,
                Err(Fault::Model(why)) => {
                    let tries = (failures > 0).then(|| format!(" (tried {} times)", failures + 1));
                    return Err(Error::model(format!("{url} {why}{}", tries.unwrap_or_default())));
                }
                Err(Fault::Dropped(_)) if drops < RESENDS => drops += 1,
                Err(Fault::Down(_)) if outage.is_none_or(|time| time < self.options.reconnect) => {}
                Err(Fault::Down(why) | Fault::Dropped(why) | Fault::Refused(why)) => {
                    return Err(Error::Failed(format!("{url} {why}")));
                }
            }
        }
    }

    fn acquire(&self, is_retry: bool) -> Result<Slot<'_>> {
        loop {
            let (mut state, now) = (self.state(), Instant::now());
            for host in &mut state.hosts {
                host.abandoned.retain(|(lane, _)| lane.is_unanswered());
            }
            let ClientOptions { concurrency, reconnect, .. } = self.options;
            let is_free = |host: &Host| {
                host.occupied() < concurrency
                    && host.outage.as_ref().is_none_or(|outage| outage.next_try <= now)
            };
            let free = state.hosts.iter().enumerate().filter(|(_, host)| is_free(host));
            if let Some((at, _)) = free.min_by_key(|(_, host)| (host.occupied(), host.taken)) {
                let in_flight = state.advance_clock() + 1;
                state.load.requests += 1;
                state.load.retries += u64::from(is_retry);
                state.load.peak_concurrency = state.load.peak_concurrency.max(in_flight);
                let host = &mut state.hosts[at];
                (host.in_flight, host.taken) = (host.in_flight + 1, host.taken + 1);
                let (lane, keep_alive) = (host.idle.pop(), host.stalls < STALLS);
                return Ok(Slot { fleet: self, host: at, lane, keep_alive });
            }
            let is_lost = |host: &Host| {
                host.stuck_since(concurrency).is_some_and(|since| now - since >= reconnect)
            };
            if state.hosts.iter().all(is_lost) {
                return Err(Error::Failed(format!(
                    "{} can take no request: those that were given up on are still unanswered \
                     after a further {reconnect:?}. Restart the server, or raise reconnect",
                    self.urls.join(", ")
                )));
            }
            let waited = self.freed.wait_timeout(state, Overlap::PATIENCE);
            drop(waited.unwrap_or_else(PoisonError::into_inner));
            self.overlap.check()?;
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = locked(&self.state);
        if state.process != std::process::id() {
            // After a fork the lanes have no threads, and their sockets are the parent's.
            std::mem::forget(std::mem::replace(&mut *state, State::new(self.urls.len())));
        }
        state
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        // A forked child must not shut its parent's connections.
        drop(self.state());
    }
}

impl State {
    fn new(hosts: usize) -> Self {
        Self {
            process: std::process::id(),
            hosts: (0..hosts).map(|_| Host::default()).collect(),
            load: Load::default(),
            changed_at: Instant::now(),
            request_seconds: 0.0,
            busy_seconds: 0.0,
        }
    }

    /// Books the time since the last change, and returns the requests in flight.
    fn advance_clock(&mut self) -> usize {
        let in_flight: usize = self.hosts.iter().map(|host| host.in_flight).sum();
        let since = std::mem::replace(&mut self.changed_at, Instant::now());
        let seconds = (self.changed_at - since).as_secs_f64();
        if in_flight > 0 && seconds > 0.0 {
            self.request_seconds += seconds * in_flight as f64;
            self.busy_seconds += seconds;
            self.load.mean_concurrency = self.request_seconds / self.busy_seconds;
        }
        in_flight
    }

    /// Notes whether a host is down, and returns for how long all have been down or stuck.
    fn note(&mut self, host: usize, is_down: bool, slots: usize) -> Option<Duration> {
        let (host, now) = (&mut self.hosts[host], Instant::now());
        let since = host.outage.as_ref().map_or(now, |outage| outage.since);
        let next_try = now + (now - since).clamp(SHORTEST_REST, LONGEST_REST);
        host.outage = is_down.then_some(Outage { since, next_try });
        if is_down {
            host.idle.clear();
        }
        let outages = self.hosts.iter().map(|host| {
            let down_since = host.outage.as_ref().map(|outage| outage.since);
            Some(now - down_since.or(host.stuck_since(slots))?)
        });
        outages.min().flatten()
    }
}

/// The right to have one request in flight at a host.
struct Slot<'a> {
    fleet: &'a Fleet,
    host: usize,
    lane: Option<Lane>,
    keep_alive: bool,
}

impl Slot<'_> {
    fn exchange(&mut self, request: Request) -> Result<Result<Reply, Silence>> {
        let timeout = self.fleet.options.timeout;
        let lane = self.lane.take().map_or_else(|| Lane::open(timeout), Ok)?;
        let outcome = lane.exchange(request, timeout, &self.fleet.overlap);
        // An interrupted request holds up the next one too, which matters if that can time out.
        if timeout.is_some() && matches!(outcome, Err(_) | Ok(Err(Silence::TimedOut(_)))) {
            self.fleet.state().hosts[self.host].abandoned.push((lane, Instant::now()));
        } else if let Ok(Ok(reply)) = &outcome {
            self.lane = Some(lane);
            let stalls = &mut self.fleet.state().hosts[self.host].stalls;
            if *stalls < STALLS {
                *stalls = if reply.has_stalled { *stalls + 1 } else { stalls.saturating_sub(1) };
            }
        }
        outcome
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let mut state = self.fleet.state();
        state.advance_clock();
        let host = &mut state.hosts[self.host];
        host.in_flight -= 1;
        host.idle.extend(self.lane.take());
        self.fleet.freed.notify_one();
    }
}

/// The JSON of a good reply. A fault's text continues a sentence that begins with the address.
fn content(outcome: Result<Reply, Silence>) -> Result<Value, Fault> {
    let Reply { status, body, .. } = outcome.map_err(|silence| match silence {
        Silence::Unreachable(why) => {
            Fault::Down(format!("cannot be reached: {why}. Is the server running?"))
        }
        Silence::Dropped(why) => {
            Fault::Dropped(format!("broke off before it answered: {why}. Has the server crashed?"))
        }
        Silence::TooLong => Fault::Refused("sent a reply far longer than its sizes allow".into()),
        Silence::TimedOut(time) => {
            Fault::Model(format!("gave no answer within the timeout of {time:?}"))
        }
    })?;
    let json = wire::parse(&body).filter(Value::is_object);
    let error = json.as_ref().and_then(|json| json.get("error"));
    let said = match error.map(|error| (error["type"].as_str(), error["message"].as_str())) {
        None if status == 200 && json.is_some() => return Ok(json.unwrap_or_default()),
        Some((Some(kind), Some(message))) => wire::excerpt(&format!("{kind}: {message}")),
        _ if body.trim().is_empty() => "no message; see the server's log".into(),
        _ => wire::excerpt(&body),
    };
    let why = format!("answered with status {status}: {said}");
    Err(match status {
        200 if error.is_none() => Fault::Refused(format!("did not answer in JSON: {said}")),
        200 | 500 => Fault::Model(why),
        429 | 503 => Fault::Down(why),
        502 | 504 => Fault::Dropped(why),
        _ => Fault::Refused(why),
    })
}
