"""The record of how a study's results were made."""

import platform
from functools import cache
from importlib.metadata import version
from typing import Any

from gdlab.data.preparation import in_words
from gdlab.engine.devices import describe_choice
from gdlab.results.store import FORMAT_VERSION
from gdlab.study.planning import Planner, digest

PACKAGES = ("gdlab", "jax", "jaxlib", "optax", "numpy", "scipy", "pandas")


def manifest(
    planner: Planner, devices: tuple[Any, ...], checks: dict[str, float]
) -> dict[str, Any]:
    data = {
        data_id: {
            "notes": source.dataset.notes,
            "features": list(source.features),
            "classes": list(source.classes),
            "hash": source.digest,
            "rows_hash": source.dataset.rows_digest,
            "encoding": source.dataset.encoding(),
            "prepared": in_words(source.spec),
            "generator_seed": source.seed if source.spec.generator else None,
        }
        for data_id, source in planner.sources.items()
    }
    hashes = list(dict.fromkeys(entry["hash"] for entry in data.values()))
    return {
        "format_version": FORMAT_VERSION,
        "name": planner.study.name,
        "config": planner.study.config,
        "data_hash": digest(hashes) if len(hashes) > 1 else next(iter(hashes), None),
        "versions": dict(_versions()),
        "device": devices[0].platform,
        "device_kind": devices[0].device_kind,
        "device_count": len(devices),
        "device_choice": describe_choice(planner.study.device, devices),
        "select": planner.study.select,
        **asked_for(planner),
        "data": data,
        "checks": checks,
        "notes": list(planner.notes),
    }


def asked_for(planner: Planner) -> dict[str, Any]:
    """The part that grows when `tune` widens a grid."""
    return {
        "sources": sorted({each["source"] for each in planner.labels()} - {""}),
        "last_command": {
            "setting_id": sorted({each["setting_id"] for each in planner.labels()}),
            "problem_id": sorted({each["problem_id"] for each in planner.labels()}),
            "seed": list(planner.study.seeds),
        },
    }


@cache
def _versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in PACKAGES}
