"""What every section of a config shares."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

Count = Annotated[int, Field(ge=1, lt=2**63)]
Whole = Annotated[int, Field(ge=0, lt=2**63)]
Positive = Annotated[float, Field(gt=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]


def _holds_switch(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_switch, value))
    return isinstance(value, bool)


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _read_as_meant(cls, value: Any, info: ValidationInfo) -> Any:
        field = cls.model_fields[str(info.field_name)]
        if value is None and isinstance(field.default, Section | dict):
            return {}  # a heading whose keys are all commented out
        if value is None and field.default == ():
            return ()
        if _holds_switch(value) and field.annotation not in (bool, bool | None):
            raise ValueError(f"{str(value).lower()} is no value for this key; it is not a switch")
        return value

    @classmethod
    def descriptions(cls) -> dict[str, str]:
        """Returns each key's description. A subclass that only changes a default inherits it."""
        kinds = (kind for kind in reversed(cls.__mro__) if issubclass(kind, Section))
        fields = (item for kind in kinds for item in kind.model_fields.items())
        return {key: " ".join(f.description.split()) for key, f in fields if f.description}

    def with_defaults(self, **defaults: Any) -> Self:
        """Fills the keys that the user left out, where the default depends on other settings."""
        unset = {key: value for key, value in defaults.items() if key not in self.model_fields_set}
        return self.model_copy(update=unset)
