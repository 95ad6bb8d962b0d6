"""Builds a PyTorch model and writes it as ONNX, with its batch norms, its dropouts and its modules' names.

The one argument is the request, as JSON. Each line of standard output is a report, as JSON: a stage that has begun, the
error that ended it, or the files that the model was made from. python.rs is the other side.
"""

from __future__ import annotations

import importlib
import inspect
import io
import json
import os
import sys
import sysconfig
import traceback
import types
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

# Tried in turn on a model that does not say what it takes.
USUAL_SIDES = [224, 32, 28, 64, 96, 128, 227, 256, 299, 384, 48, 16]
METADATA_KEY = "cnn-tui-source"

request = json.loads(sys.argv.pop())
# Whatever the model's own code prints must not be taken for a report.
reports = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
opened: set[str] = set()


class Misfit(Exception):
    """A fault of the request, for which a traceback would say nothing."""


def report(**fields: object) -> None:
    print(json.dumps(fields), file=reports, flush=True)


def note_opened(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and isinstance(arguments[0], str) and arguments[2] & os.O_ACCMODE == os.O_RDONLY:
        opened.add(os.path.abspath(arguments[0]))


def import_file(path: Path) -> types.ModuleType:
    """As a member of its package, if it is in one, so that its relative imports work."""
    root, name = path.parent, path.stem
    while (root / "__init__.py").exists() and root != root.parent:
        root, name = root.parent, f"{root.name}.{name}"
    sys.path[:0] = [str(root), str(path.parent), os.getcwd()]
    # Bytecode is dated to the second, so a file saved twice within one could run as it was before.
    sys.dont_write_bytecode = True
    module = types.ModuleType(name)
    module.__file__ = str(path)
    module.__package__ = name.rpartition(".")[0]
    if module.__package__:
        importlib.import_module(module.__package__)
    sys.modules[name] = module
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), module.__dict__)
    return module


def find_builder() -> Callable[..., Any]:
    name, is_pretrained = request["name"], request["pretrained"]
    if request["library"] == "timm":
        import timm

        return lambda **options: timm.create_model(name, pretrained=is_pretrained, **options)
    if request["library"] == "torchvision":
        import torchvision

        weights = "DEFAULT" if is_pretrained else None
        return lambda **options: torchvision.models.get_model(name, weights=weights, **options)
    module = import_file(Path(request["file"]))
    if not hasattr(module, name):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        raise Misfit(f"it has no {name}; it defines {', '.join(own) or 'nothing'}")
    found = getattr(module, name)
    return (lambda: found) if isinstance(found, torch.nn.Module) else found


def build(builder: Callable[..., Any], seed: int, **options: int) -> torch.nn.Module:
    torch.manual_seed(seed)
    model = builder(**options)
    if not isinstance(model, torch.nn.Module):
        raise Misfit(f"{request['name']} gives a {type(model).__name__}, not an nn.Module")
    while isinstance(model, torch.nn.DataParallel) or hasattr(model, "_orig_mod"):
        model = model.module if isinstance(model, torch.nn.DataParallel) else model._orig_mod
    return model.cpu().float().eval()


