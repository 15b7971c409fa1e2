"""The teams that human tasks are offered to."""

import re
from collections.abc import Collection
from datetime import datetime

from msgspec import Struct

from gateway.core.errors import Conflict, Invalid, NotFound
from gateway.core.ids import new_id
from gateway.infra.db.unit import Unit
from gateway.stores.authority import Worker, workers_of

OPERATORS, OWNERS = "operators", "owners"
MAX_TEAMS = 50


class Team(Struct):
    id: str
    name: str
    member_ids: list[str]


async def teams_of(unit: Unit, store_id: str) -> list[Team]:
    """The store's own, without the two that every store has."""
    sql = "SELECT {fields} FROM process_team WHERE store_id = %(store_id)s ORDER BY name"
    return await unit.rows(Team, sql, store_id=store_id)


async def team_names(unit: Unit, store_id: str) -> list[str]:
    return [OPERATORS, OWNERS, *(team.name for team in await teams_of(unit, store_id))]


async def members_of_team(unit: Unit, store_id: str, name: str) -> dict[str, Worker]:
    """Owners are in every team, so that no task is ever out of everyone's reach."""
    workers = await workers_of(unit, store_id)
    if name == OPERATORS:
        return workers
    listed = [i for t in await teams_of(unit, store_id) if t.name == name for i in t.member_ids]
    return {i: each for i, each in workers.items() if each.role == "owner" or i in listed}


async def add_team(
    unit: Unit, store_id: str, name: str, member_ids: Collection[str], now: datetime
) -> str:
    """Returns its name as stored."""
    name = " ".join(name.lower().split())
    if not re.fullmatch(r"\w[\w .&-]{0,39}", name):
        raise Invalid("name", "must have at most 40 letters, digits, spaces and hyphens")
    if name in (OPERATORS, OWNERS):
        raise Invalid("name", f"{name} is a team that every store has, made up by role")
    if len({name, *(team.name for team in await teams_of(unit, store_id))}) > MAX_TEAMS:
        raise Conflict("too_many_teams", f"A store can have {MAX_TEAMS} teams at most.")
    if not await unit.execute(
        """
        INSERT INTO process_team (id, store_id, name, member_ids)
        VALUES (%(id)s, %(store_id)s, %(name)s, %(member_ids)s)
        ON CONFLICT (store_id, name) DO NOTHING
        """,
        id=new_id("tea", now),
        store_id=store_id,
        name=name,
        member_ids=[each for each in await workers_of(unit, store_id) if each in member_ids],
    ):
        raise Invalid("name", f"there is a team named {name} already")
    return name


async def set_members(unit: Unit, store_id: str, team_id: str, member_ids: Collection[str]) -> str:
    """Returns its name."""
    for name in await unit.column(
        str,
        """
        UPDATE process_team SET member_ids = %(member_ids)s
        WHERE id = %(id)s AND store_id = %(store_id)s
        RETURNING name
        """,
        id=team_id,
        store_id=store_id,
        member_ids=[each for each in await workers_of(unit, store_id) if each in member_ids],
    ):
        return name
    raise NotFound("team")


async def remove_team(unit: Unit, store_id: str, team_id: str) -> Team:
    sql = (
        "DELETE FROM process_team WHERE id = %(id)s AND store_id = %(store_id)s RETURNING {fields}"
    )
    if team := await unit.row(Team, sql, id=team_id, store_id=store_id):
        return team
    raise NotFound("team")
