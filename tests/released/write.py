"""Stores a release's public names, and files that it wrote, in a folder named for its version.

    PYTHONPATH=RELEASE:. python -P -m tests.released.write tests/released/VERSION

A folder is never written again: the tests hold every later version to it.
"""

import json
import pickle
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

import typedgrad as tg
from tests.released import names, samples


def write_table(path, table):
    rows = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in table.items())
    path.write_text("{\n" + ",\n".join(rows) + "\n}\n")


def main(folder):
    folder.mkdir()
    write_table(folder / "names.json", names.public_names())
    objects = samples.objects()
    with zipfile.ZipFile(folder / "files.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        with tempfile.TemporaryDirectory() as temporary:
            files, expected = Path(temporary), {}
            states = {}
            for name in [*samples.OPTIMIZERS, *samples.SCHEDULES]:
                saved = objects[name][1]
                states[name] = {"own": saved.state_dict()}
                if name in samples.SCHEDULES:
                    states[name]["optimizer"] = saved.optimizer.state_dict()
                else:
                    states[name]["weights"] = [g["params"][0] for g in saved.param_groups]
            tg.save(states | {"Net": objects["Net"][1].state_dict()}, files / "states.safetensors")
            tg.save(samples.variables(), files / "variables.safetensors")
            for name, (use, *arguments) in objects.items():
                stored = pickle.dumps(arguments)
                archive.writestr(f"{name}.pickle", stored)
                expected[name] = samples.numbers(use(*pickle.loads(stored)))
            samples.new_trainer(files / "run").run(1)
            shutil.copy(files / "run/snapshot.safetensors", files)
            expected["Trainer"] = [record["loss"] for record in samples.new_trainer(None).run(3)]
            for path in files.glob("*.safetensors"):
                archive.write(path, path.name)
        archive.writestr("expected.json", json.dumps(expected))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
