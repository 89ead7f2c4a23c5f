//! One connection's requests and replies, with a limit on everything that is read.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use super::endpoints::Refusal;

const MAX_HEAD_BYTES: u64 = 16 * 1024;
const MAX_HEADERS: usize = 64;
/// A connection that is silent for this long is closed.
const IDLE: Duration = Duration::from_secs(120);
/// Closing with a request half read would reset the connection, and lose the reason given.
const LINGER: Duration = Duration::from_secs(1);
const LINGER_BYTES: u64 = 1 << 28;

pub struct Request {
    pub method: String,
    pub path: String,
    pub body: Vec<u8>,
    keep_alive: bool,
}

/// Answers requests until the client leaves, or sends one that cannot be read.
pub fn converse(
    stream: &TcpStream,
    max_body_bytes: usize,
    answer: impl Fn(&Request) -> Result<String, Refusal>,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(IDLE))?;
    stream.set_write_timeout(Some(IDLE))?;
    let mut reader = BufReader::new(stream);
    loop {
        match read(&mut reader, max_body_bytes)? {
            Ok(request) => {
                write(stream, answer(&request), request.keep_alive)?;
                if !request.keep_alive {
                    return Ok(());
                }
            }
            Err(refusal) => {
                write(stream, Err(refusal), false)?;
                stream.shutdown(Shutdown::Write)?;
                stream.set_read_timeout(Some(LINGER))?;
                return io::copy(&mut reader.take(LINGER_BYTES), &mut io::sink()).map(drop);
            }
        }
    }
}

fn read(
    reader: &mut BufReader<&TcpStream>,
    max_body_bytes: usize,
) -> io::Result<Result<Request, Refusal>> {
    let refuse = |status, message| Ok(Err(Refusal { status, kind: "InvalidInput", message }));
    let (mut head, mut limited) = (Vec::new(), reader.take(MAX_HEAD_BYTES));
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
        match limited.read_until(b'\n', &mut head)? {
            0 if limited.limit() > 0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            0 => return refuse(431, format!("the header is over {MAX_HEAD_BYTES} bytes")),
            _ => {}
        }
    }
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut parsed = httparse::Request::new(&mut headers);
    if !parsed.parse(&head).is_ok_and(|status| status.is_complete()) {
        return refuse(400, "the request is not HTTP/1.1".into());
    }
    let header = |name: &str| {
        let found = parsed.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
        Some(String::from_utf8_lossy(found.value).to_ascii_lowercase())
    };
    let length = header("Content-Length").map_or(Ok(0), |length| length.parse::<u64>());
    let (Ok(length), None) = (length, header("Transfer-Encoding")) else {
        return refuse(411, "the request must state its Content-Length".into());
    };
    if length > max_body_bytes as u64 {
        return refuse(413, format!("the request has {length} bytes, over {max_body_bytes}"));
    }
    if header("Expect").is_some_and(|expect| expect == "100-continue") {
        reader.get_mut().write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
    }
    let mut body = Vec::new();
    if reader.take(length).read_to_end(&mut body)? < length as usize {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    // The reply to HEAD has a body, which a client would take for the beginning of the next.
    let closes = parsed.method == Some("HEAD")
        || header("Connection").is_some_and(|connection| connection.contains("close"));
    let [method, path] = [parsed.method, parsed.path].map(|part| part.unwrap_or_default().into());
    Ok(Ok(Request { method, path, body, keep_alive: parsed.version == Some(1) && !closes }))
}

pub fn write(
    mut stream: &TcpStream,
    reply: Result<String, Refusal>,
    keep_alive: bool,
) -> io::Result<()> {
    let (status, body) =
        reply.map_or_else(|refusal| (refusal.status, refusal.json()), |b| (200, b));
    let reason = if status == 200 { "OK" } else { "Error" };
    let (connection, length) = (if keep_alive { "keep-alive" } else { "close" }, body.len());
    let reply = format!(
        "HTTP/1.1 {status} {reason}\r\nContent-Type: application/json\r\n\
         Content-Length: {length}\r\nConnection: {connection}\r\n\r\n{body}"
    );
    stream.write_all(reply.as_bytes())
}
