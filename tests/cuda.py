"""Holds the manual's table of `visible=` modes against the real CUDA driver. It needs an NVIDIA GPU.

usage: python3 tests/cuda.py LAUNCH
"""

from __future__ import annotations

import ctypes
import json
import os
import subprocess
import sys

KERNEL = b""".version 6.0
.target sm_50
.address_size 64
.visible .entry store(.param .u64 place) {
    .reg .u64 %address;
    ld.param.u64 %address, [place];
    st.u32 [%address], 42;
    ret;
}"""


def run_kernel(ordinal: int) -> str | None:
    """The PCI address of the GPU that ran the kernel, or None if the process has no such device."""
    cuda, device = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    if cuda.cuInit(0) or cuda.cuDeviceGet(ctypes.byref(device), ordinal):
        return None
    context, module, kernel, place = (ctypes.c_void_p() for _ in range(4))
    stored, address = ctypes.c_int(), ctypes.create_string_buffer(32)
    arguments = (ctypes.c_void_p * 1)(ctypes.addressof(place))
    statuses = [
        cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device),
        cuda.cuCtxSetCurrent(context),
        cuda.cuModuleLoadData(ctypes.byref(module), KERNEL),
        cuda.cuModuleGetFunction(ctypes.byref(kernel), module, b"store"),
        cuda.cuMemAlloc_v2(ctypes.byref(place), ctypes.c_size_t(4)),
        cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, arguments, None),
        cuda.cuMemcpyDtoH_v2(ctypes.byref(stored), place, ctypes.c_size_t(4)),
        cuda.cuDeviceGetPCIBusId(address, len(address), device),
    ]
    assert not any(statuses) and stored.value == 42, (statuses, stored)
    return address.value.decode().lower()


def expect(what: str, found: object, wanted: object) -> None:
    assert found == wanted, f"{what}: {found}, not {wanted}"
    print(f"{what}: {found}")


def main(launch: str) -> None:
    def used(ranks: int, ordinal: str, *options: str, **variables: str) -> list[str | None]:
        program = ["sh", "-c", f'exec "$0" "$1" --device {ordinal}', sys.executable, __file__]
        words = [launch, "-n", str(ranks), *options, "--", *program]
        lines = subprocess.check_output(words, env=os.environ | variables).splitlines()
        return [address for _, address in sorted(map(json.loads, lines))]

    node = json.loads(subprocess.check_output([launch, "info", "--format", "json"]))
    gpus = [gpu["pci"] for gpu in node["gpus"] if gpu["vendor"] == "nvidia" and gpu["accessible"]]
    if not gpus:
        sys.exit("launch info shows no NVIDIA GPU")
    ranks, rank = 2 * len(gpus), "$CPU_CONFIG_LOCAL_RANK"
    expect("own, device 0", used(ranks, "0", "--visible=own"), gpus * 2)
    expect("own, device local_rank", used(ranks, rank, "--visible=own"), gpus[:1] + [None] * (ranks - 1))
    for mode in ("by-rank", "keep"):
        expect(f"{mode}, device 0", used(len(gpus), "0", f"--visible={mode}"), gpus[:1] * len(gpus))
        expect(f"{mode}, device local_rank", used(len(gpus), rank, f"--visible={mode}"), gpus)
    expect("gpus=none", used(1, "0", "--gpus=none"), [None])
    expect("an empty list", used(1, "0", CUDA_VISIBLE_DEVICES=""), [None])
    uuids = subprocess.check_output(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], text=True).split()
    expect("a list of UUIDs", used(2, "0", CUDA_VISIBLE_DEVICES=uuids[-1]), gpus[-1:] * 2)
    order = subprocess.check_output([launch, "--", "printenv", "CUDA_DEVICE_ORDER"], text=True)
    expect("CUDA_DEVICE_ORDER", order.strip(), "PCI_BUS_ID")


if __name__ == "__main__":
    if len(sys.argv) == 2:
        main(sys.argv[1])
    elif sys.argv[1:2] == ["--device"]:
        result = [int(os.environ["CPU_CONFIG_LOCAL_RANK"]), run_kernel(int(sys.argv[2]))]
        os.write(1, f"{json.dumps(result)}\n".encode())
    else:
        sys.exit(__doc__)
