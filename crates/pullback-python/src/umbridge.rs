//! `pullback.UMBridgeModel` and `pullback.UMBridgeServer`.

use std::sync::Arc;
use std::time::Duration;

use pullback::Error;
use pullback_umbridge::{ClientOptions, Server, ServerOptions, UMBridgeModel, map_models};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::arguments::{count, flag, one_or_each, optional, seconds, text};
use crate::call::{Call, NewArguments, call};
use crate::error::{invalid, stop_with, to_python, wrong_type};
use crate::job;
use crate::map::PyMap;
use crate::model::piece::PyPiece;

type Any<'py> = Bound<'py, PyAny>;

/// The model `name` on a UM-Bridge server, or on each of a list of them, as a Piece.
///
/// With one scalar output it is a log-likelihood. It also serves as the forward model of a
/// GaussianLikelihood and as a node of a Graph, with the derivatives that the server offers.
/// `config` goes with every request.
///
/// The points of a batch overlap, `concurrency` (1) at each server, however few cores there are.
/// Status 500, or no answer in `timeout` seconds, is a failure of the model: the point is tried
/// `retries` (0) more times, and then the sampler's `on_error` decides. So is NaN or null, if
/// `allow_nan` is False. A server that is lost is passed over; if all are for `reconnect` (30)
/// seconds, the run stops.
#[pyclass(name = "UMBridgeModel", module = "pullback", extends = PyPiece, frozen)]
pub struct PyUMBridgeModel {
    model: UMBridgeModel,
    call: Call,
}

#[pymethods]
impl PyUMBridgeModel {
    #[new]
    #[pyo3(signature = (
        url, name, *, config = None, concurrency = None, timeout = None, retries = None,
        reconnect = None, allow_nan = None
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn new<'py>(
        url: &Any<'py>,
        name: &Any<'py>,
        config: Option<&Any<'py>>,
        concurrency: Option<&Any<'py>>,
        timeout: Option<&Any<'py>>,
        retries: Option<&Any<'py>>,
        reconnect: Option<&Any<'py>>,
        allow_nan: Option<&Any<'py>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let (py, default) = (url.py(), ClientOptions::default());
        let urls = one_or_each("url", url, text)?;
        let tries = optional("retries", retries, count)?;
        let options = ClientOptions {
            config: optional("config", config, json_object)?.unwrap_or_default(),
            concurrency: optional("concurrency", concurrency, count)?
                .unwrap_or(default.concurrency),
            timeout: optional("timeout", timeout, seconds)?,
            retries: tries.map_or(default.retries, |count| count.try_into().unwrap_or(u32::MAX)),
            reconnect: optional("reconnect", reconnect, seconds)?.unwrap_or(default.reconnect),
            allow_nan: optional("allow_nan", allow_nan, flag)?.unwrap_or(default.allow_nan),
            interrupt: Some(Arc::new(check_signals)),
        };
        let wanted = text("name", name)?;
        let model = py.detach(|| UMBridgeModel::connect(&urls, &wanted, &options));
        let model = model.map_err(to_python)?;
        // The caller may go on to change the dict.
        let config = config.map(|given| py.import("copy")?.call_method1("deepcopy", (given,)));
        let config = config.transpose()?;
        let call =
            call!(py; url, name, config, concurrency, timeout, retries, reconnect, allow_nan);
        Ok(PyClassInitializer::from(PyPiece(model.piece(), None))
            .add_subclass(Self { model, call }))
    }

    /// Whether the server offers each of `gradient`, `apply_jacobian` and `apply_hessian`.
    #[getter]
    fn supports<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (dict, support) = (PyDict::new(py), self.model.support());
        dict.set_item("gradient", support.gradient)?;
        dict.set_item("apply_jacobian", support.apply_jacobian)?;
        dict.set_item("apply_hessian", support.apply_hessian)?;
        Ok(dict)
    }

    /// The `requests` so far, the `retries` among them, and the `peak_concurrency` and
    /// `mean_concurrency` of those in flight.
    #[getter]
    fn load<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (dict, load) = (PyDict::new(py), self.model.load());
        dict.set_item("requests", load.requests)?;
        dict.set_item("retries", load.retries)?;
        dict.set_item("peak_concurrency", load.peak_concurrency)?;
        dict.set_item("mean_concurrency", load.mean_concurrency)?;
        Ok(dict)
    }

    fn __getnewargs_ex__<'py>(&self, py: Python<'py>) -> PyResult<NewArguments<'py>> {
        self.call.new_arguments(py)
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        this.get().call.repr(this)
    }
}

