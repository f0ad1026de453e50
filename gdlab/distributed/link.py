"""Passes bytes between the processes, through the key-value store of JAX's coordinator."""

from itertools import count
from typing import Any

# JAX has no public name for its client. Unlike a collective, the client's store takes any size,
# compiles nothing, and waits for a slow process for as long as that one is alive.
from jax._src.distributed import global_state

FOREVER_MS = 30 * 24 * 3600 * 1000
_rounds = count()


def client() -> Any:
    return global_state.client


class StoreLink:
    """A `hosts.Link`."""

    def __init__(self) -> None:
        self.processes, self.index = global_state.num_processes, global_state.process_id

    def exchange(self, message: bytes) -> list[bytes]:
        # Two folders take turns: nobody writes to one again before all have read it.
        number = next(_rounds)
        folder, stamp = f"gdlab/round{number % 2}/", number.to_bytes(8)
        client().key_value_set_bytes(f"{folder}{self.index:09}", stamp + message, True)
        client().wait_at_barrier("gdlab", FOREVER_MS)
        messages = [value for _, value in sorted(client().key_value_dir_get_bytes(folder))]
        # The barrier does not wait for a process that is lost.
        if sum(each.startswith(stamp) for each in messages) < self.processes:
            raise ConnectionError("another process did not answer.")
        return [each.removeprefix(stamp) for each in messages]
