"""DER++ and ER-ACE beside Avalanche's, with the same ResNet-18, batches of 32, a buffer of 200 and no loggers.

    pip install --no-deps --target ../avalanche avalanche-lib pytorchcv torchmetrics lightning-utilities qpsolvers
    pip install --target ../avalanche wandb gdown psutil gputil dill
    PYTHONPATH=../avalanche python benchmarks/versus_avalanche.py

--no-deps keeps a second torch out. Avalanche also imports tensorboard, which is our extra of that name.
Its DER++ draws once from the buffer where the paper's and ours draw twice, so ours is also timed with two half draws.
"""

import importlib.util
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from benchmarks import timing
from benchmarks.workload import as_in_a_run, last_task, training

# By method, the images in one draw from our buffer, and in all of a step.
METHODS = {"derpp": [(32, 96), (16, 64)], "er_ace": [(32, 64)]}


def main(argv: Sequence[str] | None = None) -> None:
    parser = timing.make_parser(__doc__, seconds=40)
    args = timing.parse(parser, argv)
    if not importlib.util.find_spec("avalanche"):
        parser.error("avalanche-lib is not on the path: --help says how to install it")
    script, steps = Path(__file__).with_name("paced_avalanche.py"), min(args.steps, timing.EAGER_STEPS)
    for method, sizes in METHODS.items():
        worker = timing.Worker(script, method, args.device, args.num_filters, steps)
        with closing(worker), as_in_a_run(args.device) as path:
            contenders: dict[str, timing.Contender] = {f"Avalanche's {method}, 64 images": worker}
            for draw, images in sizes:
                flags = "--num_filters", args.num_filters, "--batch_size", 32, "--minibatch_size", draw
                model = last_task(args.device, "--model", method, *flags)
                contenders[f"our {method}, {images} images"] = training(model, args.steps, path)
            timing.print_ratios(timing.interleave(contenders, args.seconds / len(METHODS)))


if __name__ == "__main__":
    main()
