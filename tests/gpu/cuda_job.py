"""A CUDA process that needs no compiler: `python cuda_job.py busy|asleep`, until stdin closes."""

import ctypes
import select
import sys

MEMORY = 2**28

# One thread that counts down from a million, in memory so that the loop is not optimised away.
PTX = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry spin(.param .u64 cell) {
    .reg .pred %more;
    .reg .u32 %left;
    .reg .u64 %at;
    ld.param.u64 %at, [cell];
    mov.u32 %left, 1000000;
again:
    sub.u32 %left, %left, 1;
    st.volatile.u32 [%at], %left;
    setp.ne.u32 %more, %left, 0;
    @%more bra again;
    ret;
}
"""


def main(mode):
    cuda = ctypes.CDLL("libcuda.so.1")

    def call(name, *arguments):
        code = getattr(cuda, name)(*arguments)
        assert code == 0, f"{name} gave CUDA error {code}"

    context, module, kernel = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    buffer = ctypes.c_uint64()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuMemAlloc_v2", ctypes.byref(buffer), ctypes.c_size_t(MEMORY))
    call("cuModuleLoadData", ctypes.byref(module), PTX)
    call("cuModuleGetFunction", ctypes.byref(kernel), module, b"spin")
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(buffer))
    print("ready", flush=True)
    while mode == "busy" and not select.select([sys.stdin], [], [], 0)[0]:
        call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, parameters, None)
        call("cuCtxSynchronize")
    sys.stdin.read()


if __name__ == "__main__":
    main(sys.argv[1])
