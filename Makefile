PYTHON ?= python3
SUITES = testing bookworm
PYTEST = .venv/bin/pytest --numprocesses=3 --maxschedchunk=1

# The tests start the agent hundreds of times, and each start would compile it anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo quick test test-newest test-suites package coverage lint lint-python lint-ansible unit bench soak clean

demo: .venv-demo/ready
	@.venv-demo/bin/swarm-gpu-agent demo

# The linters run beside the tests, which spend much of their time waiting.
quick: .venv/ready
	@$(MAKE) --no-print-directory --jobs=3 --output-sync lint unit

unit: .venv/ready
	.venv/bin/pytest --numprocesses=4 --quiet --ignore=tests/node --ignore=tests/board/browser $(ARGS)

coverage: .venv/ready
	.venv/bin/pytest --numprocesses=4 --quiet --ignore=tests/node --ignore=tests/board/browser --cov $(ARGS)

test: lint
	$(PYTEST) $(ARGS)
	$(if $(ARGS),,$(MAKE) --no-print-directory test-newest)

# The main node tests again, on the newest Docker that Debian has, set up as Docker 29 is.
test-newest: .venv/ready
	NODE_SUITE=testing NODE_FEATURES='containerd-snapshotter cdi' $(PYTEST) -m main tests/node $(ARGS)

# The node tests again, on other Debian suites. A failure on one does not keep the next from running.
test-suites: .venv/ready
	@status=0; for suite in $(SUITES); do \
		echo "Nodes on Debian $$suite"; \
		CI=true NODE_SUITE=$$suite $(PYTEST) -m node $(ARGS) || status=1; \
	done; exit $$status

lint: lint-ansible lint-python

lint-python: .venv/ready
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports --no-logo

lint-ansible: .venv/ready
	cd ansible && PATH="$(CURDIR)/.venv/bin:$$PATH" ansible-lint --offline --profile=production

package: .venv/ready
	.venv/bin/python packages/build.py

bench: .venv/ready
	.venv/bin/python -m benchmarks $(ARGS)

soak: .venv/ready
	.venv/bin/python -m soak $(ARGS)

clean:
	rm -rf .venv .venv-demo dist

.venv/ready: EXTRAS = [dev]
.venv/ready .venv-demo/ready: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 10) or sys.exit("Python 3.10 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --constraint constraints.txt --editable '.$(EXTRAS)'
	@touch $@
