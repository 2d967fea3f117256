"""Resolve a ``cluster`` value to a profile."""

import os
import re
from pathlib import Path
from typing import Any

from platformdirs import user_config_path

from foldline.formats.toml import read_toml
from foldline.schemas.clusters import (
    BatchProfile,
    ClusterProfile,
    ClusterSettings,
    KubernetesProfile,
    LocalProfile,
    SchedulerProfile,
)
from foldline.schemas.errors import InputError, NotFoundError

SETTINGS_FILE_NAME = "foldline.toml"
PATH_KEYS = ("tls_ca", "tls_cert", "tls_key", "shared_directory")


def find_profile(cluster: Any, spec_directory: Path | None = None) -> ClusterProfile:
    """Return the profile that ``cluster`` stands for.

    Parameters
    ----------
    cluster
        A profile, a number of processes, a scheduler's address, or a profile's name. A name is looked up in
        ``$FOLDLINE_CONFIG``, or else in ``spec_directory``, the working directory and the user's configuration.
    spec_directory
        The directory of a job's spec.

    Examples
    --------
    >>> find_profile("4").max_size
    4
    """
    if isinstance(cluster, LocalProfile | SchedulerProfile | BatchProfile | KubernetesProfile):
        return cluster
    text = str(cluster).strip()
    if re.fullmatch(r"-?\d+", text):
        return LocalProfile.parse({"workers": text}, "cluster")
    if ":" in text:
        try:
            return SchedulerProfile.parse({"address": text})
        except InputError:
            raise InputError(f"{text!r} is not a scheduler's address", hint="write tls://HOST:PORT") from None

    profile_names: set[str] = set()
    for path in _list_settings_files(spec_directory):
        profiles = ClusterSettings.parse(read_toml(path), str(path)).clusters
        if text in profiles:
            return _resolve_paths(profiles[text], path.absolute().parent)
        profile_names.update(profiles)
    if profile_names:
        raise NotFoundError.from_choices("cluster profile", text, profile_names)
    hint = f"give a number of workers, a scheduler's address or a profile from {SETTINGS_FILE_NAME}"
    raise InputError(f"{text!r} is not a cluster", hint=hint)


def _list_settings_files(spec_directory: Path | None) -> list[Path]:
    if os.environ.get("FOLDLINE_CONFIG"):
        return [Path(os.environ["FOLDLINE_CONFIG"])]
    directories = filter(None, (spec_directory, Path.cwd(), user_config_path("foldline")))
    paths = [directory / SETTINGS_FILE_NAME for directory in directories]
    return [path for path in paths if path.exists()]


def _resolve_paths(profile: ClusterProfile, base_directory: Path) -> ClusterProfile:
    absolute_paths = {}
    for key in PATH_KEYS:
        path = getattr(profile, key, None)
        if path:
            absolute_paths[key] = str(base_directory / Path(path).expanduser())
    return profile.model_copy(update=absolute_paths)
