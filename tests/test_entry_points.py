"""Files on installed nodes name these two, so they must stay as they are in every release."""

import importlib
import inspect
from importlib.metadata import entry_points


def test_the_command_that_pip_and_the_units_run():
    (script,) = entry_points(group="console_scripts", name="swarm-gpu-agent")
    assert script.value == "agent.cli.main:main"
    assert not inspect.signature(script.load()).parameters


def test_the_function_that_a_gates_stub_calls():
    main = importlib.import_module("agent.gate.main").main
    arguments = ["gate", "inventory_file", "unreserved", "bundle", "log"]
    assert list(inspect.signature(main).parameters) == arguments
