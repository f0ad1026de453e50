"""Keeps compiled programs from one process to the next.

JAX's own cache is a setting of the whole process, and keeps a half-written entry for ever.
"""

import copyreg
import hashlib
import os
import pickle
import platform
import re
import uuid
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
import platformdirs
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.interpreters.partial_eval import dce_jaxpr
from jax.stages import Compiled, Traced

from gdlab.system.cores import cores

# Some 500 programs. Adding one looks at them all, so many more would slow it down.
MAX_BYTES = 8 << 20

# JAX 0.12 pickles a copy of this singleton, which would give a loaded program's results a type that
# equals no other. Pickled by name, it comes back as itself.
if repr(_layout := getattr(jax.typeof(False), "layout", None)) == "AutoLayout":
    copyreg.pickle(type(_layout), lambda _: "AutoLayout")


def load_or_compile(traced: Traced, options: Mapping[str, Any], devices: Sequence[Any]) -> Compiled:
    """`options` are those that `traced` was given for the compiler."""
    lowered = traced.lower()
    folder = _private_folder() if _wanted(devices) else None
    if folder is None or (name := _name(traced, lowered, options, devices)) is None:
        return lowered.compile()
    with suppress(Exception):  # an entry that is missing or damaged is written again
        code = zlib.decompress((folder / name).read_bytes())
        trees = lowered.in_tree, lowered.out_tree
        compiled = deserialize_and_load(code, *trees, devices[0].client, devices)
        os.utime(folder / name)
        return compiled
    compiled = lowered.compile()
    # The disk may be full, and a program that calls back into Python cannot be stored.
    with suppress(OSError, pickle.PicklingError, AttributeError, jax.errors.JaxRuntimeError):
        _write(folder / name, zlib.compress(_without_tuning_hints(serialize(compiled)[0])))
    return compiled


def _wanted(devices: Sequence[Any]) -> bool:
    """Not if the host program has a cache or wants none, nor for a program of several hosts.

    GPUs tune such a program together, so they would wait for a host that had found it here.
    """
    settings = jax.config.values
    wanted = settings["jax_enable_compilation_cache"] and not settings["jax_compilation_cache_dir"]
    return wanted and all(each.process_index == jax.process_index() for each in devices)


def _name(
    traced: Traced, lowered: Any, options: Mapping[str, Any], devices: Sequence[Any]
) -> str | None:
    """A digest of all that decides the machine code and how it is called."""
    # The lowered text leaves out unused arguments, without saying which they were.
    _, used = dce_jaxpr(traced.jaxpr.jaxpr, True)
    text = lowered.as_text()
    if text.partition("@main(")[2].partition("\n")[0].count("%arg") != sum(used):
        return None  # JAX 0.12 passes large constants as arguments, so the text lacks their values
    call = used, traced.jaxpr.in_avals, traced.jaxpr.out_avals
    compiler = jax.__version__, jaxlib.__version__, devices[0].client.platform_version
    settings = options, jax.config.values, os.environ.get("XLA_FLAGS")
    processor = np.show_config("dicts")["SIMD Extensions"], cores()
    cards = [(each.id, each.device_kind) for each in devices]
    described = repr((call, compiler, settings, processor, cards)) + text
    return hashlib.sha256(described.encode()).hexdigest()


def _without_tuning_hints(code: bytes) -> bytes:
    """Before JAX 0.12, XLA's loader takes two hints for instructions that the processor lacks.

    It adds them to any list of features that has AVX-512 (openxla/xla#44565), so all of these are
    switched off in the stored list. The machine code is unchanged. The loader still checks the
    other features, and the entry's name covers AVX-512.
    """
    if jax.__version_info__ >= (0, 12):
        return code
    return re.sub(rb",\+(?=avx512|prefer-no-)", b",-", code)


def _write(path: Path, content: bytes) -> None:
    """Whole or not at all, and in place of the entries that have gone unused for longest."""
    if len(content) > MAX_BYTES:
        return
    total = len(content)
    for entry in sorted(os.scandir(path.parent), key=lambda each: -each.stat().st_mtime):
        total += entry.stat().st_size
        if total > MAX_BYTES:
            os.unlink(entry)
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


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
