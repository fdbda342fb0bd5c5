"""What the models of both kinds of file share."""

from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, model_validator


def doc(default: Any, description: str) -> Any:
    """A field with a description for the reference and editors. A default in text is parsed as a user's would be."""
    return Field(default, description=description, validate_default=isinstance(default, str) and default != "")


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    short_form: ClassVar[str] = ""  # the field that a lone value stands for

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, value: Any) -> Any:
        """Expands the short form. A field with nothing after it counts as not set."""
        if value is None:
            return {}
        if isinstance(value, dict):
            return {name: item for name, item in value.items() if item is not None or not cls._needs_value(name)}
        if cls.short_form and not isinstance(value, cls):
            return {cls.short_form: value}
        return value

    @classmethod
    def _needs_value(cls, name: str) -> bool:
        return name in cls.model_fields and cls.model_fields[name].default is not None
