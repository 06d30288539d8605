"""Nothing is lost: the gallery file under kills, a full disk, other writers, readers and damage."""

import itertools
import multiprocessing
import os
import random
import resource
import signal
import sqlite3
import stat
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from galleries import stored_gallery
from support import record, record_speakers
from torchvq import Gallery, TorchVQError
from torchvq.cli import main as cli
from torchvq.systems.frames import FrameSystem

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded, use of fork")
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs to act as other users")

NAMES = ["al", "bo", "cy"]
OWNER, COLLEAGUE, TEAM = 60001, 60002, 60003
# Forked, so that each child need not import torch again.
FORK = multiprocessing.get_context("fork")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    Gallery(folder / "voices", recipe="paper", codebook=16).enroll(record_speakers(folder / "people", NAMES, range(2)))
    return (folder / "voices").read_bytes()


@pytest.fixture(scope="module")
def newcomer(tmp_path_factory):
    return record(tmp_path_factory.mktemp("newcomer") / "di.wav", 3, 0, 20)


@pytest.fixture
def path(original, tmp_path):
    (tmp_path / "voices").write_bytes(original)
    return tmp_path / "voices"


@pytest.fixture
def version_2(tmp_path):
    return stored_gallery("v2-paper-lbg.safetensors", tmp_path)


def names_in(path):
    return [speaker.name for speaker in Gallery(path).list()]


def beside(path):
    return {entry.name for entry in path.parent.iterdir() if entry != path}


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def start(prepare, *arguments):
    """A `torchvq` command in a process of its own, which calls `prepare` first."""

    def child():
        prepare()
        sys.exit(cli.run([str(argument) for argument in arguments]))

    (process := FORK.Process(target=child, daemon=True)).start()
    return process


def status_of(process):
    process.join(120)
    process.kill()
    return process.exitcode


def killed_at(event, naming, by=signal.SIGKILL):
    def watch(seen, arguments):
        if seen == event and naming in str(arguments[0]):
            signal.raise_signal(by)

    def prepare():
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
        sys.addaudithook(watch)

    return prepare


def disk_full(size, reaction):
    """Files stop at this size. The signal's default reaction is death, in mid-write."""

    def prepare():
        signal.signal(signal.SIGXFSZ, reaction)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    return prepare


# The journal is written first, and then the gallery grows.
SIZES = {"in the journal": lambda path: 3000, "in the gallery": lambda path: path.stat().st_size + 3000}


@pytest.mark.parametrize("moment", SIZES)
def test_a_kill_in_mid_write_loses_nothing_and_the_next_change_tidies_up(path, newcomer, moment):
    path.chmod(0o600)
    expected = Gallery(path).identify(newcomer)
    killing = disk_full(SIZES[moment](path), signal.SIG_DFL)
    assert status_of(start(killing, "enroll", path, newcomer, "--speaker=di")) == -signal.SIGXFSZ
    assert beside(path) == {"voices-journal"} and not path.with_name("voices-journal").stat().st_mode & 0o077
    assert Gallery(path).identify(newcomer) == expected
    Gallery(path).remove("al")
    assert names_in(path) == NAMES[1:] and not beside(path)


@pytest.mark.parametrize("moment", SIZES)
def test_a_full_disk_is_an_error_that_changes_nothing(path, newcomer, moment, capfd):
    expected = Gallery(path).identify(newcomer)
    full = disk_full(SIZES[moment](path), signal.SIG_IGN)
    assert status_of(start(full, "enroll", path, newcomer, "--speaker=di")) == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert str(path) in line and "is unchanged" in line
    assert Gallery(path).identify(newcomer) == expected and not beside(path)


def test_kills_at_random_moments_leave_a_whole_gallery(path, newcomer):
    def rename_for_ever(started):
        gallery = Gallery(path)
        for number in itertools.count():
            gallery.rename(gallery.list()[0].name, f"a{number}")
            started.set()

    expected = [found.score for found in Gallery(path).identify(newcomer).candidates]
    chance = random.Random(0)
    for _ in range(10):
        (child := FORK.Process(target=rename_for_ever, args=[started := FORK.Event()])).start()
        assert started.wait(60)
        time.sleep(chance.uniform(0, 0.02))
        child.kill()
        child.join()
        assert [found.score for found in Gallery(path).identify(newcomer).candidates] == expected


def test_the_journal_of_a_deleted_gallery_does_not_spoil_the_next(path, newcomer):
    killing = disk_full(SIZES["in the gallery"](path), signal.SIG_DFL)
    status_of(start(killing, "enroll", path, newcomer, "--speaker=di"))
    path.unlink()
    Gallery(path, recipe="paper").enroll(newcomer, "di")
    assert names_in(path) == ["di"] and not beside(path)


KILLS = {
    "in mid-write": disk_full(20_000, signal.SIG_DFL),
    "before the swap": killed_at("os.rename", ".partial-"),
}


