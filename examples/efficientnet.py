"""Name what a picture shows, with EfficientNet-B0, EfficientNet-Lite0 or ResNet-18.

python examples/efficientnet.py cat.jpg
python examples/efficientnet.py cat.jpg --model lite0 --weights FILE --classes FILE
python examples/efficientnet.py cat.jpg --fine-tune FOLDER --save pets.safetensors
"""

import argparse
import json
from pathlib import Path

import common
import typedgrad as tg
from convnets import EfficientNet, ResNet18, Style, timm_key
from typedgrad import CPU, D2, D4, Variable, f32, nn, optim, u8

HUB = {
    "b0": "timm/efficientnet_b0.ra_in1k",
    "lite0": "timm/tf_efficientnet_lite0.in1k",
    "resnet18": "timm/resnet18.a1_in1k",
}
IMAGENET = [[123.675, 116.28, 103.53], [58.395, 57.12, 57.375]]  # Mean and deviation.
LITE = [[127.0] * 3, [128.0] * 3]


class Classifier:
    """A network with its weights, and the way that it needs its pictures prepared."""

    def __init__(
        self, name: str, weights: Path, tensorflow: bool | None, device: tg.Device
    ) -> None:
        stored = tg.load(weights)
        state = {timm_key(key): x for key, x in stored.items()}
        # Files that `save` wrote say how they were trained. For others, the names tell.
        marker = state.pop("from_tensorflow", None)
        usual = name == "lite0" or "_fc.weight" in stored if marker is None else bool(marker.item())
        self.from_tensorflow = usual if tensorflow is None else tensorflow
        self.head_name = "fc" if name == "resnet18" else "classifier"
        bias = state.get(f"{self.head_name}.bias")
        self.classes = 1000 if bias is None else bias.size
        self.name, self.device = name, device
        self.net = self._new_net()
        common.load_weights(self.net, state, weights)
        levels = LITE if name == "lite0" and self.from_tensorflow else IMAGENET
        self.levels = tg.variable(levels, f32, device=device).reshape(2, 3, 1, 1)

    def _new_net(self) -> ResNet18 | EfficientNet:
        if self.name == "resnet18":
            return ResNet18(self.classes, self.device).eval()
        style = Style(self.name == "lite0", self.from_tensorflow, self.device)
        return EfficientNet(self.classes, style).eval()

    def prepare(self, pictures: Variable[u8, D4, CPU]) -> Variable[f32, D4]:
        centres = pictures[:, :, 16:240, 16:240].to(self.device).astype(f32)
        return (centres - self.levels[0]) / self.levels[1]

    def chances(self, pictures: Variable[u8, D4, CPU]) -> Variable[f32, D2]:
        with tg.no_grad():
            return tg.softmax(self.net(self.prepare(pictures)))

    def fine_tune(self, pictures: tg.data.ImageFolder, epochs: int) -> None:
        """Train a new last layer. The others stay as they are, so each picture is read once."""
        device, rows, labels = self.device, [], []
        with tg.no_grad():
            for x, y in tg.train.progress(tg.data.loader(pictures, batch_size=16), "reading"):
                rows.append(self.net.features(self.prepare(x)))
                labels.append(y.to(device))
        batches = tg.data.batches(tg.concat(rows), tg.concat(labels), batch_size=32, shuffle=True)
        head = nn.Linear(rows[0].shape[1], len(pictures.classes), device=device)
        optimizer = optim.AdamW(head.parameters(), lr=3e-3)
        metrics, log = tg.train.Metrics(), tg.train.Log()
        for epoch in range(1, epochs + 1):
            for features, y in batches:
                scores = head(features)
                loss = tg.cross_entropy(scores, y)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                metrics.add(len(y), loss=loss, training_accuracy=tg.accuracy(scores, y))
            log.write(epoch=epoch, **metrics.means())
        state = self.net.state_dict()
        state.update({f"{self.head_name}.{key}": x for key, x in head.state_dict().items()})
        self.classes = len(pictures.classes)
        self.net = self._new_net()
        self.net.load_state_dict(state)

    def save(self, path: Path) -> None:
        tg.save({**self.net.state_dict(), "from_tensorflow": self.from_tensorflow}, path)


def names_beside(weights: Path) -> Path:
    return weights.with_suffix(".classes.txt")


def class_names(given: Path | None, weights: Path, picture: Path) -> list[str]:
    """From a file that is named, or lies near the weights or the picture; or else from the hub."""
    near = [names_beside(weights), *(up / "classes.tsv" for up in picture.absolute().parents[:2])]
    if path := given or next(filter(Path.is_file, near), None):
        lines = path.read_text("utf-8", errors="replace").splitlines()
        return [line.split("\t")[-1] for line in lines if line.strip()]
    labels = json.loads(common.download("microsoft/resnet-50", "config.json").read_bytes())
    return [labels["id2label"][str(number)] for number in range(1000)]


def main() -> None:
    parser = common.options(__doc__)
    add = parser.add_argument
    add("image", type=Path)
    add("--model", choices=list(HUB), default="b0")
    add("--weights", type=Path, help="of timm or efficientnet-pytorch (default: from the hub)")
    add("--classes", type=Path, help="a file with a name on each line")
    add("--tensorflow", action=argparse.BooleanOptionalAction, help="whether it made the weights")
    add("--fine-tune", type=Path, metavar="FOLDER", help="with a folder of pictures for each class")
    add("--epochs", type=common.positive, default=20, help="of fine-tuning")
    add("--save", type=Path, help="where to write the weights, and beside them the class names")
    args = parser.parse_args()
    device, picture = common.start(args), tg.data.read_image(args.image, 256)
    folder = tg.data.ImageFolder(args.fine_tune, 256) if args.fine_tune else None
    weights = args.weights or common.download(HUB[args.model], "model.safetensors")
    classifier = Classifier(args.model, weights, args.tensorflow, device)
    if folder is not None:
        classifier.fine_tune(folder, 5 if args.quick else args.epochs)
    names = class_names(args.classes, weights, args.image) if folder is None else folder.classes
    if len(names) != classifier.classes:
        raise common.BadInput(
            f"{weights} has {classifier.classes} classes, but there are {len(names)} names; "
            "pass theirs with --classes"
        )
    if args.save:
        classifier.save(args.save)
        names_beside(args.save).write_text("".join(f"{name}\n" for name in names), "utf-8")

    chances, best = tg.topk(classifier.chances(picture[None])[0].to(CPU()), min(5, len(names)))
    for chance, number in zip(chances.numpy(), best.numpy(), strict=True):
        print(f"{chance:.2f}  {number:3}  {names[number]}")


if __name__ == "__main__":
    common.run(main)
