"""Locks under forks, and on a file system that locks as NFS does."""

import ctypes
import errno
import fcntl
import os
import shutil
import signal
import stat
import sys
import time
from contextlib import closing

import numpy as np
import pytest

import apex_zmq
from apex_zmq.actor.weight_cache import WeightCache
from apex_zmq.launch import control
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.system.locks import FolderLock, Lock, is_locked
from apex_zmq.transport.records import Parameters
from apex_zmq.transport.store_client import StoreClient
from tests.processes import ENDLESS, ROOT, read_summary, wait_for, wait_for_updates

HOLDER = """
import os, sys, time
from pathlib import Path
from apex_zmq.system.locks import FolderLock

lock = FolderLock(Path("folder"))
if not os.fork():
    lock.close()  # as when the fork unwinds its parent's stack
    print(os.getpid(), flush=True)
time.sleep(100)
"""


@pytest.fixture
def fork():
    """Starts a fork that idles, through Python or as C code would."""
    pids = []

    def fork(by=os.fork):
        if not (pid := by()):
            time.sleep(100)
            os._exit(0)
        pids.append(pid)

    yield fork
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


@pytest.fixture
def another_host(monkeypatch):
    """This process now sees what another NFS client would: no lock on a folder."""

    def flock(descriptor, mode, flock=fcntl.flock):
        if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
            is_writable = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
            assert is_writable or not mode & fcntl.LOCK_EX
            flock(descriptor, mode)

    monkeypatch.setattr(fcntl, "flock", flock)


def test_a_fork_neither_keeps_nor_releases_the_lock_of_a_holder_that_dies(shell, tmp_path):
    (folder := tmp_path / "folder").mkdir()
    holder = shell.start([sys.executable, "-c", HOLDER], {"PYTHONPATH": ROOT})
    forked = int(wait_for(lambda: holder.stdout))
    try:
        assert is_locked(folder / "apex-zmq.lock")
        holder.kill()
        FolderLock(folder).close()
        assert not [*folder.iterdir()]
    finally:
        os.kill(forked, signal.SIGKILL)


def test_a_fork_by_c_code_does_not_keep_a_released_lock(tmp_path, fork):
    with closing(Lock(tmp_path / "file")):
        fork(ctypes.PyDLL(None).fork)
    assert not is_locked(tmp_path / "file")


def test_a_fork_during_a_fetch_does_not_hold_up_the_next(redis, tmp_path, fork, monkeypatch):
    store = StoreClient(redis.url, "run")
    store.post(Parameters(run_id="a", version=1, weights={"w": np.zeros(1)}))
    read = store.read
    monkeypatch.setattr(store, "read", lambda *args, **more: fork() or read(*args, **more))
    assert WeightCache(store, "a", tmp_path / "cache").fetch(-1, 1, 0).version == 1
    assert not is_locked(tmp_path / "cache")


def test_another_host_is_refused_and_can_watch_and_stop(shell, tmp_path, another_host):
    run_dir = tmp_path / "run"
    train = shell("train", "apex/cartpole", "--run-dir=run", "--serial", *ENDLESS)
    wait_for_updates(run_dir)
    with pytest.raises(apex_zmq.ConfigError, match="has a learner"):
        apex_zmq.train(None, run_dir, serial=True, resume=True)
    with (
        pytest.raises(apex_zmq.ConfigError, match="has a learner"),
        RunDirectory(run_dir).reopen(b""),
    ):
        pass
    assert control.directory_status(str(run_dir))["state"] == "running"
    assert control.stop_directory(str(run_dir))
    train.expect(0)
    assert read_summary(run_dir)["stop_reason"] == "stopped"
    assert not [*run_dir.rglob("apex-zmq.*")]


def test_a_run_of_the_release_is_only_read_by_status(tmp_path):
    run_dir = shutil.copytree(ROOT / "tests/stored/v1-apex", tmp_path / "run")
    before = run_dir.stat().st_mtime_ns
    assert control.directory_status(str(run_dir))["state"] == "ended"
    assert run_dir.stat().st_mtime_ns == before


def test_a_file_system_without_locks_is_used_with_a_warning(tmp_path, monkeypatch, caplog):
    def flock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", flock)
    with RunDirectory(tmp_path).create(b""):
        assert "No locks available" in caplog.text
    assert not [*tmp_path.glob("apex-zmq.*")]
