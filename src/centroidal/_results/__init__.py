"""What all results share: how they print, pickle, and pass through JAX."""

from ._base import Result
from ._display import Summary, as_text, by_column
from ._pickles import stored

__all__ = ["Result", "Summary", "as_text", "by_column", "stored"]
