"""Prints how many seconds Ray takes for tasks that each run one command.

Arguments: the number of tasks, how many run at a time, and the command.
"""

import subprocess
import sys
import time

import ray  # type: ignore[import-not-found]


def run(command: list[str]) -> None:
    subprocess.run(command, check=True)


def main() -> None:
    count, at_a_time, command = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
    ray.init(num_cpus=at_a_time, include_dashboard=False, _node_ip_address="127.0.0.1")
    task = ray.remote(run)
    # Berth's time does not include the start of its workers either.
    ray.get([task.remote(command) for _ in range(25 * at_a_time)])
    start = time.monotonic()
    ray.get([task.remote(command) for _ in range(count)])
    print(time.monotonic() - start)


if __name__ == "__main__":
    main()
