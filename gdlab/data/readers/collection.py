"""Sets of the LIBSVM collection, by name: found in the data folder, or downloaded there once."""

import os
import sys
from pathlib import Path

from gdlab.data.readers.bundled import BUNDLED
from gdlab.data.readers.files import OPENERS, read_bytes
from gdlab.data.readers.libsvm import is_libsvm
from gdlab.errors import InputError, unknown_name

ADDRESS = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets"
TIMEOUT_SECONDS = 20
_BINARY = [
    *(f"a{k}a{part}" for k in range(1, 10) for part in ("", ".t")),
    *(f"w{k}a{part}" for k in range(1, 9) for part in ("", ".t")),
    "australian_scale",
    "covtype.libsvm.binary.scale.bz2",
    "diabetes_scale",
    "german.numer_scale",
    "gisette_scale.bz2",
    "heart_scale",
    "ijcnn1.bz2",
    "ijcnn1.t.bz2",
    "ionosphere_scale",
    "madelon",
    "madelon.t",
    "mushrooms",
    "news20.binary.bz2",
    "phishing",
    "rcv1_train.binary.bz2",
    "real-sim.bz2",
    "sonar_scale",
]
_MULTICLASS = ["mnist.scale.bz2", "news20.bz2", "news20.t.bz2", "usps.bz2", "usps.t.bz2"]
FILES = {
    file.removesuffix(".bz2"): f"{folder}/{file}"
    for folder, files in (("binary", _BINARY), ("multiclass", _MULTICLASS))
    for file in files
}


def data_folder() -> Path:
    if folder := os.environ.get("GDLAB_DATA"):
        return Path(folder).expanduser()
    from platformdirs import user_cache_path

    return user_cache_path("gdlab") / "data"


def find(name: str) -> Path:
    """The file of this name in the data folder, compressed or not, downloaded if need be."""
    if Path(name).name != name:
        raise InputError(f"{name!r} is not the name of a set. For a file, use data.path.")
    folder = data_folder()
    for suffix in ("", *OPENERS):
        if os.path.isfile(folder / (name + suffix)):
            return folder / (name + suffix)
    if name not in FILES:
        problem = unknown_name("data set", name, [*BUNDLED, *FILES])
        raise InputError(f"{problem} A file put in {folder} is found by its name too.")
    address = f"{os.environ.get('GDLAB_MIRROR', ADDRESS).rstrip('/')}/{FILES[name]}"
    return _download(address, folder / Path(FILES[name]).name)


def _download(address: str, target: Path) -> Path:
    from tempfile import TemporaryDirectory

    import pooch

    print(f"Downloading {address} to {target}", file=sys.stderr)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=target.parent, prefix=".download-") as scratch:
            partial = Path(scratch) / target.name
            pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS, chunk_size=2**20)(address, partial, None)
            content = read_bytes(partial)
            # A server that states no length can stop early, or send a login page, with no error.
            if not (is_libsvm(content) and content.endswith(b"\n")):
                raise InputError("what arrived is not a whole LIBSVM file")
            partial.replace(target)
    except (OSError, InputError) as error:
        reason = error if isinstance(error, InputError) else type(error).__name__
        raise InputError(
            f"could not download {target.name} ({reason}). Get {address} and save it as {target}, "
            "or set GDLAB_DATA to a folder that has it."
        ) from None
    return target
