PYTHON ?= python3
SUITES = testing bookworm
PYTEST = .venv/bin/pytest --numprocesses=3 --maxschedchunk=1

.PHONY: demo test test-suites lint bench soak clean

demo: .venv-demo/ready
	@.venv-demo/bin/swarm-gpu-agent demo

test: lint
	$(PYTEST) $(ARGS)

# The node tests again, on other Debian suites. A failure on one does not keep the next from running.
test-suites: .venv/ready
	@status=0; for suite in $(SUITES); do \
		echo "Nodes on Debian $$suite"; \
		CI=true NODE_SUITE=$$suite $(PYTEST) -m node $(ARGS) || status=1; \
	done; exit $$status

lint: .venv/ready
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache
	cd ansible && PATH="$(CURDIR)/.venv/bin:$$PATH" ansible-lint --offline --profile=production

bench: .venv/ready
	.venv/bin/python -m benchmarks $(ARGS)

soak: .venv/ready
	.venv/bin/python -m soak $(ARGS)

clean:
	rm -rf .venv .venv-demo

.venv/ready: EXTRAS = [dev]
.venv/ready .venv-demo/ready: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 10) or sys.exit("Python 3.10 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --constraint constraints.txt --editable '.$(EXTRAS)'
	@touch $@
