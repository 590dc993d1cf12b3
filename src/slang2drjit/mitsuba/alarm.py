"""Report what only a render can find out. It has no launch to wait for, as a function has none."""

import weakref
from collections.abc import Mapping
from typing import Any

import drjit as dr
import mitsuba as mi

from ..runtime.values import reports


class Alarm:
    """The plugin has to keep `record` as an attribute, or `dr.freeze` cannot write to it."""

    def __init__(self, plugin: Any, messages: Mapping[str, tuple[str, str]]) -> None:
        """Each is a subject, and a template with `{0}` to `{4}` for the numbers given to `trip`."""
        self._plugin, self._messages = weakref.ref(plugin), dict(messages)
        self._mode = next(iter(plugin._methods.values())).library.options.bounds_check
        self.is_on = self._mode != "off"
        self.record = dr.opaque(mi.Float, 0, 6)
        _alarms.append(self)

    def trip(self, name: str, where: Any, *numbers: Any) -> None:
        for place, number in enumerate((list(self._messages).index(name) + 1, *numbers)):
            # In any other mode, Dr.Jit would first evaluate the last call's write.
            dr.scatter(self.record, mi.Float(number), place, where, dr.ReduceMode.Permute)

    def poll(self) -> None:
        """It waits for the device."""
        if dr.flag(dr.JitFlag.FreezingScope):
            return
        which, *numbers = self.record.numpy().tolist()
        if self._plugin() is None:
            _alarms.remove(self)
        if which:
            self.record[:] = dr.opaque(type(self.record), 0, len(self.record))
            subject, template = [*self._messages.values()][int(which) - 1]
            reports.report(f"{subject} {template.format(*numbers)}", self._mode)


_alarms: list[Alarm] = []


def _poll() -> None:
    for alarm in _alarms.copy():
        alarm.poll()


reports.watch(_poll)