@pytest.mark.parametrize("moment", KILLS)
def test_a_kill_leaves_version_2_as_it_was_and_the_next_change_tidies_up(version_2, moment):
    before = version_2.read_bytes()
    assert status_of(start(KILLS[moment], "remove", version_2, "Ada")) < 0
    assert version_2.read_bytes() == before and beside(version_2)
    Gallery(version_2).remove("Ada")
    assert len(names_in(version_2)) == 2 and not beside(version_2)


def test_ctrl_c_has_its_own_status_and_leaves_no_half_of_a_new_gallery(tmp_path, newcomer):
    interrupted = killed_at("os.rename", ".partial-", signal.SIGINT)
    assert status_of(start(interrupted, "enroll", tmp_path / "new", newcomer, "--speaker=di", "--recipe=paper")) == 130
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("kind", ["new", "version 2", "version 3"])
def test_processes_that_enroll_at_once_all_land(tmp_path, path, version_2, kind):
    target, earlier = {
        "new": (tmp_path / "new/voices", []),
        "version 2": (version_2, names_in(version_2)),
        "version 3": (path, NAMES),
    }[kind]
    names = ["p0", "p1", "p2"]
    people = record_speakers(tmp_path / "people", names, [0], first_voice=4)
    together = FORK.Barrier(len(names))
    children = [start(together.wait, "enroll", target, people / n, "--speaker", n, "--recipe=paper") for n in names]
    assert [status_of(child) for child in children] == [0] * len(names) and names_in(target) == earlier + names


def test_a_query_and_another_change_do_not_wait_for_a_long_enrollment(path, newcomer, monkeypatch):
    calibrate = FrameSystem.calibrate
    training, released = threading.Event(), threading.Event()

    def slowly(*arguments):
        training.set()
        assert released.wait(60)
        return calibrate(*arguments)

    monkeypatch.setattr(FrameSystem, "calibrate", slowly)
    with ThreadPoolExecutor(1) as pool:
        enrolling = pool.submit(Gallery(path).enroll, newcomer, "di")
        assert training.wait(60)
        assert len(Gallery(path).identify(newcomer, top=9).candidates) == 3
        assert status_of(start(lambda: None, "rename", path, "al", "alma")) == 0
        released.set()
    assert enrolling.result().added == 1 and names_in(path) == ["alma", "bo", "cy", "di"]


def test_a_query_waits_out_another_program_that_holds_the_file(path, monkeypatch, caplog):
    monkeypatch.setattr("torchvq.gallery.database.PATIENCE_SECONDS", 0.01)
    with closing(sqlite3.connect(path, check_same_thread=False)) as other:
        other.execute("BEGIN EXCLUSIVE")
        threading.Timer(0.5, other.rollback).start()
        assert names_in(path) == NAMES and "waiting" in caplog.text


def test_children_that_are_forked_beside_a_busy_thread_answer_and_change(path, newcomer):
    gallery, finished = Gallery(path), threading.Event()
    expected = gallery.identify(newcomer).candidates[0].score

    def keep_renaming():
        while not finished.wait(0.002):
            gallery.rename("al", "alma")
            gallery.rename("alma", "al")

    def child(old, new):
        gallery.rename(old, new)
        assert gallery.identify(newcomer).candidates[0].score == pytest.approx(expected, abs=0.01)

    with ThreadPoolExecutor(1) as pool:
        renaming = pool.submit(keep_renaming)
        statuses = []
        for names in itertools.pairwise(["bo", "b1", "b2", "b3"]):
            (process := FORK.Process(target=child, args=names, daemon=True)).start()
            statuses.append(status_of(process))
        finished.set()
    assert renaming.exception() is None and statuses == [0] * 3 and names_in(path) == ["al", "b3", "cy"]


def test_threads_get_whole_answers_while_others_change_the_gallery(path, newcomer):
    gallery, finished = Gallery(path), threading.Event()

    def ask():
        seen, last = set(), False
        while not last:
            last = finished.wait(0.02)
            seen.add(" ".join(sorted(found.speaker for found in gallery.identify(newcomer, top=9).candidates)))
        return seen

    with ThreadPoolExecutor(4) as pool:
        readers = [pool.submit(ask) for _ in range(2)]
        writers = [pool.submit(gallery.enroll, newcomer, "di"), pool.submit(Gallery(path).remove, "al")]
        failures = [writer.exception() for writer in writers]
        finished.set()
    assert failures == [None, None]
    for reader in readers:
        assert {"bo cy di"} <= reader.result() <= {"al bo cy", "al bo cy di", "bo cy", "bo cy di"}


def access_of(path):
    status = path.stat()
    return status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)


def test_a_new_gallery_is_private_and_a_link_stays_a_link(path, newcomer):
    (link := path.with_name("link")).symlink_to(path)
    mask = os.umask(0)
    try:
        Gallery(link).enroll(newcomer, "di")
        Gallery(link).save(copy := path.with_name("copy"))
        Gallery(new := path.with_name("new ?#%41 é"), recipe="paper").enroll(newcomer, "di")
    finally:
        os.umask(mask)
    assert link.is_symlink() and names_in(path) == names_in(copy) == [*NAMES, "di"]
    assert access_of(copy)[2] == access_of(new)[2] == 0o600 and beside(path) == {"link", "copy", new.name}


