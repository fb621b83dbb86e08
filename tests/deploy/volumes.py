"""Volumes, with the owners, modes and links that a kubelet gives them."""

import base64
import os
import shutil
import tempfile
from pathlib import Path


def contents(kubectl, kind, name):
    """The keys of a ConfigMap or a Secret, or None if there is none."""
    found = kubectl.get(kind, name)
    decode = base64.b64decode if kind == "secret" else str.encode
    return found and {key: decode(value) for key, value in found["data"].items()}


def prepare(kubectl, volume, folder, group):
    """Make the volume, or bring it up to date. `group` is the pod's `fsGroup`, if any."""
    if not folder.exists():
        folder.mkdir(parents=True)
        os.chown(folder, 0, group or 0)
        mode = 0o755 if "persistentVolumeClaim" in volume else 0o777
        folder.chmod(mode | 0o2070 if group else mode)
    match volume:
        case {"configMap": source}:
            _project(contents(kubectl, "configmap", source["name"]), source, folder)
        case {"secret": source}:
            _project(contents(kubectl, "secret", source["secretName"]), source, folder)
        case _:
            assert "emptyDir" in volume or "persistentVolumeClaim" in volume


def _project(keys, source, folder):
    """Each name is a link through `..data`, and one rename replaces them all."""
    files = {item["path"]: keys[item["key"]] for item in source.get("items", ())} or keys
    data, draft = folder / "..data", folder / "..data_tmp"
    old, new = data.resolve(), Path(tempfile.mkdtemp(prefix="..", dir=folder))
    new.chmod(0o2755)
    for name, content in files.items():
        (new / name).write_bytes(content)
        (new / name).chmod(source["defaultMode"] | 0o440)
    draft.symlink_to(new.name)
    draft.replace(data)
    for name in files:
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    if old != data:
        shutil.rmtree(old)
