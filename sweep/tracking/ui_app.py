"""MLflow's ASGI app, extended with an entry page that initializes the UI's localStorage."""

from importlib.resources import files

from mlflow.server.asgi import app as mlflow_app
from starlette.responses import HTMLResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from sweep.tracking.ui_server import ENTRY_PAGE_PATH


def create() -> ASGIApp:
    """Create the app. pyproject.toml registers this function as an `mlflow.app` entry point."""
    entry_page = files(__package__).joinpath("ui_entry.html").read_text(encoding="utf-8")

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        handler = HTMLResponse(entry_page) if scope.get("path") == ENTRY_PAGE_PATH else mlflow_app
        await handler(scope, receive, send)

    return app
