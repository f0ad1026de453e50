"""Keeps compiled programs from one process to the next."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

# Some 500 programs. JAX looks at them all whenever it adds one, so many more would slow it down.
MAX_BYTES = 8 << 20


@contextmanager
def compile_cache() -> Iterator[None]:
    """Uses a folder in the user's cache, unless the host program has a cache or wants none."""
    settings = jax.config.values
    wanted = settings["jax_enable_compilation_cache"] and not settings["jax_compilation_cache_dir"]
    folder = _private_folder() if wanted else None
    if folder is None:
        yield
        return
    ours = {
        "jax_compilation_cache_dir": str(folder),
        "jax_compilation_cache_max_size": MAX_BYTES,
        "jax_persistent_cache_min_compile_time_secs": 0.0,
    }
    _switch_to(ours)
    try:
        yield
    finally:
        _switch_to({name: settings[name] for name in ours})


def _switch_to(settings: dict[str, object]) -> None:
    for name, value in settings.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()


def _private_folder() -> Path | None:
    """None unless it is this user's alone, since whoever can write there can run code here."""
    # Machine code suits one kind of processor, and a cluster's nodes share their home folders.
    folder = platformdirs.user_cache_path("gdlab") / f"compiled-{platform.node()}"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        found = folder.stat()
    except OSError:
        return None
    shared = os.name == "posix" and (found.st_uid != os.getuid() or found.st_mode & 0o022)
    return None if shared else folder
