"""When a supervised process is started again, and when it is given up."""

import sys
import textwrap

import pytest

from apex_zmq.config.operations import RestartSettings
from apex_zmq.processes.process_group import ProcessGroup, paths_of
from apex_zmq.processes.supervised_process import SupervisedProcess
from tests.processes import ROOT, wait_for

SETTINGS = RestartSettings(tries=2, hung_seconds=1)


@pytest.fixture
def supervise():
    """Returns a child that runs the next of `tries` at each start, and a list of those left."""

    def supervise(*tries, **how):
        left = [*tries]

        def start(files):
            code = "import os, time\nfrom apex_zmq.system import watchdog\nwatchdog.adopt()\n"
            command = [sys.executable, "-c", code + textwrap.dedent(left.pop(0))]
            env = {"PYTHONPATH": str(ROOT), **paths_of(files)}
            return process_group.start(command, env=env, descriptors=files.values())

        return SupervisedProcess("child", start, process_group, **how), left

    with ProcessGroup() as process_group:
        yield supervise


def supervise_to_its_end(child):
    wait_for(lambda: child.supervise(SETTINGS) or child.status is not None)
    return child.status


def test_only_failures_without_progress_count(supervise):
    fails, works = "os._exit(3)", "watchdog.progress(); os._exit(3)"
    child, left = supervise(fails, works, works, fails, fails, "not reached")
    assert (supervise_to_its_end(child), left) == (1, ["not reached"])
    assert child.fate == "exited with status 3, and made no progress in its last 2 tries"


@pytest.mark.parametrize("status", [1, 2])
def test_a_deliberate_failure_is_final_and_a_simulators_exit_is_not(supervise, status):
    deliberate = f"watchdog.progress(); watchdog.fail({status}, 'first ' + 'é' * 9999 + ' last')"
    child, left = supervise(f"os._exit({status})", deliberate, "not reached")
    assert (supervise_to_its_end(child), left) == (status, ["not reached"])
    assert (child.message[:7], child.message[-6:]) == ("first é", "é last")


def test_a_role_that_keeps_exiting_with_status_0_is_given_up(supervise):
    assert supervise_to_its_end(supervise("pass", "pass")[0]) == 1
    assert supervise_to_its_end(supervise("pass", may_leave=True)[0]) == 0


def test_a_child_has_some_seconds_to_deal_with_a_hang_itself(supervise):
    child, _ = supervise("watchdog.beat(); time.sleep(2.5)", may_leave=True)
    assert supervise_to_its_end(child) == 0


def test_a_child_that_saves_is_not_hung(supervise):
    child, _ = supervise("""
        with watchdog.saving():
            time.sleep(1.5)
        watchdog.progress()
        time.sleep(100)
    """)
    wait_for(lambda: child.watchdog.saves or child.watchdog.progress)
    wait_for(lambda: child.kill_if_silent(0.5) or child.process.poll(), 30)
    assert child.watchdog.progress
