"""Workers with failpoints, forked from a preloaded process so that they start quickly."""

import multiprocessing
import os
import sys

from tests.support.cluster import Process

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.faults.preloaded"])


def _run_worker(name, env, log):
    os.environ.clear()
    os.environ.update(env)
    with log.open("ab") as output:
        for descriptor in (1, 2):
            os.dup2(output.fileno(), descriptor)
    sys.argv = ["coclick", name]
    from tests.faults import preloaded

    preloaded.main()


class _PopenAdapter(_CONTEXT.Process):
    """A process with the subset of `Popen` that the tests use."""

    @property
    def returncode(self):
        return self.exitcode

    def poll(self):
        return self.exitcode

    def wait(self, timeout=None):
        self.join(timeout)
        return self.exitcode


class ForkedWorker(Process):
    def __init__(self, name, env, log):
        self.name, self._log = name, log
        log.touch()
        self.popen = _PopenAdapter(target=_run_worker, args=(name, env, log), daemon=True)
        self.popen.start()
