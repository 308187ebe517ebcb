"""Trains the embedded model, and rewrites model.onnx and samples/ beside this file."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

from models.inputs import Array
from models.recipes.torch_export import BATCH, strip_metadata

FOLDER = Path(__file__).parent
EPOCHS = 20
BATCH_SIZE = 64
SAMPLES = 8


def make_network() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1, bias=False),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(32 * 4 * 4, 32),
        nn.ReLU(),
        nn.Linear(32, 10),
    )


class Classifier(nn.Module):
    def __init__(self, layers: nn.Module) -> None:
        super().__init__()
        self.layers = layers

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        logits = self.layers(image)
        return logits.argmax(dim=1), logits.softmax(dim=1)


def train(network: nn.Module, images: Array, labels: Array) -> None:
    data = torch.utils.data.TensorDataset(torch.from_numpy(images), torch.from_numpy(labels))
    batches = torch.utils.data.DataLoader(data, BATCH_SIZE, shuffle=True, drop_last=True)
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, epochs=EPOCHS, steps_per_epoch=len(batches))
    for _ in range(EPOCHS):
        for image, label in batches:
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(image), label).backward()
            optimizer.step()
            schedule.step()


def export(network: nn.Module, example: Array, file: Path) -> None:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        torch.onnx.export(
            Classifier(network).eval(),
            (torch.from_numpy(example),),
            str(file),
            input_names=["image"],
            output_names=["digit", "probabilities"],
            dynamic_axes=dict.fromkeys(["image", "digit", "probabilities"], BATCH),
            opset_version=17,
            dynamo=False,
            do_constant_folding=False,  # Leaves BatchNormalization for Twinrun to fold.
        )
    proto = onnx.load(file)
    strip_metadata(proto)
    onnx.checker.check_model(proto, full_check=True)
    onnx.save(proto, file)


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The order of sums, and so the weights, would depend on the number of cores.
    digits = load_digits()
    images = (digits.images[:, np.newaxis] / 16).astype(np.float32)
    train_images, test_images, train_labels, test_labels = train_test_split(
        images, digits.target, test_size=0.2, stratify=digits.target, random_state=0
    )
    network = make_network()
    train(network, train_images, train_labels)
    file = FOLDER / "model.onnx"
    export(network, test_images[:SAMPLES], file)

    # The first held-out image of each of the first digits met, whatever the model makes of it.
    chosen = np.sort(np.unique(test_labels, return_index=True)[1])[:SAMPLES]
    samples = FOLDER / "samples"
    samples.mkdir(exist_ok=True)
    np.save(samples / "input_0.npy", test_images[chosen])
    (samples / "labels.txt").write_text(" ".join(map(str, test_labels[chosen])) + "\n")

    (predicted,) = onnxruntime.InferenceSession(file).run(["digit"], {"image": test_images})
    right = np.sum(predicted == test_labels)
    print(f"{file.stat().st_size} bytes; {right} of {len(test_labels)} held-out images right")
    print(f"samples: {test_labels[chosen]}, read as {predicted[chosen]}")


if __name__ == "__main__":
    main()
