"""Who acts. A diagram has no authority of its own: it only ever borrows somebody's."""

from msgspec import Struct


class Actor(Struct, frozen=True):
    """A person, by account id and email address, or an API key, by its id twice."""

    id: str
    name: str
