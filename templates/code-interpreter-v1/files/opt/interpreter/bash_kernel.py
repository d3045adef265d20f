"""Bash cells, which one long-lived shell sources."""

import asyncio
import shlex

from kernel import Cell, Kernel, error_event

# The shell is interactive because only then does SIGINT abandon a whole cell and spare the shell.
ARGV = ("/bin/bash", "--norc", "--noediting", "+o", "history", "+H", "+m", "-i")
# Each prompt reports the latest cell's number and status. Cells may set PS1, as a virtual environment does.
SETUP = (
    "unset HISTFILE; PS2=; __cell=0; "
    """readonly PROMPT_COMMAND='{{ echo "$__cell $?" >&{fd}; PS1=; }} 2>/dev/null'\n"""
)


class BashKernel(Kernel):
    async def start(self, cwd: str) -> None:
        self._reports = asyncio.StreamReader()
        self._count = 0
        fd = self._pipe(self._note_report)
        process = await self._spawn(ARGV, cwd, stdin=asyncio.subprocess.PIPE, pass_fds=[fd])
        assert process.stdin
        self._commands = process.stdin
        await self._command(SETUP.format(fd=fd))

    async def execute(self, cell: Cell) -> None:
        self._count += 1
        steps = [f"__cell={self._count}"]
        for name, value in cell.changes.items():
            # The shell has no variables with other names.
            if name.isascii() and name.isidentifier():
                steps.append(f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}")
        if cell.in_clone:
            steps.append("RANDOM=$SRANDOM")
        script = self.dir / "cell"
        script.write_bytes(cell.code.replace("\r\n", "\n").encode(errors="replace"))
        env = "".join(f"{name}={shlex.quote(value)} " for name, value in cell.env.items())
        steps.append(f"{env}. {script} </dev/null\n")

        status = await self._command("; ".join(steps))
        await self.drain()
        if status:
            await self.emit(error_event("ExitStatus", str(status), f"The cell ended with status {status}."))
        await self.emit({"type": "number_of_executions", "execution_count": self._count})

    async def _note_report(self, text: str) -> None:
        self._reports.feed_data(text.encode())

    async def _command(self, line: str) -> int:
        self._commands.write(line.encode(errors="surrogateescape"))
        # An interrupt that comes too late causes another prompt, with an old number.
        while True:
            number, status = map(int, (await self._reports.readline()).split())
            if number == self._count:
                return status
