"""Open the server's socket and serve requests."""

import logging
import socket
from contextlib import suppress

from foldline.jobs.runner import Runner
from foldline.platform.server.access import AccessPolicy
from foldline.schemas.errors import InputError
from foldline.schemas.options.server import ServeOptions
from foldline.storage.store import Store

MAX_CONNECTIONS = 128

logger = logging.getLogger("foldline")


def run_server(store: Store, runner: Runner, options: ServeOptions) -> None:
    """Serve requests until interrupted.

    Parameters
    ----------
    store
        Holds the trained models. Nothing is written to it.
    runner
        Runs the predictions.
    options
        The address, the models and the limits.
    """
    try:
        import uvicorn

        from foldline.platform.server.routes import create_app
        from foldline.platform.server.service import PredictionService
    except ModuleNotFoundError as error:
        hint = 'install it with `pip install ".[serve]"` in foldline\'s directory'
        raise InputError(f"the server needs the extra 'serve' ({error.name} is missing)", hint=hint) from None

    host = options.host
    access = AccessPolicy.create_for_host(host, options.token, options.allowed_hosts)
    service = PredictionService(store, runner, options.models, options.max_residues, options.max_queue)
    is_ipv6 = ":" in host
    try:
        listener = socket.create_server((host, options.port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET)
    except OSError as error:
        raise InputError(
            f"cannot listen on {host}, port {options.port}: {error}", hint="choose another `port`"
        ) from None
    with listener, suppress(KeyboardInterrupt):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each response waits 40 ms for an ACK
        service.warm_up()
        config = uvicorn.Config(
            create_app(service, access),
            log_level="warning",
            limit_concurrency=MAX_CONNECTIONS + service.max_queue,
            server_header=False,
            timeout_graceful_shutdown=5,
        )
        url = f"http://{f'[{host}]' if is_ipv6 else host}:{listener.getsockname()[1]}"
        logger.warning("Serving %s on %s; Ctrl-C stops it", ", ".join(service.list_model_names()), url)
        uvicorn.Server(config).run([listener])
