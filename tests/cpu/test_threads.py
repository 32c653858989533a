import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import typedgrad as tg
from tests.cpu.compare import assert_same, draw
from tests.cpu.processes import python
from typedgrad.backends.cpu import threads

BUSY = """
import os, signal, threading, time, warnings
import typedgrad as tg
tg.set_num_threads(3)
x = tg.ones((300, 300))
def work():
    assert (x @ x).sum().item() == 300**3
work()
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc or CPU affinity")


def test_python_threads_share_the_pool_and_get_the_same_bits(tuned, rng):
    a = tuned.upload(draw(rng, (200, 200)))
    wanted = tuned.matmul(a, a)

    def work(turn):
        tg.set_num_threads(turn % 4 + 1)
        assert_same(tuned.matmul(a, a), wanted)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(200)))


@on_linux
def test_a_child_forked_in_mid_job_gets_workers_of_its_own():
    program = """
warnings.simplefilter("ignore", DeprecationWarning)
threading.Thread(target=lambda: [work() for _ in range(100)]).start()
for _ in range(5):
    child = os.fork()
    if not child:
        work()
        os._exit(len(os.listdir("/proc/self/task")))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
"""
    python("-c", BUSY + program)


def test_ctrl_c_leaves_the_pool_usable():
    program = """
signal.signal(signal.SIGINT, signal.default_int_handler)
for _ in range(5):
    try:
        # On Windows, os.kill would end the process.
        send = signal.raise_signal if os.name == "nt" else lambda n: os.kill(os.getpid(), n)
        threading.Timer(0.01, send, (signal.SIGINT,)).start()
        while True:
            x @ x
    except KeyboardInterrupt:
        work()
"""
    python("-c", BUSY + program)


def test_idle_workers_sleep():
    program = (
        "time.sleep(0.3); t = time.process_time(); time.sleep(0.2); print(time.process_time() - t)"
    )
    assert float(python("-c", BUSY + program).stdout) < 0.02


@on_linux
@pytest.mark.parametrize(("asked", "wanted"), [(None, 1), ("5", 5), ("many", 1)])
def test_the_default_follows_affinity_and_the_environment(asked, wanted):
    program = """
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import typedgrad as tg
print(tg.get_num_threads())
"""
    assert int(python("-c", program, OMP_NUM_THREADS=asked).stdout) == wanted


@pytest.mark.parametrize(
    ("variables", "wanted"),
    [
        ({"MPI_LOCALNRANKS": 4, "SLURM_STEP_TASKS_PER_NODE": 1}, 8),
        ({"SLURM_STEP_TASKS_PER_NODE": 8}, 4),
        ({"SLURM_STEP_TASKS_PER_NODE": "8(x2),2", "SLURM_NODEID": 1}, 4),
        ({"SLURM_STEP_TASKS_PER_NODE": "8(x2),2", "SLURM_NODEID": 2}, 16),
        ({"SLURM_STEP_TASKS_PER_NODE": 4, "SLURM_CPUS_ON_NODE": 12}, 3),
        ({"SLURM_STEP_TASKS_PER_NODE": 2, "SLURM_CPUS_PER_TASK": 5}, 5),
        ({"SLURM_NTASKS": 8}, 32),  # A batch script, which runs once.
    ],
)
def test_ranks_and_tasks_share_the_machine(monkeypatch, variables, wanted):
    monkeypatch.setattr(os, "environ", {name: str(value) for name, value in variables.items()})
    monkeypatch.setattr(os, "cpu_count", lambda: 32)
    monkeypatch.setattr(threads, "_processors", lambda: 32)
    share = threads._own_share()
    monkeypatch.undo()
    assert share == wanted


@pytest.mark.parametrize(
    ("count", "error"), [(0, ValueError), (10**6, ValueError), (2.0, TypeError)]
)
def test_a_bad_count_changes_nothing(count, error):
    before = tg.get_num_threads()
    with pytest.raises(error):
        tg.set_num_threads(count)
    assert tg.get_num_threads() == before
