"""Schemas and queries that several tests use."""

from google.cloud.bigquery import SchemaField

EVENTS = [
    SchemaField("id", "INTEGER", "REQUIRED"),
    SchemaField("seen", "TIMESTAMP"),
    SchemaField(
        "page", "RECORD", fields=[SchemaField("url", "STRING"), SchemaField("ms", "INTEGER")]
    ),
    SchemaField("tags", "STRING", "REPEATED"),
]

# Runs for minutes, in little memory.
ENDLESS = """
    SELECT SUM(MOD(a * b + c, 7))
    FROM UNNEST(GENERATE_ARRAY(1, 5000)) a, UNNEST(GENERATE_ARRAY(1, 5000)) b,
        UNNEST(GENERATE_ARRAY(1, 5000)) c
"""


def numbers(count):
    return f"SELECT n FROM UNNEST(GENERATE_ARRAY(1, {count})) n ORDER BY n"


def values(rows):
    return [tuple(row.values()) for row in rows]


def reason_of(caught):
    return caught.value.errors[0]["reason"]
