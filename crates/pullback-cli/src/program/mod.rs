//! A simulator that is started for each point, without a shell.

mod command_line;
mod output;

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use pullback::model::graph::Piece;
use pullback::run::Overlap;
use pullback::{Error, Result};

use crate::text::{counted, quoted};
pub use command_line::CommandLine;

const MAX_OUTPUT_BYTES: u64 = 64 << 20;
/// How much of the end of stderr a failure shows.
const LAST_WORDS_BYTES: u64 = 2000;
const LAST_WORDS_LINES: usize = 10;
const SHORTEST_NAP: Duration = Duration::from_micros(200);
/// A scheduler signals every process of a job, and the program may hear of it before we do.
const SIGNAL_GRACE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Program {
    pub line: CommandLine,
    /// Whether each run gets an empty folder of its own to work in.
    pub scratch: bool,
    pub overlap: Overlap,
    pub timeout: Option<Duration>,
    pub retries: u32,
}

/// The standard streams are unnamed files: unlike pipes, they never fill and need no threads.
struct Running {
    child: Child,
    stdout: File,
    stderr: File,
}

impl Program {
    /// The program as a function of `dim` parameters that gives `wanted` numbers, because of `need`.
    pub fn into_piece(self, dim: usize, wanted: usize, need: String) -> Result<Piece> {
        let overlap = self.overlap.clone();
        let evaluate = move |x: &[f64]| {
            let mut outcome = self.run(x, wanted, &need);
            for _ in 0..self.retries {
                let Err(Error::Model { .. }) = outcome else { break };
                outcome = self.run(x, wanted, &need);
            }
            outcome
        };
        Ok(Piece::new(&[dim], &[wanted], evaluate)?.overlapping(overlap))
    }

    /// Only the program's own failures are an [`Error::Model`], which may be rejected.
    fn run(&self, x: &[f64], wanted: usize, need: &str) -> Result<Vec<f64>> {
        let lost =
            |error: io::Error| Error::Failed(format!("cannot use a temporary file: {error}"));
        let scratch = self.scratch.then(tempfile::tempdir).transpose().map_err(lost)?;
        let mut command = self.line.at(x);
        command.current_dir(scratch.as_ref().map_or(&*self.line.folder, |folder| folder.path()));
        let (stdout, stderr) = attach_streams(&mut command, x).map_err(lost)?;
        isolate(&mut command);
        let child = command.spawn().map_err(|error| self.cannot_start(&error))?;
        let mut running = Running { child, stdout, stderr };

        let complaint = match self.wait(&mut running)? {
            Err(complaint) => complaint,
            Ok(status) if !status.success() => {
                if was_told_to_stop(status) {
                    self.overlap.pause(SIGNAL_GRACE)?;
                }
                format!("ended with {status}")
            }
            Ok(_) => {
                let text = tail(&mut running.stdout, MAX_OUTPUT_BYTES).map_err(lost)?;
                match output::numbers(&text) {
                    Ok(values) if values.len() == wanted => return Ok(values),
                    Ok(_) if output::has_decimal_commas(&text, wanted) => {
                        "seems to print decimal commas: make it print points".into()
                    }
                    Ok(values) => {
                        format!("printed {}, but {need}", counted(values.len(), "number"))
                    }
                    Err(complaint) => complaint,
                }
            }
        };
        // A program that handles the signal may end in any way.
        self.overlap.pause(Overlap::PATIENCE)?;
        crate::signals::check()?;
        let said = tail(&mut running.stderr, LAST_WORDS_BYTES).map_err(lost)?;
        Err(Error::model(format!("{} {complaint}{}", self.line.program(), last_words(&said))))
    }

