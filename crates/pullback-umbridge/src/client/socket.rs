//! TCP connections that notice a machine that has gone, which those of the HTTP library do not.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, Transport,
};
use ureq::{Error, Timeout};

/// The server's system answers the probes however busy its model is. A minute without ends it.
pub const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(15))
    .with_interval(Duration::from_secs(5))
    .with_retries(9);

#[derive(Debug)]
pub struct Dialler {
    /// For all of a host's addresses together.
    pub timeout: Duration,
    pub keepalive: TcpKeepalive,
}

/// It has no time limits of its own: a lane stops waiting, and shuts it down.
#[derive(Debug)]
pub struct Socket {
    stream: Arc<TcpStream>,
    buffers: LazyBuffers,
}

impl Dialler {
    fn dial(&self, addresses: &[SocketAddr]) -> Result<TcpStream, Error> {
        let mut failure = Error::HostNotFound;
        for address in addresses {
            let share = (self.timeout / addresses.len() as u32).max(Duration::from_millis(10));
            failure = match TcpStream::connect_timeout(address, share) {
                Ok(stream) => return Ok(stream),
                Err(error) if error.kind() == ErrorKind::TimedOut => {
                    Error::Timeout(Timeout::Connect)
                }
                Err(error) => error.into(),
            };
        }
        Err(failure)
    }
}

impl Connector for Dialler {
    type Out = Socket;

    fn connect(&self, details: &ConnectionDetails, _: Option<()>) -> Result<Option<Socket>, Error> {
        let (stream, config) = (Arc::new(self.dial(&details.addrs)?), details.config);
        stream.set_nodelay(true)?;
        SockRef::from(&*stream).set_tcp_keepalive(&self.keepalive)?;
        (details.register_shutdown)(Arc::<TcpStream>::downgrade(&stream))?;
        let buffers = LazyBuffers::new(config.input_buffer_size(), config.output_buffer_size());
        Ok(Some(Socket { stream, buffers }))
    }
}

impl Transport for Socket {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, _: NextTimeout) -> Result<(), Error> {
        Ok((&*self.stream).write_all(&self.buffers.output()[..amount])?)
    }

    fn await_input(&mut self, _: NextTimeout) -> Result<bool, Error> {
        loop {
            match (&*self.stream).read(self.buffers.input_append_buf()) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                outcome => {
                    let amount = outcome?;
                    self.buffers.input_appended(amount);
                    return Ok(amount > 0);
                }
            }
        }
    }

    /// Between requests, an open connection has nothing to read, not even its end.
    fn is_open(&mut self) -> bool {
        let is_quiet = || -> io::Result<bool> {
            self.stream.set_nonblocking(true)?;
            let found = self.stream.peek(&mut [0]);
            self.stream.set_nonblocking(false)?;
            Ok(found.is_err_and(|error| error.kind() == ErrorKind::WouldBlock))
        };
        is_quiet().unwrap_or(false)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::net::TcpListener;
    use std::sync::mpsc::channel;

    use socket2::SockFilter;
    use ureq::Agent;
    use ureq::unversioned::resolver::DefaultResolver;

    use super::*;
    use crate::client::lane::Silence;

    #[test]
    fn a_silent_server_is_waited_for_until_its_machine_stops_answering() {
        let second = Duration::from_secs(1);
        let keepalive = KEEPALIVE.with_time(second).with_interval(second).with_retries(1);
        let (config, dialler) = (
            Agent::config_builder().proxy(None).build(),
            Dialler { timeout: 60 * second, keepalive },
        );
        let agent = Agent::with_parts(config, dialler, DefaultResolver::default());
        let (listener, (tell, hear)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
        let url = format!("http://{}/Info", listener.local_addr().unwrap());
        std::thread::spawn(move || tell.send(agent.get(url).call().map_err(Silence::from)));

        let (served, _) = listener.accept().unwrap();
        assert!(hear.recv_timeout(3 * second).is_err());
        // "Return 0": the socket now drops every packet, as a machine without power would.
        SockRef::from(&served).attach_filter(&[SockFilter::new(6, 0, 0, 0)]).unwrap();
        assert!(matches!(hear.recv_timeout(60 * second), Ok(Err(Silence::Dropped(_)))));
    }
}
