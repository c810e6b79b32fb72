"""`python -m tests.zoo.run_on_mindspore FOLDER FAMILY...` saves each one's .ckpt and logits."""

import sys

import numpy as np

from tests.zoo.models import build, images, import_models


def main(folder, *families):
    import mindspore

    models = import_models(mindspore)
    for family in families:
        net = build(mindspore, models, family)
        mindspore.save_checkpoint(net, f"{folder}/{family}.ckpt")
        np.save(f"{folder}/{family}.npy", net(images(mindspore, family)).asnumpy())


if __name__ == "__main__":
    main(*sys.argv[1:])