    /// How the program ended, or why it is to be killed.
    fn wait(&self, running: &mut Running) -> Result<Result<ExitStatus, String>> {
        let lost = |error| Error::Failed(format!("cannot wait for the program: {error}"));
        let start = Instant::now();
        loop {
            let status = running.child.try_wait().map_err(lost)?;
            if running.stdout.metadata().map_err(lost)?.len() > MAX_OUTPUT_BYTES {
                return Ok(Err(format!("printed more than {} MiB", MAX_OUTPUT_BYTES >> 20)));
            }
            match (status, self.timeout) {
                (Some(status), _) => return Ok(Ok(status)),
                (_, Some(limit)) if start.elapsed() > limit => {
                    return Ok(Err(format!("was killed after the timeout of {limit:?}")));
                }
                _ => self.overlap.check()?,
            }
            std::thread::sleep((start.elapsed() / 32).clamp(SHORTEST_NAP, Overlap::PATIENCE));
        }
    }

    fn cannot_start(&self, error: &io::Error) -> Error {
        let name = self.line.program();
        let hint = match (error.kind(), self.line.folder.join(name).is_file()) {
            (io::ErrorKind::NotFound, true) if !name.contains('/') => {
                format!(". For the file beside the problem, write \"./{name}\"")
            }
            (io::ErrorKind::NotFound, true) => {
                ". The file is there, so look at its #! line, and its line ends".into()
            }
            (io::ErrorKind::NotFound, false) => ". Set command under [model]".into(),
            (_, true) => ". Make it executable, or put its interpreter first".into(),
            _ => String::new(),
        };
        Error::Failed(format!("cannot start {}: {error}{hint}", quoted(name)))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !matches!(self.child.try_wait(), Ok(None)) {
            return;
        }
        #[cfg(unix)]
        // SAFETY: kill takes no pointers. The child is not yet reaped, so its group is still ours.
        unsafe {
            libc::kill(-(self.child.id() as libc::pid_t), libc::SIGKILL);
        }
        if cfg!(windows) {
            let tree = ["/F", "/T", "/PID", &self.child.id().to_string()];
            drop(Command::new("taskkill").args(tree).output());
        }
        drop(self.child.kill());
        drop(self.child.wait());
    }
}

/// Gives the command the parameters on stdin, and returns its stdout and stderr.
fn attach_streams(command: &mut Command, x: &[f64]) -> io::Result<(File, File)> {
    let [stdin, stdout, stderr] = [(); 3].map(|()| tempfile::tempfile());
    let (mut stdin, stdout, stderr) = (stdin?, stdout?, stderr?);
    let words: Vec<String> = x.iter().map(|value| format!("{value:?}")).collect();
    stdin.write_all((words.join(" ") + "\n").as_bytes())?;
    stdin.rewind()?;
    command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    Ok((stdout, stderr))
}

/// In its own process group, the program does not hear Ctrl-C, and can be killed with its children.
#[cfg(unix)]
fn isolate(command: &mut Command) {
    use std::os::unix::process::CommandExt;
    command.process_group(0);
    #[cfg(target_os = "linux")]
    // SAFETY: prctl is a bare system call, which may be made between fork and exec.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
            Ok(())
        });
    }
}

#[cfg(not(unix))]
fn isolate(_command: &mut Command) {}

#[cfg(unix)]
fn was_told_to_stop(status: ExitStatus) -> bool {
    use std::os::unix::process::ExitStatusExt;
    // A shell reports its child's signal as 128 more.
    let signal = status.signal().or(status.code().map(|code| code - 128));
    matches!(signal, Some(libc::SIGINT | libc::SIGTERM | libc::SIGKILL))
}

#[cfg(not(unix))]
fn was_told_to_stop(status: ExitStatus) -> bool {
    const STATUS_CONTROL_C_EXIT: u32 = 0xC000_013A;
    status.code() == Some(STATUS_CONTROL_C_EXIT.cast_signed())
}

/// The last `bytes` of a file, as text.
fn tail(file: &mut File, bytes: u64) -> io::Result<String> {
    let mut text = Vec::new();
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(bytes)))?;
    file.take(bytes).read_to_end(&mut text)?;
    Ok(encoding_rs::UTF_8.decode(&text).0.into_owned())
}

fn last_words(stderr: &str) -> String {
    let lines: Vec<&str> = stderr.lines().filter(|line| !line.trim().is_empty()).collect();
    let shown = lines[lines.len().saturating_sub(LAST_WORDS_LINES)..].iter();
    shown.map(|line| format!("\n  stderr: {}", line.replace(char::is_control, " "))).collect()
}
