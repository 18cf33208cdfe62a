"""How long `cluster status` takes in a large swarm. The manager and the agents are simulated."""

import contextlib
import json
import os
import selectors
import socket
import ssl
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import requests

from agent.model.activity import Account, Activity, GpuLoad, Holder
from agent.model.snapshot import Access
from benchmarks.results import Result
from benchmarks.scene import Scene
from rig import paper_manager as paper
from rig import scenes
from rig.agents import TOKEN, agent_at, context_for, free_port, write_token

_GPUS = [
    replace(scenes.GPUS[0], uuid=f"GPU-{n:08x}{scenes.A[12:]}", index=n, minor=n) for n in range(8)
]
_HELD, _TASKS = 6, 10  # on each node
_WAITING = 20  # services, which the free GPUs are too scattered for
_ROUNDS = 5


def cluster(_scene: Scene) -> Iterator[Result]:
    small, large = _median_ms(50), _median_ms(500)
    measure = "`cluster status`, 500 agents and 5,000 tasks, median"
    limit, target = min(2000, 10 * small), "2 s, and 10 times that for 50"
    yield Result("cluster-status", measure, large, "ms", limit, target, {"50 agents": small})


def _median_ms(size: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        settings = {"token_file": str(write_token(Path(folder, "token"))), "port": free_port()}
        config_file = Path(folder, "config.yaml")
        config_file.write_text(json.dumps({"cluster": settings}))
        argv = [sys.executable, "-m", "agent", "--config", config_file, "cluster", "status"]
        nodes, services, tasks, answers = _swarm(size, _real_answer(settings))
        times = []
        with (
            paper.manager_of(nodes, services, tasks, is_here=True) as host,
            _agents(answers, settings["port"]),
        ):
            # The first round compiles the bytecode that pip gives an installed agent.
            bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
            environment = os.environ | bytecode | {"DOCKER_HOST": host}
            for _ in range(1 + _ROUNDS):
                start = time.perf_counter()
                run = subprocess.run(argv, env=environment, capture_output=True, text=True)
                times.append((time.perf_counter() - start) * 1e3)
                headline = f"{8 * size} GPUs on {size} nodes, {2 * size} free"
                assert headline in run.stdout, run.stdout[:200]
    return statistics.median(times[1:])


def _real_answer(settings: dict[str, object]) -> str:
    """What the real server says of one node, to be copied for each."""
    containers = [
        scenes.container(f"task.{n}", _GPUS[n].uuid if n < _HELD else ()) for n in range(_TASKS)
    ]
    for n in range(_HELD):
        containers[n] = replace(containers[n], access=Access((n,), (n,)))
    uses = [scenes.use_of(f"task.{n}", _GPUS[n]) for n in range(_HELD)]
    seen = scenes.judge(*containers, *uses, **scenes.having(tuple(_GPUS)))
    holder = Holder(Account("", "task", "ada"), 2**35, time.time() - 3600, 0.0)
    load = {gpu.uuid: GpuLoad(memory_used_bytes=2**35, utilization=97) for gpu in _GPUS}
    activity = Activity(load, {each.id: holder for each in containers[:_HELD]})
    with agent_at("127.0.0.1", scenes.config(cluster=settings), seen, activity):
        url = f"http://127.0.0.1:{settings['port']}/status"
        return requests.get(url, headers={"Authorization": f"Bearer {TOKEN}"}, timeout=5).text


def _swarm(size: int, answer: str) -> tuple[list, list, list, dict[str, bytes]]:
    nodes, services, tasks, answers = [], [], [], {}
    for number in range(size):
        name, address = f"gpu-{number:03}", f"127.0.{1 + number // 250}.{1 + number % 250}"
        own = f"-{number:04x}-aaaa-aaaa-"
        uuids = [gpu.uuid.replace("-aaaa-aaaa-aaaa-", own) for gpu in _GPUS]
        node = paper.node(name, address, uuids)
        train, web = paper.service(f"train-{number}"), paper.service(f"web-{number}", gpus=0)
        for n in range(_TASKS):
            of, values = (train, [uuids[n]]) if n < _HELD else (web, [])
            tasks.append(paper.task(of, n + 1, node, values, scenes.id_of(f"task.{n}")))
        nodes.append(node)
        services += [train, web]
        body = answer.replace("-aaaa-aaaa-aaaa-", own).replace("node-1", name)
        answers[address] = f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    large = [paper.service(f"large-{number}", gpus=4) for number in range(_WAITING)]
    return nodes, services + large, tasks + [paper.task(each) for each in large], answers


@contextlib.contextmanager
def _agents(answers: dict[str, bytes], port: int) -> Iterator[None]:
    """A listener for each address, with that node's certificate."""
    stopping = threading.Event()
    with contextlib.ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        for address, answer in answers.items():
            listener = stack.enter_context(socket.create_server((address, port)))
            selector.register(listener, selectors.EVENT_READ, (context_for(address), answer))

        pool = stack.enter_context(ThreadPoolExecutor(len(answers)))

        def answer_one(plain: socket.socket, context: ssl.SSLContext, answer: bytes) -> None:
            with context.wrap_socket(plain, server_side=True) as client:
                client.recv(2**12)
                client.sendall(answer)

        def serve() -> None:
            while not stopping.is_set():
                for key, _ in selector.select(0.1):
                    pool.submit(answer_one, key.fileobj.accept()[0], *key.data)

        thread = threading.Thread(target=serve)
        thread.start()
        stack.callback(thread.join)
        stack.callback(stopping.set)
        yield
