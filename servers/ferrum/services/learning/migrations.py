"""The learning server's schema. Only append."""

from sqlalchemy import JSON, BigInteger, Boolean, Column, Connection, MetaData, Table, Text


def _lessons(connection: Connection) -> None:
    schema = MetaData()

    def on_a_shelf(name: str, keys: dict[str, type], **others: type) -> None:
        Table(
            name,
            schema,
            *(Column(key, kind, primary_key=True) for key, kind in {"shelf": Text, **keys}.items()),
            *(Column(other, kind, nullable=False) for other, kind in others.items()),
        )

    Table(
        "shelves",
        schema,
        Column("id", Text, primary_key=True),
        Column("key", Text, nullable=False, unique=True),
        *(Column(name, Text, nullable=False, server_default="") for name in ("notes", "dream")),
        *(
            Column(name, BigInteger, nullable=False, server_default="0")
            for name in ("numbered", "solved", "failed")
        ),
    )
    on_a_shelf("lessons", {"number": BigInteger}, lesson=JSON, signatures=JSON, remembered=Text)
    on_a_shelf(
        "revisions",
        {"number": BigInteger, "place": BigInteger},
        lesson=JSON,
        reason=Text,
        time_us=BigInteger,
        undone=Boolean,
    )
    on_a_shelf("sightings", {"signature": Text, "episode": Text}, reflected=Boolean)
    on_a_shelf("outcomes", {"request_id": Text})
    on_a_shelf("editions", {"number": BigInteger}, text=Text)
    schema.create_all(connection)


MIGRATIONS = (_lessons,)
