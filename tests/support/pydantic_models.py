"""Models whose schemas have the keywords and formats that Pydantic writes."""

import datetime
import enum
import ipaddress
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import UUID4, BaseModel, Field, HttpUrl


class Colour(enum.Enum):
    RED = "red"
    GREEN = "grün"


class Order(BaseModel):
    id: UUID4
    page: HttpUrl
    file: Path
    price: float = Field(gt=0, le=1e6, multiple_of=0.01)
    note: str | None = Field(None, min_length=1, max_length=2000)
    colours: set[Colour] = set()


class Tags(BaseModel):
    tags: set[str]
    counts: dict[Annotated[str, Field(pattern="^[a-z]+$")], int]
    anything: dict[str, Any]


class Times(BaseModel):
    when: datetime.datetime
    day: datetime.date
    lasts: datetime.timedelta
    host: ipaddress.IPv6Address
    amount: Decimal
    pair: tuple[bool, Annotated[int, Field(ge=0, lt=2**64)]]


class Leaf(BaseModel):
    kind: Literal["leaf"]
    share: float = Field(ge=0, le=1)


class Branch(BaseModel):
    kind: Literal["branch"]
    parts: list[Annotated["Leaf | Branch", Field(discriminator="kind")]] = Field(max_length=2)


def examples(an_id, note):
    order = {"id": an_id, "page": "https://a.example/b?c=d", "file": "/a b/é.txt", "price": 19.99}
    times = Times(
        when="2024-02-29T12:00:00.25+01:00",
        day="1999-12-31",
        lasts=90061.5,
        host="fe80::1",
        amount="-12.50",
        pair=(True, 2**64 - 1),
    )
    leaf = Leaf(kind="leaf", share=3e-8)
    return [
        (Order, [Order(**order), Order(**order, note=note, colours=set(Colour))]),
        (Tags, [Tags(tags={note, ""}, counts={"ab": -1}, anything={note: [1.5, None]})]),
        (Times, [times]),
        (Branch, [Branch(kind="branch", parts=[leaf, Branch(kind="branch", parts=[])])]),
    ]
