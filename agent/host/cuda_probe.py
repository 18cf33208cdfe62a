"""Runs as a short-lived child that tries CUDA on the first visible GPU, with libcuda alone.

With the argument `init` it only starts CUDA, which makes no context and takes no GPU memory. With
`memory` it also makes a context, writes memory and reads it back. It launches no kernel. A second
argument gives the seconds after which it ends by itself, in case its parent has been killed.

It prints one line: `ok`, or the step that failed and CUDA's error code. The steps are `library`,
`init`, `context`, `allocate`, `copy` and `compare`; the first and the last have the code 0.
"""

import ctypes
import sys

PROCESS_NAME = "swarm-gpu-cuda"  # by which every scan knows it for the agent's own
_SET_NAME = 15
_WORDS = 2**20
_PATTERN = 0xA5C3_5A3C


class _StepError(Exception):
    """Carries the line to print."""


def _check(step: str, code: int) -> None:
    if code != 0:
        raise _StepError(f"{step} {code}")


def _start(cuda: ctypes.CDLL) -> ctypes.c_int:
    device = ctypes.c_int()
    _check("init", cuda.cuInit(0))
    _check("init", cuda.cuDeviceGet(ctypes.byref(device), 0))
    return device


def _use_memory(cuda: ctypes.CDLL, device: ctypes.c_int) -> None:
    # ctypes does not see cuda.h, so the names spell out _v2, and each wide argument has its type.
    context, pointer = ctypes.c_void_p(), ctypes.c_uint64()
    size, words = ctypes.c_size_t(4 * _WORDS), ctypes.c_size_t(_WORDS)
    answer = ctypes.create_string_buffer(size.value)

    def expect(data: bytes) -> None:
        _check("copy", cuda.cuMemcpyDtoH_v2(answer, pointer, size))
        if answer.raw != data:
            raise _StepError("compare 0")

    _check("context", cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device))
    try:
        _check("context", cuda.cuCtxSetCurrent(context))
        _check("allocate", cuda.cuMemAlloc_v2(ctypes.byref(pointer), size))
        _check("copy", cuda.cuMemsetD32_v2(pointer, ctypes.c_uint(_PATTERN), words))
        expect(_PATTERN.to_bytes(4, sys.byteorder) * _WORDS)
        # A prime period, so that data which lands at another address shows too.
        varied = (bytes(range(251)) * (size.value // 251 + 1))[: size.value]
        _check("copy", cuda.cuMemcpyHtoD_v2(pointer, varied, size))
        expect(varied)
        cuda.cuMemFree_v2(pointer)
    finally:
        cuda.cuDevicePrimaryCtxRelease_v2(device)


def _test(depth: str) -> str:
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
        device = _start(cuda)
        if depth == "memory":
            _use_memory(cuda, device)
    except _StepError as error:
        return str(error)
    except (OSError, AttributeError):  # there is no library, or it lacks a call
        return "library 0"
    return "ok"


if __name__ == "__main__":
    libc = ctypes.CDLL(None)
    libc.prctl(_SET_NAME, PROCESS_NAME.encode(), 0, 0, 0)
    if len(sys.argv) > 2:
        libc.alarm(int(sys.argv[2]))
    print(_test(sys.argv[1]), flush=True)
