PYTHON ?= python3

.PHONY: demo test lint bench soak clean

demo: .venv-demo/ready
	@.venv-demo/bin/swarm-gpu-agent demo

test: lint
	.venv/bin/pytest --numprocesses=3 --maxschedchunk=1 $(ARGS)

lint: .venv/ready
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache
	cd ansible && PATH="$(CURDIR)/.venv/bin:$$PATH" ansible-lint --offline --profile=production

bench: .venv/ready
	.venv/bin/python -m benchmarks $(ARGS)

soak: .venv/ready
	.venv/bin/python -m benchmarks.soak $(ARGS)

clean:
	rm -rf .venv .venv-demo

.venv/ready: EXTRAS = [dev]
.venv/ready .venv-demo/ready: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 10) or sys.exit("Python 3.10 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --constraint constraints.txt --editable '.$(EXTRAS)'
	@touch $@
