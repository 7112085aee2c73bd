"""The work of main.c, through NIXL or Mooncake's transfer engine.

    rivals.py nixl|mooncake CPU CPU put|get:BYTES...

Each request is one call with lists that were prepared before the clock started, so Python's share
of the time is small. UCX_TLS chooses NIXL's transport; Mooncake has only TCP for host memory.
"""

import os
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

BLOCKS, WARM_UP, LEAST_REQUESTS, RUN_NS = 2000, 2, 3, 50_000_000
INITIATOR, TARGET = 0, 1
WORD = 8

Addresses = NDArray[np.uint64]


@dataclass
class Job:
    puts: bool
    size: int


class Mover(Protocol):
    def card(self) -> Any:
        """Returns what the other side needs to reach this one."""

    def connect(self, card: Any) -> None: ...

    def prepare(self, job: Job, ours: Addresses, theirs: Addresses) -> Callable[[], None]:
        """Returns a function that makes one request and waits for its end."""

    def poll(self) -> int:
        """Does a target's work for a short while, and returns the notifications that came."""


class Nixl:
    """With no progress thread: on a CPU of its own, a target that polls is quicker."""

    def __init__(self, side: int, base: int, length: int) -> None:
        from nixl_cu12 import nixl_agent, nixl_agent_config  # type: ignore[import-not-found]

        self.agent = nixl_agent(str(side), nixl_agent_config(enable_prog_thread=False))
        self.agent.register_memory([(base, length, 0, "")], "DRAM")

    def card(self) -> Any:
        return self.agent.get_agent_metadata()

    def connect(self, card: Any) -> None:
        self.agent.add_remote_agent(card)

    def describe(self, owner: str, addresses: Addresses, size: int) -> Any:
        blocks = [(address, size, 0) for address in addresses.tolist()]
        return self.agent.prep_xfer_dlist(owner, blocks, "DRAM")

    def prepare(self, job: Job, ours: Addresses, theirs: Addresses) -> Callable[[], None]:
        self.lists = (
            self.describe("NIXL_INIT_AGENT", ours, job.size),
            self.describe(str(TARGET), theirs, job.size),
        )
        each = list(range(BLOCKS))
        handle = self.agent.make_prepped_xfer(
            "WRITE" if job.puts else "READ", self.lists[0], each, self.lists[1], each, b"!"
        )

        def move() -> None:
            state = self.agent.transfer(handle, b"!")
            while state == "PROC":
                state = self.agent.check_xfer_state(handle)
            require(state == "DONE", "a transfer failed")

        return move

    def poll(self) -> int:
        return sum(len(texts) for _ in range(64) for texts in self.agent.get_new_notifs().values())


class Mooncake:
    """Its own threads do the work, so a target only sleeps. It keeps its connections open."""

    def __init__(self, side: int, base: int, length: int) -> None:
        os.environ.setdefault("MC_TCP_ENABLE_CONNECTION_POOL", "1")
        os.environ.setdefault("MC_TCP_MAX_QUEUED_TRANSFERS_PER_PEER", str(BLOCKS))
        from mooncake import engine  # type: ignore[import-not-found]

        self.module = engine
        self.engine = engine.TransferEngine()
        status = self.engine.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", "")
        require(status == 0 and self.engine.register_memory(base, length) == 0, "cannot start")

    def card(self) -> Any:
        return f"127.0.0.1:{self.engine.get_rpc_port()}"

    def connect(self, card: Any) -> None:
        self.target = card

    def prepare(self, job: Job, ours: Addresses, theirs: Addresses) -> Callable[[], None]:
        ways = self.module.TransferOpcode
        request = (
            self.target,
            ours.tolist(),
            theirs.tolist(),
            [job.size] * BLOCKS,
            ways.Write if job.puts else ways.Read,
            self.module.TransferNotify("blocks", "!"),
        )
        return lambda: require(self.engine.batch_transfer_sync(*request) == 0, "a transfer failed")

    def poll(self) -> int:
        time.sleep(0.005)
        return len(self.engine.get_notifies())


MOVERS: dict[str, Callable[[int, int, int], Mover]] = {"nixl": Nixl, "mooncake": Mooncake}


def require(condition: bool, cause: str) -> None:
    if not condition:
        raise RuntimeError(cause)


def time_requests(move: Callable[[], None]) -> tuple[int, int]:
    """Returns how many requests it made in all, and the nanoseconds of one."""
    for _ in range(WARM_UP):
        move()
    count, elapsed, start = 0, 0, time.monotonic_ns()
    while count < LEAST_REQUESTS or elapsed < RUN_NS:
        move()
        count, elapsed = count + 1, time.monotonic_ns() - start
    return WARM_UP + count, elapsed // count


class Side:
    def __init__(self, number: int, pipe: Connection, library: str, length: int) -> None:
        self.number, self.pipe = number, pipe
        self.places = np.random.default_rng(number).permutation(BLOCKS).astype(np.uint64)
        # NumPy would ask for huge pages, which a pool from malloc does not get.
        self.pool = np.frombuffer(bytearray(length), np.uint64)
        self.mover = MOVERS[library](number, self.pool.ctypes.data, length)
        self.mover.connect(self.exchange(self.mover.card()))

    def exchange(self, value: Any) -> Any:
        self.pipe.send(value)
        return self.pipe.recv()

    def serve(self) -> None:
        notifications = 0
        while not self.pipe.poll():
            notifications += self.mover.poll()
        requests = self.pipe.recv()
        while notifications < requests:
            notifications += self.mover.poll()

    def run(self, job: Job) -> int:
        """Returns the nanoseconds of one request, or 0 at the target."""
        blocks = self.pool[: BLOCKS * job.size // WORD].reshape(BLOCKS, -1)
        words = np.arange(1, blocks.size + 1, dtype=np.uint64).reshape(blocks.shape)
        is_source = job.puts == (self.number == INITIATOR)
        blocks[self.places] = words if is_source else 0
        ours = self.places * np.uint64(job.size) + np.uint64(self.pool.ctypes.data)
        theirs = self.exchange(ours)
        nanoseconds = 0
        if self.number == INITIATOR:
            requests, nanoseconds = time_requests(self.mover.prepare(job, ours, theirs))
            self.pipe.send(requests)
        else:
            self.serve()
        self.exchange("moved")
        require(is_source or np.array_equal(blocks[self.places], words), "wrong data")
        self.exchange("checked")
        return nanoseconds


def main() -> None:
    if len(sys.argv) < 5 or sys.argv[1] not in MOVERS:
        sys.exit(__doc__)
    jobs = [Job(text.startswith("put:"), int(text[4:])) for text in sys.argv[4:]]
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # The libraries log to standard output.

    pipes = Pipe()
    child = os.fork()
    number = INITIATOR if child else TARGET
    pipes[1 - number].close()
    if child:
        signal.signal(signal.SIGCHLD, lambda *_: sys.exit("the target has ended"))
    os.sched_setaffinity(0, {int(sys.argv[2 + number])})
    side = Side(number, pipes[number], sys.argv[1], BLOCKS * max(job.size for job in jobs))
    times = [side.run(job) for job in jobs]
    if child:
        print(*times, sep="\n", file=results, flush=True)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    side.exchange("done")
    if child:
        os.waitpid(child, 0)
    os._exit(0)  # The libraries take seconds to shut down.


if __name__ == "__main__":
    main()
