"""A process that has trained with others exits cleanly, even on a busy machine."""

import os
import subprocess
import sys

import pytest

# Three pairs of processes exit right after a collective operation. Gloo's threads have the lowest priority.
STARVED = """
import atexit, os, sys
import torch
import torch.distributed as dist
from fctrain.training.distributed import _destroy_process_group

def work(pair, rank):
    dist.init_process_group("gloo", init_method=f"file://{sys.argv[1]}/{pair}", rank=rank, world_size=2)
    torch.still_refers_to_the_group = dist.group.WORLD
    atexit.register(_destroy_process_group)
    for thread in map(int, os.listdir("/proc/self/task")):
        if thread != os.getpid():
            os.sched_setscheduler(thread, os.SCHED_IDLE, os.sched_param(0))
    dist.all_reduce(torch.ones(3))
    sys.exit(0)

for pair in range(3):
    for rank in range(2):
        if not os.fork():
            work(pair, rank)
print([os.waitstatus_to_exitcode(os.wait()[1]) for _ in range(6)])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it sets the priority of single threads")
def test_a_slow_gloo_thread_does_not_abort_a_process_as_it_exits(tmp_path):
    env = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run([sys.executable, "-c", STARVED, tmp_path], env=env, capture_output=True, text=True)
    assert done.stdout.strip() == "[0, 0, 0, 0, 0, 0]", done.stderr
