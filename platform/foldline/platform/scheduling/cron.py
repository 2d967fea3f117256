"""Cron expressions in a time zone."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from foldline.schemas.errors import InputError

SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


def normalize_expression(expression: str) -> str:
    """Return a cron ``expression`` or shorthand as five fields, or raise ``InputError`` if it is never due."""
    fields = SHORTHANDS.get(expression.strip(), expression).split()
    if len(fields) != 5:
        raise InputError(f"`cron` needs five fields (minute, hour, day, month, weekday), not {expression!r}")
    try:
        next(CronSim(" ".join(fields), datetime.now(UTC)))
    except (CronSimError, StopIteration) as error:
        raise InputError(
            f"{expression!r} cannot be used as `cron`: {str(error).lower() or 'it is never due'}"
        ) from None
    return " ".join(fields)


def validate_timezone(name: str) -> None:
    """Raise ``InputError`` unless ``name`` is in the time zone database."""
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InputError(f"{name!r} is not a time zone", hint="name one such as Europe/Paris") from None


def find_next_tick(expression: str, timezone: str, after: datetime) -> datetime:
    """Return the first time later than ``after`` that matches ``expression`` in ``timezone``.

    A time that daylight saving skips is due when the clocks have changed, and one that it repeats is due once.

    >>> find_next_tick("30 2 * * *", "Europe/Paris", datetime(2026, 3, 28, 12, tzinfo=UTC)).isoformat()
    '2026-03-29T03:00:00+02:00'
    """
    ticks = CronSim(expression, after.astimezone(ZoneInfo(timezone)))
    # In a repeated hour, cronsim may yield the first occurrence, which is already in the past.
    return next(tick for tick in ticks if tick.timestamp() > after.timestamp())
