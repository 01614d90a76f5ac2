"""What real ads are like, as a bundle measures them. `adsight-train calibrate` writes this into the bundle."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from adsight.bundle import NORMS_FILE
from adsight.explain.fidelity import FidelityModel


@dataclass(frozen=True)
class Norm:
    limit: float
    """Few real ads are worse than this."""
    typical: float


@dataclass(frozen=True)
class Norms:
    thresholds: dict[str, float]
    gating: list[str]
    """The rules that stop more faulty ads than sound ones."""
    measures: dict[str, Norm]
    noise: dict[str, float]
    fidelity: FidelityModel
    defects: dict[str, Any] | None = None
    """The fields of each defect's detector, if the bundle has its own."""

    def write(self, folder: Path) -> None:
        fields = {**vars(self), "fidelity": {"weights": self.fidelity.weights, "biases": self.fidelity.biases}}
        (folder / NORMS_FILE).write_text(json.dumps(fields, default=vars, allow_nan=False) + "\n")

    @classmethod
    def read(cls, folder: Path) -> "Norms":
        fields = json.loads((folder / NORMS_FILE).read_bytes())
        measures = {name: Norm(**norm) for name, norm in fields["measures"].items()}
        return cls(**{**fields, "measures": measures, "fidelity": FidelityModel(**fields["fidelity"])})
