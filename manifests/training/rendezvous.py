"""Joins the members of a Berth gang into one XGBoost collective."""

import json
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager

from xgboost.collective import CommunicatorContext
from xgboost.tracker import RabitTracker

PATIENCE_SECONDS = 300

type TrackerAddress = dict[str, str | int]


@contextmanager
def joined(rank: int, world_size: int) -> Iterator[None]:
    """Inside this, XGBoost trains on the data of all members together."""
    port = int(os.environ["MASTER_PORT"])
    tracker = None
    if rank == 0:
        own_ip = socket.gethostbyname(socket.gethostname())
        tracker = RabitTracker(world_size, own_ip, sortby="task")
        tracker.start()
        address = tracker.worker_args()
        announce(address, port, listeners=world_size - 1)
    else:
        address = ask(os.environ["MASTER_ADDR"], port)

    # The tracker sorts these ids as text to give out its ranks, which must match Berth's.
    with CommunicatorContext(**address, dmlc_task_id=f"{rank:06}"):
        yield
    if tracker is not None:
        tracker.wait_for()


def announce(address: TrackerAddress, port: int, listeners: int) -> None:
    """Tells each of the other members where the tracker is."""
    with socket.create_server(("", port)) as server:
        server.settimeout(PATIENCE_SECONDS)
        for _ in range(listeners):
            with server.accept()[0] as member:
                member.sendall(json.dumps(address).encode())


def ask(host: str, port: int) -> TrackerAddress:
    """Looks rank 0 up afresh on each try: DNS may lack it, or have an earlier attempt's."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            with socket.create_connection((host, port), timeout=2) as master:
                master.settimeout(PATIENCE_SECONDS)
                address: TrackerAddress = json.load(master.makefile())
                return address
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.5)
