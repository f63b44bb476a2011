"""Pagination for MLflow's `search_*` methods, which return one page. Always call them through `search_all`."""

from collections.abc import Callable
from typing import Any

from mlflow.store.entities import PagedList


def search_all[Entity](search: Callable[..., PagedList[Entity]], *args: Any, **kwargs: Any) -> list[Entity]:
    """Call `search` with `args` and `kwargs` for every page, and return the concatenated results."""
    page = search(*args, **kwargs)
    entities = list(page)
    while page.token:
        page = search(*args, **kwargs, page_token=page.token)
        entities += page
    return entities
