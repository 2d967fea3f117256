"""Find feature families by name: foldline's own, and those of the ``foldline.families`` entry point."""

import re
from collections.abc import Collection, Iterator, Sequence

from foldline.schemas.errors import InputError, NotFoundError
from foldline.schemas.families import DECLARED_FAMILIES, Extractor, Family, ParameterValue
from foldline.schemas.user_features import USER_FAMILY_PREFIX

ENTRY_POINT_GROUP = "foldline.families"

FeatureSpecs = str | Sequence[str | Extractor]
"""Extractors as users specify them: ``"aac,cksaap:gap=3"``, or a list of such strings and extractors."""

_SPEC_SEPARATOR = re.compile(r",(?!\s*\w+=)")  # a comma before NAME= continues the same family's parameters
_ARGUMENT_SEPARATOR = re.compile(r"[:,]\s*(?=\w+=)")


def iter_families() -> Iterator[Family]:
    """Yield every installed family. Modules are imported as they are reached, so a look-up loads only what it needs."""
    from foldline.features.embeddings import esm2

    yield from esm2.FAMILIES

    from foldline.features import descriptors

    yield from descriptors.FAMILIES

    from foldline.features.annotations import families as annotation_families

    yield from annotation_families.FAMILIES

    from importlib.metadata import entry_points

    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        yield entry_point.load()


def get_family(name: str, user_features: Collection[str] = ()) -> Family:
    """Look up a family: an installed one, a user's feature table, or one that this process has declared.

    Parameters
    ----------
    name
        The family's name. Case is ignored, and ``_`` equals ``-``. ``user-NAME`` is the user's table ``NAME``.
    user_features
        The names of a dataset's feature tables, which may then be given without ``user-``.

    Returns
    -------
    Family
        The family.
    """
    normalized_name = _normalize_name(name)
    installed_names = []
    for family in iter_families():
        if _normalize_name(family.name) == normalized_name:
            return family
        installed_names.append(family.name)
    for family in list(DECLARED_FAMILIES.values()):
        if _normalize_name(family.name) == normalized_name:
            return family
    if normalized_name.startswith(USER_FAMILY_PREFIX) or normalized_name in map(_normalize_name, user_features):
        from foldline.features.user_features import create_user_family

        return create_user_family(normalized_name.removeprefix(USER_FAMILY_PREFIX).replace("-", "_"))
    raise NotFoundError.from_choices("feature family", name, [*installed_names, *user_features])


def parse_features(features: FeatureSpecs, user_features: Collection[str] = ()) -> list[Extractor]:
    """Parse the features that a user requested.

    Parameters
    ----------
    features
        Families separated by commas, each followed by any ``:parameter=value``; or a list of those and extractors.
    user_features
        The names of the dataset's feature tables, if the dataset is known.

    Returns
    -------
    list of Extractor
        The distinct extractors, in order.

    Examples
    --------
    >>> [extractor.spec for extractor in parse_features("AAC, cksaap:gap=3, aac")]
    ['aac', 'cksaap:gap=3']
    """
    extractors: list[Extractor] = []
    for item in [features] if isinstance(features, str) else features:
        if isinstance(item, Extractor):
            extractors.append(item)
        else:
            extractors += [_parse_spec(spec, user_features) for spec in _SPEC_SEPARATOR.split(item) if spec.strip()]
    if not extractors:
        raise InputError("no feature family is named", hint="`foldline features` lists them")
    return list({extractor.key: extractor for extractor in extractors}.values())


def _normalize_name(name: str) -> str:
    return name.strip().lower().replace("_", "-")


def _parse_spec(spec: str, user_features: Collection[str]) -> Extractor:
    name, _, argument_text = spec.strip().partition(":")
    family = get_family(name, user_features)
    arguments: dict[str, ParameterValue] = {}
    for argument in filter(None, _ARGUMENT_SEPARATOR.split(argument_text)):
        keyword_match = re.fullmatch(r"(\w+)=(.*)", argument)
        if keyword_match:
            arguments[keyword_match[1].lower()] = keyword_match[2]
        else:  # a bare value, as in esm2:35M, sets the first parameter
            arguments[next(iter(family.parameters), argument)] = argument
    return family.bind(**arguments)
