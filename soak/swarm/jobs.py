"""What the containers run. Each tries the GPUs' device nodes itself, and writes down the result."""

from rig.workloads import OPEN_EACH_GPU

FOLDER = "/run/soak"  # the same on the node and in each container
FINISH, FILL = "SIGUSR2", "SIGUSR1"
END_OF_REPORT = "That is all."
PIDS_LIMIT, MEMORY_LIMIT = 30, 32 * 2**20

# These go before the report.
SAVES_SLOWLY = "trap : TERM"
NEARS_PIDS_LIMIT = f"""
hold() {{ n=$1; while [ $((n -= 1)) -ge 0 ]; do sleep 86400 & done; }}
hold {PIDS_LIMIT - 6}; trap 'hold 4' USR1"""  # the shell and its own `sleep` are the other two
FILLS_MEMORY = "dd if=/dev/zero of=/dev/shm/ballast bs=1M count=28"


def command(life: float | None, habit: str) -> list[str]:
    """It ends after `life` seconds, or at a signal. A shell's host name is its container's id."""
    script = f"""
finish() {{ : >{FOLDER}/$HOSTNAME.end; exit 0; }}
trap finish TERM USR2
{habit}
{{ {OPEN_EACH_GPU}; echo {END_OF_REPORT}; }} >{FOLDER}/$HOSTNAME
sleep {86400 if life is None else f"{life:.2f}"} & last=$!
until wait $last; do :; done
finish"""
    return ["sh", "-c", script]
