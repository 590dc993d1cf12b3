"""Long `static const` arrays of numbers are read without parsing each one as an expression."""

import numpy as np
from support import load

TYPES = {"int8_t": "i1", "uint16_t": "u2", "int": "i4", "uint": "u4"}
TYPES |= {"half": "f2", "float": "f4", "double": "f8"}


def test_every_number_of_a_long_table_is_read_as_its_type(ad):
    random, tables, source = np.random.default_rng(0), {}, ""
    for name, code in TYPES.items():
        if code[0] == "f":
            # Slang writes 17 decimals, which is exact for these.
            tables[name] = (random.integers(-(2**27), 2**27, 100) / 4096).astype(code)
        else:
            tables[name] = random.integers(np.iinfo(code).min, np.iinfo(code).max, 100).astype(code)
        suffix = {"double": "l", "uint": "u"}.get(name, "")
        items = ", ".join(f"{name}({x!r}{suffix})" for x in tables[name].tolist())
        source += f"static const {name} of_{name}[100] = {{ {items} }};\n"
    reads = ", ".join(f"double(of_{name}[i])" for name in TYPES)
    module = load(f"{source}double[7] row(int i) {{ double r[7] = {{ {reads} }}; return r; }}")
    for found, table in zip(module.row(ad.Int(list(range(100)))), tables.values(), strict=True):
        assert found.numpy().tolist() == table.tolist()
