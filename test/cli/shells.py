"""A real interactive shell on a terminal, in which a test types a line and presses Tab."""

import os
import pty
import re
import select
import subprocess

# Ctrl-T shows the line as it stands, and clears it.
SETUP = {
    "bash": r"""
        show() { printf '\n<<%s>>\n' "$READLINE_LINE"; READLINE_LINE=; }
        bind -x '"\C-t": show'
    """,
    "zsh": r"""
        autoload -U compinit; compinit -u -D
        show() { printf '\n<<%s>>\n' "$BUFFER"; BUFFER=; }
        zle -N show; bindkey -e; bindkey '^T' show
    """,
}
COMMANDS = {"bash": ["bash", "--norc", "--noprofile", "-i"], "zsh": ["zsh", "-f", "-i"]}


class Shell:
    """`before` and `after` are commands to run around the start of the completion system."""

    def __init__(self, name, folder, before="", after=""):
        (folder / ".setup").write_text(f"{before}\n{SETUP[name]}\n{after}\necho '<<ready>>'\n")
        self.terminal, other_end = pty.openpty()
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *COMMANDS[name]],
            stdin=other_end,
            stdout=other_end,
            stderr=other_end,
            cwd=folder,
            env={"PATH": os.environ["PATH"], "HOME": str(folder), "TERM": "vt100"},
        )
        os.close(other_end)
        assert self.type("source ./.setup\n") == "ready"

    def type(self, keys):
        os.write(self.terminal, keys.encode())
        screen = ""
        while not (shown := re.search(r"<<(.*)>>", screen)):
            assert select.select([self.terminal], [], [], 120)[0], screen
            screen += os.read(self.terminal, 1 << 16).decode()
        return shown[1]

    def complete(self, line):
        return self.type(f"{line}\t\x14")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.terminal)
