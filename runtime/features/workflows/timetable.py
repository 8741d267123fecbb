"""Cron's five fields: checking them, and telling when they next match."""

from datetime import datetime

_EXAMPLE = 'Give minute, hour, day, month and weekday, such as "30 6 * * 1-5".'
_LONGEST = 200


def five_fields(text: str) -> str:
    """The schedule as cron takes it, with `@daily` and its like spelt out. Raises ValueError if it is none."""
    from cronsim import CronSimError
    from crontab import SPECIALS, CronSlices

    text = " ".join(text.split())
    if text.startswith("@"):
        text = SPECIALS.get(text[1:].lower(), text)
    if len(text.split()) != 5 or len(text) > _LONGEST:
        raise ValueError(f"{text!r:.40} is not five fields. {_EXAMPLE}")
    try:
        next_time(text)
        CronSlices(text)  # cronsim also takes forms that cron does not, such as L for the last day.
    except StopIteration:
        raise ValueError(f"{text!r} never comes.") from None
    except (CronSimError, ValueError, KeyError) as error:
        raise ValueError(f"cron cannot use {text!r} ({error.args[0].lower()}). {_EXAMPLE}") from None
    return text


def next_time(cron: str) -> datetime:
    """In local time, by the rules of Debian's cron."""
    from cronsim import CronSim

    return next(CronSim(cron, datetime.now()))
