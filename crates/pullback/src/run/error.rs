//! The one error type.

/// An error that belongs to the user's code, kept whole so that it can be downcast.
pub type BoxedError = Box<dyn std::error::Error + Send + Sync>;

/// The result of anything that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument cannot be used.
    #[error("{name} {reason}")]
    InvalidArgument {
        /// The argument's name.
        name: String,
        /// What is wrong, as the rest of a sentence that begins with the name.
        reason: String,
    },
    /// The user's model failed. This is the only error that `OnError::Reject` absorbs.
    #[error("the model failed {}: {source}", describe_call(.point, *.batch))]
    Model {
        /// The model's own error.
        source: BoxedError,
        /// The first point of the call that failed.
        point: Vec<f64>,
        /// How many points that call held.
        batch: usize,
    },
    /// A monitor or other user code stopped the run.
    #[error("interrupted: {0}")]
    Interrupted(#[source] BoxedError),
    /// A file could not be read or written.
    #[error("{}: {source}", .path.display())]
    File {
        /// The file, as the user named it.
        path: std::path::PathBuf,
        /// What the system said.
        source: std::io::Error,
    },
    /// The arguments were valid but the computation could not go on.
    #[error("{0}")]
    Failed(String),
}

impl Error {
    /// Refuses the argument `name`; `reason` continues the sentence.
    pub fn invalid(name: impl Into<String>, reason: impl Into<String>) -> Self {
        Self::InvalidArgument { name: name.into(), reason: reason.into() }
    }

    /// A failure to read or write `path`.
    pub fn file(path: impl Into<std::path::PathBuf>, source: std::io::Error) -> Self {
        Self::File { path: path.into(), source }
    }

    /// Wraps a model's own error. The evaluator fills in where it happened.
    pub fn model(source: impl Into<BoxedError>) -> Self {
        Self::Model { source: source.into(), point: Vec::new(), batch: 0 }
    }

    /// Has a model's failure name its call, of `batch` points that lie end to end in `points`.
    /// One that names a call already keeps it, and other errors pass unchanged.
    pub fn in_call(self, points: &[f64], batch: usize) -> Self {
        match self {
            Self::Model { source, batch: 0, .. } => {
                Self::Model { source, point: points[..points.len() / batch.max(1)].to_vec(), batch }
            }
            error => error,
        }
    }
}

fn describe_call(point: &[f64], batch: usize) -> String {
    match batch {
        1 => format!("at {point:?}"),
        _ => format!("on a batch of {batch} points that begins with {point:?}"),
    }
}
