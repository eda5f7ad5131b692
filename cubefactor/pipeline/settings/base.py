"""How settings are validated, and those that every fit has."""

import reprlib
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar, Self, get_args

from pydantic import BaseModel, BeforeValidator, ByteSize, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from cubefactor.errors import InputError

MAX_RANK = 1024


class _PathMark:
    """Marks a field whose value is a path or URL, which a configuration file gives relative to itself."""


PATH = _PathMark()
Location = Annotated[
    str, BeforeValidator(lambda path: path.__fspath__() if hasattr(path, "__fspath__") else path), PATH
]
Rank = Annotated[int, Field(ge=1, le=MAX_RANK)]
Size = Annotated[ByteSize, Field(gt=0)]


def _marked(annotation: Any) -> bool:
    return annotation is PATH or any(map(_marked, get_args(annotation)))


class Plain(str):
    """Text that was typed without quotes, and so may stand for a number or a truth value."""


class Settings(BaseModel):
    """A field with a description becomes a flag and a configuration key."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, where None stands for the default. An InputError names each key at fault."""
        try:
            return cls.model_validate({key: value for key, value in values.items() if value is not None})
        except ValidationError as error:
            raise InputError("; ".join(dict.fromkeys(map(cls._explain, error.errors())))) from None

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Self:
        """Validate those of `values` that are settings of this kind, such as a function's arguments."""
        return cls.parse({key: value for key, value in values.items() if key in cls.model_fields})

    @classmethod
    def path_keys(cls) -> list[str]:
        """The settings that name files. PATH may mark the field, or one member of its union."""
        return [key for key, field in cls.model_fields.items() if PATH in field.metadata or _marked(field.annotation)]

    def public(self, exclude: Iterable[str] = ()) -> dict[str, Any]:
        """The settings as JSON, without what in a URL could be a secret."""
        from cubefactor.io.files import shown

        values = self.model_dump(mode="json", exclude=set(exclude), exclude_none=True)
        return {key: shown(value) if isinstance(value, str) else value for key, value in values.items()}

    @classmethod
    def _explain(cls, error: ErrorDetails) -> str:
        key = str(error["loc"][0]) if error["loc"] else ""
        if error["type"] == "extra_forbidden":
            nearest = get_close_matches(key, cls.model_fields, n=1, cutoff=0)[0]
            return f"unknown setting {key!r} (the nearest is {nearest!r})"
        if error["type"] == "missing" and len(error["loc"]) == 1:
            return f"the setting {key!r} is required"
        reason = error["msg"].removeprefix("Value error, ").replace("Input should", "should")
        return f"{key} = {reprlib.repr(error['input'])}: {reason}" if key else reason


class FitSettings(Settings):
    incidental: ClassVar[frozenset[str]] = frozenset({"memory_limit", "block_size"})  # say how, not what, to compute

    seed: int = Field(0, ge=0, description="Seed of every random choice.")
    max_iter: int | None = Field(None, ge=1, le=1_000_000, description="Stop after this many iterations.")
    tol: float | None = Field(
        None, ge=0, description="Stop when an iteration changes the error by less than this share. 0 never does."
    )
    memory_limit: Size | None = Field(
        None, description="Memory for the whole local job, such as 2GB. By default, what the machine or container has."
    )
    block_size: Size | None = Field(None, description="Data in one block, such as 16MB. By default it is planned.")

    def shaping(self) -> dict[str, Any]:
        """The settings that shape the result. A job is resumed, or skipped as done, only while these stay the same."""
        return self.public(exclude=self.incidental)
