"""Form fields that read what people mean, and the way from a service's refusal to its field."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django import forms

from common import formatting
from common.api import LATEST_MOMENT
from common.errors import Forbidden, Refused
from common.numbers import read_number


class NumberField(forms.DecimalField):
    """A Decimal. The box is plain text, since a browser's number box throws away what it can't read."""

    widget = forms.TextInput(attrs={"inputmode": "decimal", "autocomplete": "off"})
    default_error_messages = {"invalid": "Enter a number, such as 12.5."}
    is_percent = False

    def to_python(self, value: Any) -> Any:
        if value is None or not str(value).strip():
            return None
        try:
            return read_number(str(value), percent=self.is_percent)
        except ValueError:
            raise forms.ValidationError(self.error_messages["invalid"], code="invalid") from None


class PercentField(NumberField):
    """A Decimal from 0 to 100."""

    default_error_messages = {
        "invalid": "Enter a percent, such as 12.5.",
        "min_value": "A percent can't be below %(limit_value)s.",
        "max_value": "A percent can't be above %(limit_value)s.",
    }
    is_percent = True

    def __init__(self, *, min_value: int = 0, max_value: int = 100, **options: Any) -> None:
        super().__init__(min_value=min_value, max_value=max_value, **options)


class WholeNumberField(NumberField):
    """An int."""

    default_error_messages = {"invalid": "Enter a whole number, such as 8."}

    def clean(self, value: Any) -> int | None:
        amount = super().clean(value)
        if amount is not None and amount % 1:
            raise forms.ValidationError(self.error_messages["invalid"], code="invalid")
        return None if amount is None else int(amount)


class LocalMomentField(forms.DateTimeField):
    """A date and time in the reader's zone outside, seconds since the epoch inside."""

    widget = forms.DateTimeInput(attrs={"type": "datetime-local"}, format="%Y-%m-%dT%H:%M")

    def prepare_value(self, value: Any) -> Any:
        return super().prepare_value(formatting.local_time(value) if isinstance(value, int) else value)

    def clean(self, value: Any) -> int | None:
        out_of_range = forms.ValidationError("Enter a time between the years 1970 and 3000.")
        try:
            time = super().clean(value)
        except OverflowError:
            raise out_of_range from None
        if time is None:
            return None
        if not 0 <= time.timestamp() < LATEST_MOMENT:
            raise out_of_range
        return int(time.timestamp())


@contextmanager
def refusals_on(form: forms.BaseForm) -> Iterator[None]:
    """Shows a service's refusal beside the field that it names. Forbidden still gives the 403 page."""
    try:
        yield
    except Forbidden:
        raise
    except Refused as refusal:
        form.add_error(refusal.field if refusal.field in form.fields else None, refusal.message)
