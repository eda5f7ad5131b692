"""How settings are validated, and those that every fit has."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Self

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
    def _explain(cls, error: ErrorDetails) -> str:
        key = str(error["loc"][0]) if error["loc"] else ""
        if error["type"] == "extra_forbidden":
            nearest = get_close_matches(key, cls.model_fields, n=1, cutoff=0)[0]
            return f"unknown setting {key!r} (the nearest is {nearest!r})"
        if error["type"] == "missing" and len(error["loc"]) == 1:
            return f"the setting {key!r} is required"
        reason = error["msg"].removeprefix("Value error, ").replace("Input should", "should")
        return f"{key} = {error['input']!r}: {reason}" if key else reason


class FitSettings(Settings):
    seed: int = Field(0, ge=0, description="Seed of every random choice.")
    max_iter: int | None = Field(None, ge=1, le=1_000_000, description="Stop after this many iterations.")
    tol: float | None = Field(
        None, ge=0, description="Stop when an iteration changes the error by less than this share. 0 never does."
    )
    memory_limit: Size | None = Field(
        None, description="Memory for the whole local job, such as 2GB. By default, what the machine or container has."
    )
    block_size: Size | None = Field(None, description="Data in one block, such as 16MB. By default it is planned.")
