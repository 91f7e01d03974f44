"""Runs cases on a device, and looks for settings under which those that fail are right."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyweb
from pyweb.api.inspection import VARIANTS

from .case import Case, difference
from .graphs import session_of

_FAMILIES = ("hardware", "software")


@dataclass(frozen=True)
class Outcome:
    """A case's result: the variants that it dispatched, and the `faults` that were found."""

    case: Case
    kernels: tuple[str, ...]
    faults: tuple[str, ...]


@dataclass(frozen=True)
class Examiner:
    """Checks a device under some entries of `pyweb.variants`. Later ones override earlier ones."""

    device: pyweb.Device
    entries: tuple[str, ...] = ()

    @property
    def family(self) -> str:
        own = "software" if self.device.is_software else "hardware"
        return next((x for x in reversed(self.entries) if x in _FAMILIES), own)

    def with_entries(self, entries: Sequence[str]) -> "Examiner":
        return Examiner(self.device, (*self.entries, *entries))

    def examine(self, case: Case) -> Outcome | None:
        """Runs a case, or returns None if no model would get its variant on this device."""
        return self._run(case, only_on_its_variant=True) if self._may_use(case) else None

    def remedy(self, failed: Sequence[Outcome]) -> tuple[str, ...] | None:
        """Returns the first entries to add that make all these cases right, or None if none do."""
        for entries in self._alternatives(failed):
            examiner = self.with_entries(entries)
            outcomes = (examiner._run(x.case, only_on_its_variant=False) for x in failed)
            if not any(x and x.faults for x in outcomes):
                return entries
        return None

    def _may_use(self, case: Case) -> bool:
        return case.family in (None, self.family) or case.forcing in self.entries

    def _alternatives(self, failed: Sequence[Outcome]) -> Iterator[tuple[str, ...]]:
        """Yields changes of the settings, those that cost the least speed first."""
        yield ()  # an earlier remedy may have been enough
        yield ("no_matrix_units",)
        yield ("portable",)
        used = dict.fromkeys(name for x in failed for name in (x.case.kernel, *x.kernels))
        for kernel, _, variant in (name.partition("/") for name in used):
            # "gemv" and "split" suit only some shapes, and a remedy must suit all.
            general = [x for x in VARIANTS.get(kernel, ()) if x not in ("gemv", "split")]
            yield from ((f"{kernel}={other}",) for other in general if other != variant)
        other_family = _FAMILIES[self.family == "hardware"]
        yield (other_family,)
        yield (other_family, "portable")

    def _run(self, case: Case, *, only_on_its_variant: bool) -> Outcome | None:
        variants = ", ".join([case.forcing if self._may_use(case) else "", *self.entries])
        kernels: tuple[str, ...] = ()
        faults = []
        with session_of(case.model, variants, self.device) as session:
            try:
                kernels = case.kernels(session)
                if only_on_its_variant and case.kernel not in kernels:
                    return None
                for sample in case.samples():
                    if found := difference(case.run(session, sample.feeds), sample):
                        faults.append(f"with {sample.about}, {found}")
            except pyweb.Error as error:  # the driver refused a shader, or lost the device
                faults.append(f"{type(error).__name__}: {error}")
        return Outcome(case, kernels, tuple(faults))
