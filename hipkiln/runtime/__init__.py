"""What a generated dispatch module imports. Importing it must stay quick, so everything slow is imported late."""

from hipkiln.runtime.library import Library, NoRoute
from hipkiln.runtime.packaged import Packaged
from hipkiln.runtime.routes import Argument, Buffer, Formula, Launch, Route, Scalars
from hipkiln.runtime.tuned import Winners

__all__ = ["Argument", "Buffer", "Formula", "Launch", "Library", "NoRoute", "Packaged", "Route", "Scalars", "Winners"]