@as_root
def test_a_change_by_root_keeps_the_owner_and_the_mode(path, version_2):
    for target in (path, version_2):
        os.chown(target, OWNER, TEAM)
        target.chmod(0o640)
        Gallery(target).remove(names_in(target)[0])
        assert access_of(target) == (OWNER, TEAM, 0o640) and len(names_in(target)) == 2


def as_colleague():
    os.setgroups([TEAM])
    os.setgid(COLLEAGUE)
    os.setuid(COLLEAGUE)


@pytest.fixture
def shared(original, path):
    """In a folder that other users can reach, as pytest's are private."""
    assert cli.run(["list", str(path), "al"]) == 0  # Imports all that they need, as they may not be able to.
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(cli, "find_commands", cli.find_commands().copy)
        (gallery := Path(folder, "voices")).write_bytes(original)
        for entry, mode in ((gallery.parent, 0o770), (gallery, 0o660)):
            os.chown(entry, OWNER, TEAM)
            entry.chmod(mode)
        yield gallery


@as_root
def test_a_second_user_changes_a_shared_gallery(shared):
    assert status_of(start(as_colleague, "rename", shared, "al", "alma")) == 0
    assert names_in(shared)[0] == "alma" and access_of(shared) == (OWNER, TEAM, 0o660) and not beside(shared)


@as_root
@pytest.mark.parametrize("mode", [0o440, 0o660])
def test_a_gallery_in_a_read_only_folder_answers_and_is_not_changed(shared, original, mode, capfd):
    shared.chmod(mode)
    shared.parent.chmod(0o550)
    assert status_of(start(as_colleague, "list", shared, "al")) == 0
    assert status_of(start(as_colleague, "rename", shared, "al", "alma")) == 2
    assert "writable" in capfd.readouterr().err
    assert shared.read_bytes() == original


def test_a_read_only_gallery_answers_and_is_not_changed(path, original, newcomer):
    path.chmod(0o400)
    with pytest.raises(TorchVQError, match="is read-only"):
        Gallery(path).enroll(newcomer, "di")
    assert len(Gallery(path).identify(newcomer).candidates) == 3 and path.read_bytes() == original


def another_database(path):
    path.unlink()
    run_sql(path, "CREATE TABLE speakers (name); PRAGMA user_version = 3")


OTHERS = {
    "empty": (lambda path: path.write_bytes(b""), "not a torchvq gallery"),
    "audio": (lambda path: record(path, 0, 0, format="WAV"), "not a torchvq gallery"),
    "pickle": (lambda path: torch.save({"names": NAMES}, path), "not a torchvq gallery"),
    "weights": (lambda path: save_file({"weight": torch.ones(3)}, path), "not a torchvq gallery"),
    "database": (another_database, "not a torchvq gallery"),
    "newer": (lambda path: run_sql(path, "PRAGMA user_version = 4"), "upgrade torchvq"),
    "cut short": (lambda path: os.truncate(path, path.stat().st_size // 2), "is damaged"),
    "edited": (lambda path: run_sql(path, "UPDATE speakers SET seconds = 1"), "is damaged"),
    "a lost row": (lambda path: run_sql(path, "DELETE FROM speakers WHERE id = 2"), "is damaged"),
    "a trigger": (
        lambda path: run_sql(path, "CREATE TRIGGER t AFTER DELETE ON header BEGIN DELETE FROM recordings; END"),
        "is damaged",
    ),
}


@pytest.mark.parametrize("kind", OTHERS)
def test_any_other_file_is_refused_by_name_and_never_overwritten(command, path, newcomer, kind):
    opened_earlier, (spoil, words) = Gallery(path), OTHERS[kind]
    spoil(path)
    contents = path.read_bytes()
    for verb, *rest in (["enroll", newcomer, "--speaker=di"], ["rename", "al", "x"], ["identify", newcomer], ["list"]):
        command(verb, path, *rest).refused(path, words)
    with pytest.raises(TorchVQError, match=words):
        opened_earlier.enroll(newcomer, "di")
    assert path.read_bytes() == contents


def test_a_copy_overwrites_nothing(path, newcomer):
    for target in (path, newcomer):
        contents = target.read_bytes()
        with pytest.raises(TorchVQError, match=target.name):
            Gallery(path).save(target)
        assert target.read_bytes() == contents


def test_a_damaged_gallery_is_refused_by_name_or_answers_as_before(path, original, newcomer):
    def answers():
        gallery = Gallery(path)
        return gallery.list(), [gallery.recordings(name) for name in NAMES], gallery.identify(newcomer)

    expected, chance, refused = answers(), random.Random(0), 0
    for _ in range(200):
        at = chance.randrange(chance.choice([100, 8192, len(original), len(original)]))
        patch = chance.choice([chance.randbytes(1), chance.randbytes(8), b"%d" % chance.randrange(10), bytes(64)])
        path.write_bytes(original[:at] + chance.choice([b"", *[patch + original[at + len(patch) :]] * 5]))
        try:
            assert answers() == expected
        except TorchVQError as error:
            assert str(error).startswith(str(path)) and "\n" not in str(error)
            refused += 1
    assert refused > 60
