"""UM-Bridge servers on loopback for the tests: a mock, and (as a script) the package's own."""

import json
import socket
import socketserver
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np


class Mock(ThreadingHTTPServer):
    """Offers "forward". `answer(inputs)` gives the outputs, or (status, text[, headers]), or None
    to drop the connection."""

    request_queue_size = 64

    def __init__(self, answer, inputs=(1,), outputs=(1,), port=0, nagle=False):
        handler = type("Handler", (Handler,), {"disable_nagle_algorithm": not nagle})
        super().__init__(("127.0.0.1", port), handler)
        self.answer, self.queries, self.connections = answer, [], []
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.facts = {
            "/Info": {"protocolVersion": "1.0", "models": ["forward"]},
            "/ModelInfo": {"support": {"Evaluate": True}},
            "/InputSizes": {"inputSizes": inputs},
            "/OutputSizes": {"outputSizes": outputs},
        }
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def server_bind(self):
        """Without looking up the host's name, which can take half a minute on macOS."""
        socketserver.TCPServer.server_bind(self)
        self.server_port = self.server_address[1]

    def get_request(self):
        connection, address = super().get_request()
        self.connections.append(connection)
        return connection, address

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()
        for connection in self.connections:
            if connection.fileno() >= 0:
                self.shutdown_request(connection)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path in self.server.facts:
            reply = (200, json.dumps(self.server.facts[self.path]))
        else:
            self.server.queries.append(json.loads(body))
            reply = self.server.answer(json.loads(body)["input"])
        if reply is None:
            self.close_connection = True
            return
        status, text, *headers = reply if type(reply) is tuple else (200, f'{{"output":{reply}}}')
        self.send_response(status)
        for name, value in [("Content-Length", len(text)), *headers]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_POST

    def log_message(self, *arguments):
        pass


def curve(a, b):
    """Two inputs, of sizes 2 and 1, and two outputs, of sizes 1 and 2."""
    return np.array([a[0] * a[1] * b[0]]), np.array([a[0] ** 2, a[1] * b[0] ** 2])


def curve_jacobian(a, b):
    (p, q), (r,) = a, b
    return np.array([[q * r, p * r, p * q], [2 * p, 0, 0], [0, r**2, 2 * q * r]])


def curve_hessians(a, b):
    (p, q), (r,) = a, b
    first, second = [[0, r, q], [r, 0, p], [q, p, 0]], np.diag([2, 0, 0])
    return np.array([first, second, [[0, 0, 0], [0, 0, 2 * r], [0, 2 * r, 2 * q]]])


INPUTS, OUTPUTS = [slice(0, 2), slice(2, 3)], [slice(0, 1), slice(1, 3)]


def serve_with_the_package(models, workers):
    """Prints its address. The package would listen on every interface, so it is given a socket."""
    import umbridge
    from aiohttp import web

    listener, run_app = socket.create_server(("127.0.0.1", 0)), web.run_app
    web.run_app = lambda app, port: run_app(app, sock=listener, print=None)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    umbridge.serve_models(models, max_workers=workers)


def package_model(name, inputs, outputs, **methods):
    import umbridge

    members = {f"supports_{key}": lambda self: True for key in methods}
    members |= {key.replace("evaluate", "__call__"): staticmethod(f) for key, f in methods.items()}
    members["get_input_sizes"] = lambda self, config: inputs
    members["get_output_sizes"] = lambda self, config: outputs
    return type(name, (umbridge.Model,), members)(name)


def bowl(x, config):
    if x[0][0] > 100:
        raise ArithmeticError("too far")
    return [[-np.inf if x[0][0] < -100 else -0.5 * (x[0][0] - config.get("centre", 0)) ** 2]]


if __name__ == "__main__":
    with_derivatives = package_model(
        "curve",
        [2, 1],
        [1, 2],
        evaluate=lambda x, _: [y.tolist() for y in curve(*x)],
        gradient=lambda o, i, x, s, _: (s @ curve_jacobian(*x)[OUTPUTS[o], INPUTS[i]]).tolist(),
        apply_jacobian=lambda o, i, x, v, _: (
            curve_jacobian(*x)[OUTPUTS[o], INPUTS[i]] @ v
        ).tolist(),
        apply_hessian=lambda o, i, j, x, s, v, _: (
            s @ (curve_hessians(*x)[OUTPUTS[o], INPUTS[i], INPUTS[j]] @ v)
        ).tolist(),
    )
    serve_with_the_package([with_derivatives, package_model("bowl", [1], [1], evaluate=bowl)], 4)
