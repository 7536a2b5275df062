"""Starts `rlfw daily serve`, and calls it over loopback with as little work as can be."""

import asyncio
import contextlib
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import orjson


class Server(NamedTuple):
    process: "subprocess.Popen[str]"
    port: int


@contextlib.contextmanager
def serving(folder: Path, *arguments: str, port: int = 0) -> Iterator[Server]:
    """Serves `folder`/model, and logs to `folder`/logs."""
    paths = [str(folder / "model"), "--logs", str(folder / "logs")]
    command = [sys.executable, "-m", "rlfw", "daily", "serve", *paths, f"--port={port}", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            if not (address := re.search(r":(\d+)$", process.stdout.readline())):
                raise RuntimeError("The service did not start.")
            yield Server(process, int(address[1]))
        finally:
            process.terminate()


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @classmethod
    async def open(cls, port: int) -> Self:
        return cls(*await asyncio.open_connection("127.0.0.1", port))

    def close(self) -> None:
        self._writer.close()

    async def rank(self, body: Any) -> Any:
        return await self._call("POST /personalizer/v1.0/rank", body)

    async def reward(self, event_id: str, value: float) -> None:
        await self._call(f"POST /personalizer/v1.0/events/{event_id}/reward", {"value": value})

    async def await_version(self, version: int) -> None:
        while (await self._call("GET /health", None))["model_version"] != version:
            await asyncio.sleep(0.02)

    async def _call(self, line: str, body: Any) -> Any:
        data = b"" if body is None else orjson.dumps(body)
        head = f"{line} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n"
        self._writer.write(head.encode() + data)
        headers = await self._reader.readuntil(b"\r\n\r\n")
        length = re.search(rb"content-length: (\d+)", headers)
        answer = await self._reader.readexactly(int(length[1]) if length else 0)
        if not headers.startswith(b"HTTP/1.1 2"):
            raise RuntimeError(f"{line} got {headers[9:12]!r}: {answer!r}")
        return answer and orjson.loads(answer)
