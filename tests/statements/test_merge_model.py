"""Random MERGE statements, against the same rules written out row by row in Python."""

import random

import pytest

CONDITIONS = {
    "TRUE": lambda t, s: True,
    "t.n > 4": lambda t, s: t[1] is not None and t[1] > 4,
    "t.n IS NULL": lambda t, s: t[1] is None,
    "t.k < 12": lambda t, s: t[0] is not None and t[0] < 12,
    "s.n > 4": lambda t, s: s[1] is not None and s[1] > 4,
    "s.k >= 8": lambda t, s: s[0] is not None and s[0] >= 8,
}
ACTIONS = {
    "DELETE": lambda t, s: None,
    "UPDATE SET n = 0": lambda t, s: (t[0], 0),
    "UPDATE SET k = s.n, n = t.k": lambda t, s: (s[1], t[0]),
    "INSERT ROW": lambda t, s: s,
    "INSERT (n) VALUES (s.k)": lambda t, s: (None, s[0]),
}
# For each kind of clause: the side that it cannot see, and its actions.
CLAUSES = {
    "MATCHED": ("none.", list(ACTIONS)[:3]),
    "NOT MATCHED BY SOURCE": ("s.", list(ACTIONS)[:2]),
    "NOT MATCHED": ("t.", list(ACTIONS)[3:]),
}


def random_rows(rng, keys):
    return [(key, rng.choice([None, *range(9)])) for key in keys]


def select(rows):
    structs = ", ".join(str(row).replace("None", "NULL") for row in rows)
    return f"SELECT * FROM UNNEST(ARRAY<STRUCT<k INT64, n INT64>>[{structs}])"


def merged(target, source, matches, clauses):
    """The table afterwards, and the number of rows affected."""
    pairs = [(t, next((s for s in source if matches(t, s)), None)) for t in target]
    pairs += [(None, s) for s in source if not any(matches(t, s) for t in target)]
    rows, affected = [], 0
    for t, s in pairs:
        kind = "NOT MATCHED" if t is None else "NOT MATCHED BY SOURCE" if s is None else "MATCHED"
        actions = [a for when, c, a in clauses if when == kind and CONDITIONS[c](t, s)]
        affected += bool(actions)
        rows.append(ACTIONS[actions[0]](t, s) if actions else t)
    return [row for row in rows if row is not None], affected


@pytest.mark.parametrize("seed", range(3))
def test_merge_agrees_with_the_model(sql, seed):
    rng = random.Random(seed)
    target = random_rows(rng, rng.choices([None, *range(24)], k=40))
    layout = "PARTITION BY RANGE_BUCKET(k, GENERATE_ARRAY(0, 24, 6))"
    sql(f"CREATE TABLE target {layout} AS {select(target)}")
    for _ in range(4):
        source = random_rows(rng, rng.sample([None, *range(24)], 12))
        on = rng.choice([*CONDITIONS, "FALSE"])
        clauses = [
            (when, rng.choice([c for c in CONDITIONS if unseen not in c]), rng.choice(actions))
            for when, (unseen, actions) in rng.choices(list(CLAUSES.items()), k=rng.randint(1, 4))
        ]

        def matches(t, s, on=on):
            return on != "FALSE" and t[0] is not None and t[0] == s[0] and CONDITIONS[on](t, s)

        statement = (
            f"MERGE target AS t USING ({select(source)}) AS s "
            f"ON {on if on == 'FALSE' else f't.k = s.k AND {on}'} "
            + " ".join(f"WHEN {when} AND {c} THEN {action}" for when, c, action in clauses)
        )
        target, affected = merged(target, source, matches, clauses)
        assert sql.affected(statement) == affected, statement
        found = map(tuple, sql("SELECT k, n FROM target"))
        assert sorted(found, key=str) == sorted(target, key=str), statement
