"""`uda cache`."""

from typing import Annotated

import typer

from uda.cli import options


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Empty the cache. Runs do not depend on it.")] = False,
    json: options.Json = False,
) -> None:
    """Show or clear the cache of frozen features.

    UDA_CACHE moves it, and UDA_CACHE_GB sets its size cap.

    \b
    Example:
      uda cache --clear
    """
    from uda.adapt.data.cache import cache_status, clear_cache
    from uda.cli.terminal import Terminal, print_json

    if clear:
        clear_cache()
    status = cache_status()
    if json:
        print_json(status)
    Terminal().note(
        f"{status.folder}: {status.entries:,} entries, {status.size / 1e6:,.1f} MB of at most {status.limit / 1e9:g} GB"
    )
