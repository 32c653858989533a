"""`typedgrad devices`."""

from typedgrad.backends.devices import Device, survey
from typedgrad.rules.errors import DeviceError


def describe_devices() -> str:
    """A line for each device, and for each kind that has none, with the reason."""
    lines = []
    for kind, found in survey().items():
        if isinstance(found, DeviceError) or not found:
            lines.append(f"{kind:<9} none: {found or 'its driver lists no device'}")
            continue
        for device in found:
            name = kind if kind == "cpu" else f"{kind}:{device.index}"
            lines.append(f"{name:<9} {_describe(device)}")
    return "\n".join(lines)


def _describe(device: Device) -> str:
    try:
        parts = [device.name, f"{device.memory / 2**30:.1f} GiB"]
    except DeviceError as error:
        return f"cannot be opened: {error}"
    parts.append(" ".join(sorted({"f32", *device.features})))
    if device.capability is not None:
        parts.append("capability {}.{}".format(*device.capability))
    return ", ".join(parts)
