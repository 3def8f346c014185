"""The labelling page's server. It listens on the loopback address, and answers its own page alone."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from flask import Flask, Response, abort, jsonify, request
from werkzeug.serving import WSGIRequestHandler, make_server

from uda.adapt.labelling.pictures import SMALL, picture
from uda.adapt.labelling.session import Session
from uda.errors import InputError
from uda.text import printable

_LOOPBACK = "127.0.0.1"
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


def listen(port: int) -> socket.socket:
    """On `port`, or on any free one if that is 0."""
    try:
        return socket.create_server((_LOOPBACK, port))
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on port {port} ({error}). Choose another --port, or leave it out.") from error


@contextmanager
def serving(listener: socket.socket, session: Session, none: str) -> Iterator[str]:
    """Gives the page's address. `none` is the class that "none of these" stands for."""
    port = listener.getsockname()[1]
    server = make_server(_LOOPBACK, port, _app(session, none), True, request_handler=_Quiet, fd=listener.fileno())
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
    try:
        yield f"http://{_LOOPBACK}:{port}/"
    finally:
        server.shutdown()


class _Quiet(WSGIRequestHandler):
    def log(self, type: str, message: str, *args: Any) -> None:
        pass


def _app(session: Session, none: str) -> Flask:
    app, classes = Flask(__name__, static_folder="page"), session.pool.classes
    # Any other name could be one that another site has pointed here. Any port will do, as a tunnel may change it.
    app.config.update(TRUSTED_HOSTS=["localhost", _LOOPBACK, "[::1]"], MAX_CONTENT_LENGTH=1000)

    @app.before_request
    def refuse_other_sites() -> None:
        own = f"http://{request.host}"
        if (request.origin or own) != own or request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
            abort(403, "This page takes no requests from other pages. Paste its address into the address bar.")

    @app.after_request
    def confine(response: Response) -> Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.errorhandler(InputError)
    @app.errorhandler(OSError)
    def explain(error: Exception) -> tuple[Response, int]:
        return jsonify(error=printable(str(error))), 409

    @app.get("/")
    def page() -> Response:
        return app.send_static_file("index.html")

    @app.get("/classes")
    def list_classes() -> Response:
        named = [
            {"index": index, "name": printable(name), "example": name in session.examples}
            for index, name in enumerate(classes)
        ]
        return jsonify(none=named.pop(classes.index(none))["index"], classes=named)

    @app.get("/example/<int:index>")
    def example(index: int) -> Response:
        if index >= len(classes) or classes[index] not in session.examples:
            abort(404)
        image = session.examples[classes[index]]
        return Response(picture(image, SMALL, session.pool.metadata.resize), mimetype="image/jpeg")

    @app.get("/<any(large, small):size>/<name>")
    def image(size: str, name: str) -> Response:
        headers = {"Cache-Control": "private, max-age=3600"}  # it is named by its content
        return Response(session.picture(offered(name), size == "large"), mimetype="image/jpeg", headers=headers)

    @app.get("/state")
    def state() -> Response:
        response = jsonify(now := session.state())
        if now["stage"] == "done":
            response.call_on_close(session.delivered.set)
        return response

    @app.post("/<any(answer, skip, undo, pause, more, finish):action>")
    def act(action: str) -> Response:
        # Only JSON is taken, which a browser sends for another site only after asking leave, and none is given.
        if not isinstance(sent := request.get_json(), dict):
            abort(400)
        if action == "answer":
            if type(index := sent.get("label")) is not int or not 0 <= index < len(classes):
                abort(400)
            session.answer(offered(sent.get("image")), classes[index])
        elif action == "skip":
            session.answer(offered(sent.get("image")), None)
        elif action == "undo":
            session.undo(offered(sent["image"]) if "image" in sent else None)
        else:
            {"pause": session.pause, "more": session.more, "finish": session.finish}[action]()
        return state()

    names = {digest.hex(): digest for digest in session.pool.offers}

    def offered(name: object) -> bytes:
        return names.get(str(name)) or abort(404)

    return app
