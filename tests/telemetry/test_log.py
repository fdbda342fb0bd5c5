"""The log as another process reads it: through a pipe or a terminal."""

import json
import os
import pty
import random
import select
import subprocess
import sys
from textwrap import dedent

import pytest

from gateway.telemetry.workers import shared_by_workers
from tests.harness.backend import PATIENCE

PRELUDE = "import logging, sys; from gateway.telemetry import log; log.install()\n"


def start(code, flush=True, **options):
    """With `flush`, it waits at exit for longer than a gateway would, since the reader may be slow."""
    ending = f"\nlog.flush({PATIENCE})" * flush
    return subprocess.Popen([sys.executable, "-c", PRELUDE + dedent(code) + ending], **options)


def logged(code, **options):
    text = start(code, **options, stderr=subprocess.PIPE).communicate()[1].decode()
    return [json.loads(line) for line in text.splitlines()]


def test_an_event_is_one_line_of_json_written_before_exit():
    [line] = logged("log.event('write', name='refund', attempt=1, team=None)", flush=False)
    assert line.pop("time").endswith("Z")
    assert line == {"level": "info", "event": "write", "name": "refund", "attempt": 1}


def test_any_text_stays_printable_text():
    rng = random.Random(1)
    characters = [*'\n\x1b\x7f\x9b\u2028\u202e\ud800"\\éa' * 10, *map(chr, rng.sample(range(0x110000), 100))]
    texts = json.dumps(["".join(rng.choices(characters, k=rng.randrange(6))) for _ in range(1000)])
    code = "import json\nfor text in json.load(sys.stdin): log.event('run', model=text)"
    written = start(code, stdin=subprocess.PIPE, stderr=subprocess.PIPE).communicate(texts.encode())[1]
    lines = written.decode().split("\n")[:-1]
    assert all(line.isprintable() for line in lines)
    assert [json.loads(line)["model"] for line in lines] == json.loads(texts)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_lines_for_a_full_disk_are_dropped_and_counted():
    code = "for n in range(3): log.event('run'); log.flush(60)\nprint(log.dropped())"
    with open("/dev/full", "w") as full, start(code, stdout=subprocess.PIPE, stderr=full) as process:
        assert (process.stdout.read(), process.wait()) == (b"3\n", 0)


def test_a_line_that_a_full_disk_cut_short_does_not_spoil_the_next(tmp_path):
    code = """
        from resource import RLIMIT_FSIZE, getrlimit, setrlimit
        before = getrlimit(RLIMIT_FSIZE)
        setrlimit(RLIMIT_FSIZE, (20, before[1]))
        log.event("cut"); log.flush(60)
        setrlimit(RLIMIT_FSIZE, before)
        log.event("whole")
    """
    with (tmp_path / "log").open("w") as file:
        start(code, stderr=file).wait()
    assert json.loads((tmp_path / "log").read_text().splitlines()[1])["event"] == "whole"


@pytest.mark.parametrize("secret", ["sk-plain-secret", 'with"quote\\and-slash', "pässwörd-pässwörd", "123456789"])
def test_a_secret_is_masked_wherever_it_stands(secret):
    nested, cut, failure = logged(f"""
        from gateway.config.secrets import Redactor
        secret = {secret!r}
        log.use_redactor(Redactor([secret]))
        log.event("run", tools=[{{"result": f"a {{secret}} b"}}], tokens=123456789)
        log.event("run", prompt="x" * (log.MAX_TEXT - 6) + secret + "y" * 100)
        logging.getLogger("uvicorn.error").error("failed", exc_info=ValueError(secret))
    """)
    assert (nested["tools"], nested["tokens"]) == ([{"result": "a *** b"}], 123456789)
    assert cut["prompt"].endswith("x***yyy...")
    assert failure["traceback"] == "ValueError: ***\n"


def test_libraries_are_logged_only_when_something_is_wrong():
    lines = logged("""
        logging.getLogger("httpx").info("GET /orders?token=abc")
        logging.getLogger("toolway").info("ready on %s", 8080)
        logging.getLogger("asyncio").error("Task exception was never retrieved")
    """)
    assert [(line["level"], line["logger"], line["message"]) for line in lines] == [
        ("info", "toolway", "ready on 8080"),
        ("error", "asyncio", "Task exception was never retrieved"),
    ]


def test_a_terminal_gets_plain_text_and_no_control_characters():
    screen, terminal = pty.openpty()
    start(r"log.event('run', key='app', model='a\x1b[2J\nb\x9b', status=200)", stderr=terminal).wait()
    assert select.select([screen], [], [], PATIENCE)[0], "nothing was written"
    shown = os.read(screen, 4096).decode()
    os.close(screen)
    os.close(terminal)
    assert shown[9:] == r'info    run key=app model="a\u001b[2J\nb\u009b" status=200' + "\r\n"


@pytest.mark.parametrize("blocking", [True, False])
def test_lines_for_a_blocked_pipe_are_dropped_and_counted(blocking):
    code = f"""
        import os; os.set_blocking(2, {blocking})
        for n in range(2000):
            log.event("run", text="x" * 5000)
        print(log.dropped(), flush=True)
        sys.stdin.read()
    """
    with start(code, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        dropped = int(process.stdout.readline())
        lines = process.communicate()[1].splitlines()
    assert dropped > 1000
    assert len([json.loads(line) for line in lines]) == 2000 - dropped


def test_a_pipe_that_is_never_read_does_not_keep_the_process_alive():
    code = "for n in range(100): log.event('run', text='x' * 5000)"
    with start(code, flush=False, stderr=subprocess.PIPE) as process:
        assert process.wait(PATIENCE) == 0


def test_long_lines_from_several_workers_stay_whole():
    code = "print(flush=True); sys.stdin.read()\nfor n in range(200): log.event('run', text='x' * 9000)"
    reading, writing = os.pipe()
    with shared_by_workers(), open(reading) as pipe:
        workers = [start(code, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=writing) for _ in range(3)]
        os.close(writing)
        for worker in workers:
            worker.stdout.readline()
        for worker in workers:
            worker.stdin.close()
        lines = [json.loads(line) for line in pipe]
        for worker in workers:
            worker.stdout.close()
            worker.wait()
    assert len(lines) == 600


def test_lines_that_are_not_droppable_outlast_a_stalled_reader_and_a_full_disk(tmp_path):
    code = """
        for n in range(2000):
            log.write("write", {"text": "x" * 5000}, droppable=False)
        print(log.dropped(), flush=True)
        sys.stdin.read()
    """
    with start(code, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert (process.stdout.readline(), len(process.communicate()[1].splitlines())) == (b"0\n", 2000)
    code = """
        import time
        from resource import RLIMIT_FSIZE, getrlimit, setrlimit
        before = getrlimit(RLIMIT_FSIZE)
        setrlimit(RLIMIT_FSIZE, (100, before[1]))
        log.write("fits", {}, droppable=False); log.write("cut", {}, droppable=False); log.event("lost")
        while not log.dropped(): time.sleep(0.01)
        setrlimit(RLIMIT_FSIZE, before)
    """
    with (tmp_path / "log").open("w") as file:
        start(code, stderr=file).wait()
    lines = (tmp_path / "log").read_text().splitlines()
    assert [json.loads(line)["event"] for line in lines if line.endswith("}")] == ["fits", "cut"]
