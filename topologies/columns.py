"""The options that select the columns of an edge list or a contact file."""

from typing import Annotated

from pydantic import Field

_USAGE = "by name or number. Unset: inferred."
SourceColumn = Annotated[str | None, Field(description=f"The first node's column, {_USAGE}")]
TargetColumn = Annotated[str | None, Field(description=f"The second node's column, {_USAGE}")]
TimeColumn = Annotated[str | None, Field(description=f"The column of seconds, {_USAGE}")]
