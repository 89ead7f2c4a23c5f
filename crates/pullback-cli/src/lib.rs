//! The `pullback` command. The binary and the Python package's script both call [`main`].

mod arguments;
mod commands;
mod output;
mod plot;
mod problem;
mod program;
mod signals;
mod text;

use std::ffi::OsString;
use std::io::ErrorKind;

use pullback::Error;

/// How a command ended, unless by a signal. Wrong usage is 2.
#[derive(Clone, Copy)]
enum Exit {
    Success = 0,
    Failure = 1,
    NotConverged = 3,
    OutOfTime = 4,
}

/// A shell reports a signal as this much more than its number.
const SIGNALLED: u8 = 128;
const SIGPIPE: u8 = 13;

/// Runs the command with `arguments`, which follow its name, and returns its exit code.
///
/// It takes over Ctrl-C and SIGTERM for the rest of the process.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let line = ["pullback".into()].into_iter().chain(arguments);
    let matches = match arguments::command().try_get_matches_from(line) {
        Ok(matches) => matches,
        Err(error) => {
            drop(error.print());
            return error.exit_code() as u8;
        }
    };
    let ready = pullback::math::instruction_set().and_then(|_| signals::listen());
    match ready.and_then(|()| commands::dispatch(&matches)) {
        Ok(exit) => exit as u8,
        Err(Error::File { source, .. }) if source.kind() == ErrorKind::BrokenPipe => {
            SIGNALLED + SIGPIPE
        }
        Err(error) => {
            let signal = signals::received().filter(|_| matches!(error, Error::Interrupted(_)));
            output::note(format!("{}{error}", if signal.is_some() { "" } else { "error: " }));
            signal.map_or(Exit::Failure as u8, |signal| SIGNALLED + signal)
        }
    }
}