def read_tensors(path: str) -> dict[str, Any]:
    """The checkpoint comes as safetensors of single floats, so no pickle is ever loaded here."""
    with open(path, "rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        values = torch.frombuffer(bytearray(file.read()), dtype=torch.float32)
    del header["__metadata__"]
    tensors = {}
    for name, entry in header.items():
        start, end = entry["data_offsets"]
        tensors[name] = values[start // 4 : end // 4].reshape(entry["shape"])
    return tensors


def without_prefix(tensors: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """A wrapper, such as DataParallel or a Lightning module, puts its own name for the model before each of them."""
    for key in sorted(tensors, key=len):
        prefix = key[: -len(names[0])]
        if key.endswith(names[0]) and prefix.endswith(".") and names[0] not in tensors:
            inner = {name[len(prefix) :]: value for name, value in tensors.items() if name.startswith(prefix)}
            if all(name in inner for name in names):
                return inner
    return tensors


def with_checkpoint(model: torch.nn.Module, builder: Callable[..., Any]) -> torch.nn.Module:
    own = {name: value for name, value in model.state_dict().items() if value.is_floating_point()}
    tensors = without_prefix(read_tensors(request["checkpoint"]), list(own))
    resized = [name for name in own if name in tensors and tensors[name].shape != own[name].shape]
    if request["library"] and resized:
        model = build(builder, 0, num_classes=len(tensors[resized[-1]]))
    whole_numbers = {name: value for name, value in model.state_dict().items() if name not in own}
    try:
        model.load_state_dict({**tensors, **whole_numbers})
    except RuntimeError as error:
        raise Misfit("\n".join(line[:300] for line in str(error).splitlines()[:8])) from None
    return model


def random_share(model: torch.nn.Module, builder: Callable[..., Any]) -> float:
    """Of its weights, those that another seed changes. The model's own code may have loaded the others."""
    pairs = zip(model.parameters(), build(builder, 1).parameters())  # noqa: B905
    changed = sum(first.numel() for first, second in pairs if not torch.equal(first, second))
    return changed / max(1, sum(each.numel() for each in model.parameters()))


def published(model: torch.nn.Module) -> dict[str, Any]:
    """What a library says of the pictures that its model takes, and of its classes."""
    if request["library"] == "timm":
        import timm.data

        config = timm.data.resolve_model_data_config(model)
        names = model.pretrained_cfg.get("label_names")
        subset = timm.data.infer_imagenet_subset(model)
        if subset and not names:
            names = [name.split(",")[0] for name in timm.data.ImageNetInfo(subset).label_descriptions()]
        crop = None if config.get("crop_mode") == "squash" else min(1.0, config["crop_pct"])
        preprocessing = {"mean": config["mean"], "std": config["std"], "crop": crop}
        return {"input": config["input_size"], "preprocessing": preprocessing, "classes": names}
    if request["library"] == "torchvision":
        import torchvision

        weights = torchvision.models.get_model_weights(request["name"]).DEFAULT
        transform = weights.transforms()
        if hasattr(transform, "crop_size"):
            side = transform.crop_size[0]
            preprocessing = {"mean": transform.mean, "std": transform.std, "crop": side / transform.resize_size[0]}
            return {"input": [3, side, side], "preprocessing": preprocessing, "classes": weights.meta["categories"]}
    return {}


def fitting_input(model: torch.nn.Module, own: list[int] | None) -> torch.Tensor:
    """A picture of the size asked for, else of the model's own, else of the first usual size that goes through."""
    convolutions = [module for module in model.modules() if isinstance(module, torch.nn.Conv2d)]
    channels = [convolutions[0].in_channels] if convolutions else []
    shapes = [request["input"], own] if own else [request["input"]]
    if not request["input"]:
        shapes += [[count, side, side] for count in dict.fromkeys([*channels, 3, 1]) for side in USUAL_SIDES]
    elif channels:
        shapes.append([channels[0], *request["input"][1:]])
    errors = []
    for shape in filter(None, shapes):
        try:
            picture = torch.randn(1, *shape)
            scores = model(picture)
            # A reshape to fixed features may turn a picture that is too large into several.
            if isinstance(scores, torch.Tensor) and scores.dim() == 2 and len(scores) != 1:
                raise Misfit(f"one picture of {'x'.join(map(str, shape))} gives {len(scores)} rows of scores")
            return picture
        except Exception as error:
            errors.append(error)
    raise errors[0]


def export(model: torch.nn.Module, picture: torch.Tensor) -> bytes:
    # An exporter leaves out a dropout that is not training.
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.train()
    options: dict[str, Any] = {"do_constant_folding": False, "training": torch.onnx.TrainingMode.PRESERVE}
    if "dynamo" in inspect.signature(torch.onnx.export).parameters:
        options["dynamo"] = False
    # The exporter wants the onnx package only to add custom functions, and most installations lack it.
    for name, helpers in list(sys.modules.items()):
        if name.startswith("torch.onnx.") and name.endswith(".onnx_proto_utils"):
            vars(helpers)["_add_onnxscript_fn"] = lambda exported, _: exported
    file = io.BytesIO()
    torch.onnx.export(model, (picture,), file, **options)
    return file.getvalue()


def field(number: int, payload: bytes) -> bytes:
    """In protobuf, where a field may simply be appended to its message."""
    head = bytearray([number << 3 | 2])
    length = len(payload)
    while length >= 0x80:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length]) + payload


def is_users(file: str) -> bool:
    """Whether it is a file of neither Python, nor a library, nor this script."""
    foreign = [Path(sysconfig.get_path("stdlib")), Path(__file__).parent, Path("/proc"), Path("/sys")]
    is_foreign = "-packages/" in file or any(folder in Path(file).parents for folder in foreign)
    return not is_foreign and os.path.isfile(file) and not file.endswith(".pyc")


def sources() -> dict[str, list[str]]:
    """The user's own files that were read, and those that tell the libraries' versions."""
    own = set()
    if request["file"]:
        homes = [Path(request["file"]).parent, Path.cwd()]
        own = {file for file in opened if any(home in Path(file).parents for home in homes)}
        own |= {vars(module).get("__file__") or "" for module in list(sys.modules.values()) if inspect.ismodule(module)}
    versions = [sys.modules.get(f"{library}.version") for library in ["torch", "torchvision", "timm"]]
    return {
        "own": sorted(filter(is_users, own)),
        "libraries": [module.__file__ for module in versions if module and module.__file__],
    }


def main() -> None:
    sys.addaudithook(note_opened)
    report(stage="import")
    builder = find_builder()
    report(stage="download" if request["pretrained"] else "build")
    model = build(builder, 0)
    source = published(model)
    if request["checkpoint"]:
        report(stage="weights")
        model = with_checkpoint(model, builder)
    is_loaded = request["checkpoint"] or request["pretrained"]
    source["random_share"] = 0.0 if is_loaded else 1.0 if request["library"] else random_share(model, builder)
    if not request["pretrained"]:
        source.pop("classes", None)
    report(stage="input")
    with torch.no_grad():
        own = source.pop("input", None)
        picture = fitting_input(model, own)
        source["is_input_guessed"] = not own and not request["input"]
        report(stage="export")
        exported = export(model, picture)
    metadata = field(14, field(1, METADATA_KEY.encode()) + field(2, json.dumps(source).encode()))
    Path(request["output"]).write_bytes(exported + metadata)
    report(**sources())


warnings.simplefilter("ignore")
try:
    report(stage="torch")
    import torch

    main()
except Misfit as misfit:
    report(error=str(misfit))
except (Exception, SystemExit) as error:
    # The user's own lines tell more than a library's, however deep those go.
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users(frame.filename)]
    lines = traceback.format_list(frames[-4:]) + traceback.format_exception_only(type(error), error)
    report(error="".join(lines)[:3000].rstrip())
