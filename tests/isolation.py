"""Runs trials in child processes, so that an abort or a hang is a finding and not the end."""

import json
import os
import resource
import signal
import sys
import tempfile
import traceback

# In seconds of processor time. A long job is no fault, but one that cannot be interrupted is.
PATIENCE, DEAFNESS = 0.15, 3.0
# In seconds on the clock, for a process that waits for ever.
DEADLOCK = 120


class Impatience(KeyboardInterrupt):
    """Stands for Ctrl-C."""


def address_space():
    with open("/proc/self/statm") as sizes:
        return int(sizes.read().split()[0]) * resource.getpagesize()


def limit_address_space(room):
    """What `ulimit -v` does, with `room` bytes left."""
    resource.setrlimit(resource.RLIMIT_AS, (address_space() + room, resource.RLIM_INFINITY))


def outcome(trial, room, patience):
    """What one trial returns, or how it ended."""
    return next(faults([("", trial)], room, patience), ("", None))[1]


def faults(trials, room, patience=PATIENCE):
    """Yields the label of each trial that goes wrong, and what happened.

    A trial is a label and a function, which returns a complaint or None. Children are forked, so
    call this in a process of its own.
    """
    start = 0
    while start < len(trials):
        with tempfile.TemporaryFile("w+") as notes, tempfile.TemporaryFile("w+") as errors:
            if not (child := os.fork()):
                os.dup2(errors.fileno(), sys.stderr.fileno())
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                work(trials[start:], room, patience, notes)
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            notes.seek(0)
            for line in notes:
                if complaint := json.loads(line):
                    yield trials[start][0], complaint
                start += 1
            if code:
                errors.seek(0)
                ending = signal.Signals(-code).name if code < 0 else f"exit code {code}"
                ending = "it did not answer Ctrl-C" if ending == "SIGPROF" else ending
                yield trials[start][0], f"{ending}: {errors.read()[:300]}"
                start += 1


def work(trials, room, patience, notes):
    try:
        if room:
            limit_address_space(room)
        for _, trial in trials:
            os.ftruncate(sys.stderr.fileno(), 0)
            os.lseek(sys.stderr.fileno(), 0, os.SEEK_SET)
            print(json.dumps(attempt(trial, patience)), file=notes, flush=True)
        os._exit(0)
    finally:
        traceback.print_exc()
        os._exit(1)


def attempt(trial, patience):
    def interrupt(*_):
        raise Impatience

    if patience:
        signal.alarm(DEADLOCK)
        signal.setitimer(signal.ITIMER_PROF, patience + DEAFNESS)
    complaint = None
    try:
        signal.signal(signal.SIGVTALRM, interrupt)
        signal.setitimer(signal.ITIMER_VIRTUAL, patience or 0)
        try:
            complaint = trial()
        except Impatience:
            pass
        except BaseException as error:
            complaint = f"{type(error).__name__}: {error}"[:300]
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    except Impatience:
        pass
    return complaint