/// Serves `models`, a dict of Pieces and Maps by name, to UM-Bridge clients.
///
/// It runs in the background until `close()` or the end of a `with` block; `wait()` keeps a script
/// alive. It listens on `host` ("127.0.0.1") and `port` (4242; 0 takes a free one). Up to
/// `concurrency` (1) model calls run at once, on the server's own threads. A request of more than
/// `max_request_bytes` (16 MiB) is refused.
///
/// A map gives three models: `name` takes r to x and log p(x), `name_inverse` takes x to r and
/// log p(x), and `name_log_density` takes x to log p(x).
#[pyclass(name = "UMBridgeServer", module = "pullback", frozen)]
pub struct PyUMBridgeServer(Server);

#[pymethods]
impl PyUMBridgeServer {
    #[new]
    #[pyo3(signature = (
        models, port = None, *, host = None, concurrency = None, max_request_bytes = None
    ))]
    fn new<'py>(
        models: &Bound<'py, PyDict>,
        port: Option<&Any<'py>>,
        host: Option<&Any<'py>>,
        concurrency: Option<&Any<'py>>,
        max_request_bytes: Option<&Any<'py>>,
    ) -> PyResult<Self> {
        let (py, default, mut pieces) = (models.py(), ServerOptions::default(), Vec::new());
        for (name, model) in models.copy()? {
            let name = text("each key of models", &name)?;
            if let Ok(piece) = model.cast::<PyPiece>() {
                pieces.push((name, piece.get().0.clone()));
            } else if let Ok(map) = model.cast::<PyMap>() {
                let map = map.get().map.clone();
                pieces.extend(job::run(py, None, false, |_| map_models(&name, map))?);
            } else {
                return Err(wrong_type(&format!("models[{name:?}]"), "a Piece or a Map", &model));
            }
        }
        let port = optional("port", port, count)?.unwrap_or(default.port.into());
        let options = ServerOptions {
            host: optional("host", host, text)?.unwrap_or(default.host),
            port: port.try_into().map_err(|_| invalid("port", "must be at most 65535"))?,
            concurrency: optional("concurrency", concurrency, count)?
                .unwrap_or(default.concurrency),
            max_request_bytes: optional("max_request_bytes", max_request_bytes, count)?
                .unwrap_or(default.max_request_bytes),
        };
        py.detach(|| Server::start(pieces, &options)).map(Self).map_err(to_python)
    }

    /// Where a client on this machine reaches it.
    #[getter]
    fn url(&self) -> String {
        self.0.url()
    }

    /// The names of the models on offer.
    #[getter]
    fn names(&self) -> Vec<&str> {
        self.0.names()
    }

    /// Waits until Ctrl-C, or until another thread closes the server.
    fn wait(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.wait(check_signals)).map_err(to_python)
    }

    /// Frees the port and ends all connections. Model calls in progress get a second to finish.
    fn close(&self, py: Python<'_>) {
        py.detach(|| {
            self.0.close();
            self.0.wait_until_idle(Duration::from_secs(1));
        });
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        self.close(_exception.py());
    }

    fn __repr__(&self) -> String {
        format!("<pullback.UMBridgeServer of {:?} on {}>", self.0.names(), self.0.address())
    }
}

fn check_signals() -> pullback::Result<()> {
    let signals = Python::try_attach(|py| py.check_signals().map_err(stop_with));
    signals.unwrap_or_else(|| Err(Error::Interrupted("Python is exiting".into())))
}

/// A dict as JSON. NumPy's arrays and scalars become lists and numbers.
fn json_object(
    name: &str,
    value: &Any<'_>,
) -> PyResult<serde_json::Map<String, serde_json::Value>> {
    let py = value.py();
    value.cast::<PyDict>().map_err(|_| wrong_type(name, "a dict", value))?;
    let refused = |why: String| invalid(name, format!("must hold only what JSON can: {why}"));
    let settings = PyDict::new(py);
    settings.set_item("allow_nan", false)?;
    settings
        .set_item("default", py.import("operator")?.call_method1("methodcaller", ("tolist",))?)?;
    let json = py.import("json")?.call_method("dumps", (value,), Some(&settings));
    let json: String = json.map_err(|error| refused(error.to_string()))?.extract()?;
    serde_json::from_str(&json).map_err(|error| refused(error.to_string()))
}
