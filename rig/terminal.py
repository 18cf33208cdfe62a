"""A command in a pseudo-terminal, whose screen a terminal emulator keeps."""

import fcntl
import os
import select
import struct
import subprocess
import termios

import pyte

from rig.wait import wait_for


class Terminal:
    def __init__(self, popen, *argv, columns=100, rows=30):
        """`popen` starts a command, on this machine or on a node."""
        self._outer, self._inner = os.openpty()
        self.screen = pyte.Screen(columns, rows)
        self._emulator = pyte.ByteStream(self.screen)
        self.output = b""
        self.resize(columns, rows)
        self._mode_at_start = termios.tcgetattr(self._inner)
        environment = ("env", "-u", "COLUMNS", "-u", "LINES", "TERM=xterm", "LANG=C.UTF-8")
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self._inner)
        self.process = popen("setsid", "--wait", "--ctty", *environment, *argv, **streams)

    def __enter__(self):
        return self

    def __exit__(self, *_exception):
        self.process.kill()
        self.process.wait()
        os.close(self._outer)
        os.close(self._inner)

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        self.screen.erase_in_display(2)  # so that only a new frame can satisfy a test
        fcntl.ioctl(self._outer, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self._outer, keys)

    def rows(self):
        """What is shown now, with single spaces."""
        while select.select([self._outer], [], [], 0.02)[0]:
            data = os.read(self._outer, 65536)
            self.output += data
            self._emulator.feed(data)
        return [" ".join(row.split()) for row in self.screen.display]

    def wait_for(self, words):
        __tracebackhide__ = True
        try:
            wait_for(lambda: any(words in row for row in self.rows()), repr(words))
        except AssertionError as error:
            raise AssertionError("\n".join((str(error), *self.screen.display))) from None
        return self.rows()

    def exit_code(self):
        wait_for(lambda: self.rows() and self.process.poll() is not None, "the command to end")
        self.rows()
        return self.process.returncode

    def is_restored(self):
        """The emulator has no alternate screen, so that is told from the bytes."""
        in_alternate = self.output.rfind(b"\x1b[?1049h") > self.output.rfind(b"\x1b[?1049l")
        same_mode = termios.tcgetattr(self._inner) == self._mode_at_start
        wraps = pyte.modes.DECAWM in self.screen.mode
        return same_mode and wraps and not in_alternate and not self.screen.cursor.hidden


def on_host(*argv, **options):
    return subprocess.Popen(argv, **options)
