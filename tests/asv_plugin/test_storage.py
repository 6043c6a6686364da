import signal

from asv import util

from kernelwatch.asv_plugin import storage
from kernelwatch.system import commands


def test_a_pools_workers_die_of_sigterm_and_the_run_handles_it_again_afterwards():
    with commands.interrupted_by(signal.SIGTERM):
        ours = signal.getsignal(signal.SIGTERM)
        with storage.open_pool(util.get_multiprocessing_pool, 2) as pool:
            assert pool.apply(signal.getsignal, [signal.SIGTERM]) == signal.SIG_DFL
        assert signal.getsignal(signal.SIGTERM) is ours
