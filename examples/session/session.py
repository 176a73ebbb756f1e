#!/usr/bin/env python3
"""A Python session whose variables survive preemption. docs/local.md shows how to submit it.

    session.py serve     hold the variables in memory; this is the workload's command
    session.py attach    type Python at it, or pipe some in
    session.py warn      the warn hook: show a notice at the next prompt
    session.py save      the save hook: write the variables to session.pickle
    session.py restore   the restore hook: read them back

Run all of them in one folder. It needs only the standard library. Whatever pickle cannot save, such as
an open file or a function typed at the prompt, is left out and named in the workload's log.
"""

import code
import codeop
import contextlib
import importlib
import io
import json
import os
import pickle
import socket
import sys
import time
import types
from pathlib import Path

SOCKET = Path("session.socket")
SAVED = Path("session.pickle")
CONNECT_SECONDS = 30


class Session:
    def __init__(self):
        self.variables = {}
        self.notice = ""

    def run(self, source):
        printed = io.StringIO(self.notice)
        printed.seek(0, io.SEEK_END)
        self.notice = ""
        with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
            code.InteractiveInterpreter(self.variables).runsource(source + "\n")
        return printed.getvalue()

    def warn(self, until):
        self.notice = f"Protection ends at {until}. If this session is stopped, it will be restored.\n"
        return ""

    def save(self, _):
        values, modules, left_out = {}, {}, []
        for name, value in self.variables.items():
            if isinstance(value, types.ModuleType):
                modules[name] = value.__name__
            elif name != "__builtins__":
                try:
                    pickle.dump(value, types.SimpleNamespace(write=lambda data: None))
                    values[name] = value
                except Exception:
                    left_out.append(name)
        # A save that is cut short must not spoil the last good one.
        draft = SAVED.with_suffix(".new")
        with draft.open("wb") as file:
            pickle.dump((values, modules), file)
        draft.replace(SAVED)
        return f"Saved {len(values)} variables. Left out: {', '.join(left_out) or 'none'}.\n"

    def restore(self, _):
        if not SAVED.exists():
            return "There is nothing to restore.\n"
        with SAVED.open("rb") as file:
            values, modules = pickle.load(file)
        self.variables.update(values)
        self.variables.update({name: importlib.import_module(module) for name, module in modules.items()})
        return f"Restored {len(values)} variables.\n"


def serve():
    session = Session()
    os.umask(0o077)  # whoever can reach the socket can run code as this user
    SOCKET.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(SOCKET))
        listener.listen()
        print(f"Ready on {socket.gethostname()}.", flush=True)
        while True:
            connection, _ = listener.accept()
            with contextlib.suppress(OSError, ValueError), connection, connection.makefile("rw") as stream:
                action, text = json.loads(stream.readline())
                stream.write(getattr(session, action)(text))


def ask(action, text=""):
    """Waits for the session to listen: the restore hook starts at the same moment as the command."""
    deadline = time.monotonic() + CONNECT_SECONDS
    with socket.socket(socket.AF_UNIX) as connection:
        while connection.connect_ex(str(SOCKET)):
            if time.monotonic() > deadline:
                sys.exit("No session is running in this folder on this host.")
            time.sleep(0.1)
        connection.sendall(json.dumps([action, text]).encode() + b"\n")
        with connection.makefile() as reply:
            print(reply.read(), end="")


class Prompt(code.InteractiveConsole):
    def runsource(self, source, *_, **__):
        with contextlib.suppress(SyntaxError):  # the session will say what is wrong
            if codeop.compile_command(source) is None:
                return True
        ask("run", source)
        return False


def attach():
    if sys.stdin.isatty():
        Prompt().interact("Press Ctrl-D to leave; the session goes on.", "")
    else:
        prompt = Prompt()
        for line in [*sys.stdin.read().splitlines(), ""]:
            prompt.push(line)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["serve"]:
            serve()
        case ["attach"]:
            attach()
        case ["warn" | "save" | "restore" as hook]:
            ask(hook, os.environ.get("FAIRHOURS_PROTECTED_UNTIL", ""))
        case _:
            sys.exit(__doc__)
