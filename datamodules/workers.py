"""The processes that prepare batches."""

import os
import signal
import sys
import threading


def leave_signals_to_parent(worker: int) -> None:
    """Keep a worker alive until training has saved its checkpoint, when a scheduler signals all of a job's processes.

    Its parent can still end it with SIGTERM, as Python does at exit.
    """
    if sys.platform == "linux":
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGUSR1})

        def obey_parent() -> None:
            while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
                pass
            os._exit(0)

        threading.Thread(target=obey_parent, daemon=True).start()
