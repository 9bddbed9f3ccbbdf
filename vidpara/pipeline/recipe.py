"""A description of a module that is built once its data is known."""

from dataclasses import dataclass, field
from typing import Any, Self

from vidpara.data import ParagraphDataModule
from vidpara.errors import SettingError
from vidpara.models import VidparaModule


@dataclass
class ModelRecipe:
    """Says how to build a module once its data is known.

    Attributes:
        class_path: The module's class, such as vidpara.MemoryParagraphCaptioner.
        preset: The settings to start from, when there is no init_from.
        init_from: A trained model to start from: a folder, a checkpoint, a zoo name or a hub id.
        init_args: Constructor arguments, which override the preset's or the trained model's.
    """

    class_path: type[VidparaModule]
    preset: str = "small"
    init_from: str | None = None
    init_args: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, module: Any = None, preset: str = "small", hparams: dict[str, Any] | None = None) -> Self:
        """Make the recipe for a stage given as ``(module class, preset, hparams)``."""
        if not (isinstance(module, type) and issubclass(module, VidparaModule)):
            raise SettingError(f"{module} is not a module that fit can build. Give an instance of it as the stage.")
        return cls(module, preset, init_args=hparams or {})

    def check(self) -> None:
        """Raise a `SettingError` for an unknown preset or argument, without reading any data."""
        if self.init_from is None:
            self.class_path.check_hparams(self.init_args, self.preset)
        else:  # `freeze` is an argument of adapt itself.
            self.class_path.check_hparams({name: value for name, value in self.init_args.items() if name != "freeze"})

    def build(self, data: ParagraphDataModule) -> tuple[VidparaModule, str]:
        """Return the module for `data`, and the fingerprint of the trained model that it starts from, if any."""
        if self.init_from is None:
            return self.class_path.for_data(data, self.preset, **self.init_args), ""
        adapts = hasattr(self.class_path, "adapt")
        strict = self.class_path.__module__.startswith("vidpara.")  # A subclass may add layers to its parent's.
        model: Any = self.class_path.from_pretrained(self.init_from, strict=strict, **{} if adapts else self.init_args)
        origin = model.fingerprint()
        if adapts:
            model = model.adapt(data, **self.init_args)
        model._given_settings = frozenset(self.init_args)
        return model, origin
