//! A model on UM-Bridge servers, as a [`Piece`].

mod address;
mod fleet;
mod lane;
mod remote;
mod socket;

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use pullback::model::graph::Piece;
use pullback::run::Interrupt;
use pullback::{Error, Result};
use serde_json::{Map, Value};

use fleet::Fleet;
pub use fleet::Load;
use remote::Remote;

/// The settings of a [`UMBridgeModel`].
#[derive(Clone)]
pub struct ClientOptions {
    /// The `config` that goes with every request.
    pub config: Map<String, Value>,
    /// The requests in flight at each server; 1 by default. It may exceed the number of cores.
    pub concurrency: usize,
    /// After this long a request counts as a failure of the model. The server is not told, so the
    /// request counts towards `concurrency` until it is answered or its connection ends.
    pub timeout: Option<Duration>,
    /// How often a point at which the model failed is tried again; 0 by default.
    pub retries: u32,
    /// How long to go on trying once no server can take a request; 30 s by default.
    pub reconnect: Duration,
    /// Whether NaN and `null` are passed on as NaN, as by default, or are a failure of the model.
    pub allow_nan: bool,
    /// Asked every 50 ms while a server is silent, on the thread that started the work.
    pub interrupt: Option<Interrupt>,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self {
            config: Map::new(),
            concurrency: 1,
            timeout: None,
            retries: 0,
            reconnect: Duration::from_secs(30),
            allow_nan: true,
            interrupt: None,
        }
    }
}

/// The derivatives that a model's servers offer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Support {
    /// Jᵀs.
    pub gradient: bool,
    /// Jv.
    pub apply_jacobian: bool,
    /// ∇²(sᵀf) v.
    pub apply_hessian: bool,
}

/// A model that runs on one or more UM-Bridge servers. It derefs to its [`Piece`].
///
/// The piece has the model's input and output vectors, less any of size 0, and the derivatives that
/// the servers offer. It is a log-likelihood if it has one scalar output, the forward model of a
/// [`GaussianLikelihood`](pullback::model::GaussianLikelihood), or a node of a graph.
#[derive(Clone)]
pub struct UMBridgeModel {
    piece: Piece,
    remote: Arc<Remote>,
    support: Support,
}

#[derive(Debug, PartialEq)]
struct Description {
    inputs: Vec<usize>,
    outputs: Vec<usize>,
    support: Support,
}

impl UMBridgeModel {
    /// Asks each server for the sizes and derivatives of the model `name`. They must agree.
    pub fn connect(urls: &[impl AsRef<str>], name: &str, options: &ClientOptions) -> Result<Self> {
        let urls = urls.iter().map(|url| address::normalised(url.as_ref()));
        let urls = urls.collect::<Result<Vec<_>>>()?;
        if urls.is_empty() {
            return Err(Error::invalid("url", "must hold at least one address"));
        }
        let fleet = Fleet::new(urls, options)?;
        let config = Value::Object(options.config.clone());
        let subject = format!(r#""name":{},"config":{config}"#, Value::from(name));
        let first = describe(&fleet, &fleet.urls[0], name, &subject)?;
        for url in &fleet.urls[1..] {
            let other = describe(&fleet, url, name, &subject)?;
            if other != first {
                let one = &fleet.urls[0];
                let reason =
                    format!("must name one model, but {one} has {first:?} and {url} {other:?}");
                return Err(Error::invalid("url", reason));
            }
        }
        let Description { inputs, outputs, support } = first;
        let remote = Remote { fleet, subject, inputs, outputs, allow_nan: options.allow_nan };
        let remote = Arc::new(remote);
        Ok(Self { piece: as_piece(&remote, support)?, remote, support })
    }

    /// The model as a piece. It shares this one's connections, limit and counts.
    pub fn piece(&self) -> Piece {
        self.piece.clone()
    }

    /// The servers' addresses.
    pub fn urls(&self) -> &[String] {
        &self.remote.fleet.urls
    }

    /// The derivatives that the servers offer.
    pub fn support(&self) -> Support {
        self.support
    }

    /// The requests so far, and how many were in flight at once.
    pub fn load(&self) -> Load {
        self.remote.fleet.load()
    }
}

impl Deref for UMBridgeModel {
    type Target = Piece;

    fn deref(&self) -> &Piece {
        &self.piece
    }
}

fn as_piece(remote: &Arc<Remote>, support: Support) -> Result<Piece> {
    let [inputs, outputs] = [&remote.inputs, &remote.outputs]
        .map(|sizes| sizes.iter().copied().filter(|&size| size > 0).collect::<Vec<_>>());
    let [value, adjoint, tangent, second] = [(); 4].map(|()| remote.clone());
    let mut piece = Piece::new(&inputs, &outputs, move |x| value.evaluate(x))?;
    if support.gradient {
        piece = piece.with_gradient(move |x, s| adjoint.gradient(x, s));
    }
    if support.apply_jacobian {
        piece = piece.with_apply_jacobian(move |x, v| tangent.apply_jacobian(x, v));
    }
    if support.apply_hessian {
        piece = piece.with_apply_hessian(move |x, v, s| second.apply_hessian(x, v, s));
    }
    Ok(piece.overlapping(remote.fleet.overlap.clone()))
}

fn describe(fleet: &Fleet, url: &str, name: &str, subject: &str) -> Result<Description> {
    let unfit = |what: String| Error::Failed(format!("{url} does not speak UM-Bridge 1.0: {what}"));
    let info = fleet.describe(url, "Info", None)?;
    let version = &info["protocolVersion"];
    if version.as_f64().or_else(|| version.as_str()?.parse().ok()) != Some(1.0) {
        return Err(unfit(format!("its protocolVersion is {version}")));
    }
    let models = &info["models"];
    if !models.as_array().is_some_and(|models| models.contains(&name.into())) {
        let reason = format!("must be one of the models at {url}, {models}, not {name:?}");
        return Err(Error::invalid("name", reason));
    }
    let about = format!(r#"{{"name":{}}}"#, Value::from(name));
    let about = fleet.describe(url, "ModelInfo", Some(&about))?;
    let supports = |feature: &str| about["support"][feature] == true;
    if !supports("Evaluate") {
        return Err(Error::Failed(format!(
            "the model {name:?} at {url} does not support Evaluate"
        )));
    }
    let sizes = |endpoint: &str, key: &str| {
        let reply = fleet.describe(url, endpoint, Some(&format!("{{{subject}}}")))?;
        serde_json::from_value(reply[key].clone())
            .map_err(|_| unfit(format!("its {key} are {}", reply[key])))
    };
    Ok(Description {
        inputs: sizes("InputSizes", "inputSizes")?,
        outputs: sizes("OutputSizes", "outputSizes")?,
        support: Support {
            gradient: supports("Gradient"),
            apply_jacobian: supports("ApplyJacobian"),
            apply_hessian: supports("ApplyHessian"),
        },
    })
}
