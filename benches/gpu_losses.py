"""Trains presets for two steps on the GPU and on the CPU, and compares their losses. benches/gpu.sh runs it.

The first loss checks the forward pass, and the second the gradients and the update.
"""

import json
import math
import os
import subprocess
import sys

BINARY = os.environ.get("CNN_TUI", "target/release/cnn-tui")
RATE = 0.01
# Of what the update did to the second loss. Rounding flips a few ReLUs in a deep network, and so moves its gradients.
UPDATE_TOLERANCE = 0.05
MODELS = [
    "lenet5",
    "mini-resnet",
    "cifar-resnet",
    "tiny-cnn --set mode=inverted",
    "nasnet-mini",
    "alexnet --full --input 3x67x67",
    "resnet18 --full --input 3x96x96",
    "googlenet --full --input 3x64x64",
    "efficientnet-b0 --full --input 3x64x64",
    "shufflenet-v2 --full --input 3x64x64",
]
# TF32 rounds each factor to 11 bits, so the first loss is held less tightly.
TF32_MODEL = "resnet18 --full --input 3x96x96"


def losses(model: str, device: str, rate: float, tf32: bool = False) -> list[float]:
    options = f"--device {device} --steps 2 --batch 40 --optimizer sgd --lr {rate} --eval-every 0 --format json"
    command = [BINARY, "train", *model.split(), *options.split()]
    run = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"CNN_TUI_TF32": str(int(tf32))})
    if run.returncode:
        sys.exit(f"{model} on {device}: {run.stderr}")
    return [math.nan if loss is None else loss for loss in json.loads(run.stdout)["runs"][0]["losses"]]


def agrees(model: str, tf32: bool = False) -> bool:
    gpu = losses(model, "cuda", RATE, tf32)
    cpu = losses(model, "cpu", RATE)
    unmoved = losses(model, "cpu", 1e-12)
    is_close = (
        len(gpu) == 2
        and math.isclose(gpu[0], cpu[0], rel_tol=1e-3 if tf32 else 1e-4)
        and abs(gpu[1] - cpu[1]) <= UPDATE_TOLERANCE * abs(cpu[1] - unmoved[1])
    )
    print(f"{'ok' if is_close else 'DIFFERS':8}{model}{' in TF32' if tf32 else ''}: GPU {gpu}, CPU {cpu}", flush=True)
    return is_close


if __name__ == "__main__":
    sys.exit(not all([*map(agrees, sys.argv[1:] or MODELS), agrees(TF32_MODEL, tf32=True)]))
