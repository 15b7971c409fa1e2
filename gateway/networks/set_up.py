"""What a family has the set-up commands and the dashboard ask, in its own words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class WalletKinds:
    """The choices, where a wallet's text can leave its kind open."""

    name: str
    hint: str
    # By the word that `read_wallet` takes.
    titles: Mapping[str, str]

    @property
    def field(self) -> str:
        return self.name.replace(" ", "_")


@dataclass(frozen=True)
class Question:
    setting: str
    text: str
    # What Enter gives, or the least and the most of a number.
    answer: str | tuple[int, int] | tuple[float, float]


@dataclass(frozen=True)
class OtherChains:
    """Those that have no preset."""

    title: str
    questions: Sequence[Question]


def flag_of(setting: str) -> str:
    return "--" + setting.replace("_", "-")
