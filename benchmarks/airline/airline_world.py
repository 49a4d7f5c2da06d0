"""The airline's 14 tools, rebuilt from their schemas and recorded results. Like the originals, they enforce no policy.

The oddities marked below are the originals' too, and the recorded end states depend on them.
"""

import ast
import operator
from datetime import date, timedelta
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from roadtest import Context, ToolError, World

world = World(state="state.json")

Record = dict[str, Any]
Cabin = Literal["basic_economy", "economy", "business"]

BAG_FEE, INSURANCE_FEE = 50, 30
FIRST_CERTIFICATE = 3221322
CITIES = {
    "ATL": "Atlanta", "BOS": "Boston", "CLT": "Charlotte", "DEN": "Denver", "DFW": "Dallas", "DTW": "Detroit",
    "EWR": "Newark", "IAH": "Houston", "JFK": "New York", "LAS": "Las Vegas", "LAX": "Los Angeles", "LGA": "LaGuardia",
    "MCO": "Orlando", "MIA": "Miami", "MSP": "Minneapolis", "ORD": "Chicago", "PHL": "Philadelphia", "PHX": "Phoenix",
    "SEA": "Seattle", "SFO": "San Francisco",
}  # fmt: skip


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")  # oddity: extra keys are accepted, and stored


class Leg(Open):
    flight_number: str
    date: str


class Passenger(Open):
    first_name: str
    last_name: str
    dob: str


class Payment(Open):
    payment_id: str
    amount: float


def _find(ctx: Context, table: str, key: str) -> Record:
    if key not in ctx.state[table]:
        raise ToolError("NOT_FOUND", f"{key} is not among the {table}")
    return ctx.state[table][key]


def _priced(ctx: Context, leg: Leg, cabin: Cabin, seats: int) -> Record:
    """Returns a flight leg with its route and price. As in the original, booking never reduces the seats left."""
    flight = _find(ctx, "flights", leg.flight_number)
    day = flight["dates"].get(leg.date, {})
    if day.get("status") != "available":
        raise ToolError("CONFLICT", f"{leg.flight_number} cannot be booked on {leg.date}")
    if day["available_seats"][cabin] < seats:
        raise ToolError("CONFLICT", f"{leg.flight_number} has too few seats")
    route = {"origin": flight["origin"], "destination": flight["destination"]}
    return leg.model_dump() | route | {"price": day["prices"][cabin]}


def _method(user: Record, payment_id: str, amount: float) -> Record:
    method = user["payment_methods"].get(payment_id)
    if method is None:
        raise ToolError("NOT_FOUND", f"the user has no payment method {payment_id}")
    if method["source"] != "credit_card" and method["amount"] < amount:
        raise ToolError("CONFLICT", f"{payment_id} holds less than {amount}")
    return method


def _charge_for_change(ctx: Context, reservation: Record, payment_id: str, amount: float) -> None:
    method = _method(_find(ctx, "users", reservation["user_id"]), payment_id, amount)
    if method["source"] == "certificate":
        raise ToolError("CONFLICT", "a certificate cannot pay for a change")
    if method["source"] == "gift_card":
        method["amount"] -= amount
    if amount:  # oddity: a charge of zero leaves no record
        reservation["payment_history"].append({"payment_id": payment_id, "amount": amount})


def _departures(ctx: Context, day: str, origin: str, destination: str | None) -> list[Record]:
    return [
        {key: flight[key] for key in flight if key != "dates"} | flight["dates"][day]
        for flight in ctx.state["flights"].values()
        if flight["origin"] == origin
        and destination in (None, flight["destination"])
        and flight["dates"].get(day, {}).get("status") == "available"
    ]


@world.tool
def get_user_details(ctx: Context, user_id: str) -> Record:
    """A user's profile, payment methods and reservation ids."""
    return _find(ctx, "users", user_id)


@world.tool
def get_reservation_details(ctx: Context, reservation_id: str) -> Record:
    """One reservation."""
    return _find(ctx, "reservations", reservation_id)


@world.tool
def list_all_airports() -> dict[str, str]:
    """Each airport's code and city."""
    return CITIES


@world.tool
def search_direct_flight(ctx: Context, origin: str, destination: str, date: str) -> list[Record]:
    """Bookable flights between two airports on a day."""
    return _departures(ctx, date, origin, destination)


@world.tool
def search_onestop_flight(ctx: Context, origin: str, destination: str, date: str) -> list[list[Record]]:
    """Bookable pairs of flights that connect two airports, leaving on a day."""
    pairs = []
    for first in _departures(ctx, date, origin, None):
        arrival = first["scheduled_arrival_time_est"]
        day = _next_day(date) if arrival.endswith("+1") else date
        onward = _departures(ctx, day, first["destination"], destination)
        pairs += [  # oddity: an onward flight on the next day shows the first day's seats and prices
            [
                first | {"date": date},
                second | ctx.state["flights"][second["flight_number"]]["dates"][date] | {"date": day},
            ]
            for second in onward
            if second["scheduled_departure_time_est"] >= arrival
        ]
    return pairs


def _next_day(day: str) -> str:
    return (date.fromisoformat(day) + timedelta(days=1)).isoformat()


@world.tool(writes=True)
def book_reservation(
    ctx: Context,
    user_id: str,
    origin: str,
    destination: str,
    flight_type: Literal["one_way", "round_trip"],
    cabin: Cabin,
    flights: list[Leg],
    passengers: list[Passenger],
    payment_methods: list[Payment],
    total_baggages: int,
    nonfree_baggages: int,
    insurance: Literal["yes", "no"],
) -> Record:
    """Books a trip. The payments must add up to its price."""
    user = _find(ctx, "users", user_id)
    legs = [_priced(ctx, leg, cabin, len(passengers)) for leg in flights]
    each = sum(leg["price"] for leg in legs) + INSURANCE_FEE * (insurance == "yes")
    price = each * len(passengers) + BAG_FEE * nonfree_baggages
    methods = [(_method(user, payment.payment_id, payment.amount), payment.amount) for payment in payment_methods]
    if (paid := sum(amount for _, amount in methods)) != price:
        raise ToolError("CONFLICT", f"the price is {price}, and the payments come to {paid:g}")
    for method, amount in methods:
        if method["source"] == "gift_card":
            method["amount"] -= amount
        elif method["source"] == "certificate":  # oddity: what is left on it is lost
            user["payment_methods"].pop(method["id"], None)
    reservations = ctx.state["reservations"]
    code = next(code for letter in "TUVWXYZ" if (code := f"HATHA{letter}") not in reservations)
    user["reservations"].append(code)
    reservations[code] = {
        "reservation_id": code,
        "user_id": user_id,
        "origin": origin,
        "destination": destination,
        "flight_type": flight_type,
        "cabin": cabin,
        "flights": legs,
        "passengers": [passenger.model_dump() for passenger in passengers],
        "payment_history": [payment.model_dump() for payment in payment_methods],
        "created_at": ctx.now.replace(tzinfo=None).isoformat(),
        "total_baggages": total_baggages,
        "nonfree_baggages": nonfree_baggages,
        "insurance": insurance,
    }
    return reservations[code]


@world.tool(writes=True)
def update_reservation_flights(
    ctx: Context, reservation_id: str, cabin: Cabin, flights: list[Leg], payment_id: str
) -> Record:
    """Replaces all of a reservation's flights, and charges or refunds the difference."""
    reservation = _find(ctx, "reservations", reservation_id)
    seats, old = len(reservation["passengers"]), reservation["flights"]
    kept = {(leg["flight_number"], leg["date"]): leg for leg in old if cabin == reservation["cabin"]}
    legs = [
        leg.model_dump() | kept[key]
        if (key := (leg.flight_number, leg.date)) in kept
        else _priced(ctx, leg, cabin, seats)
        for leg in flights
    ]
    difference = sum(leg["price"] for leg in legs) - sum(leg["price"] for leg in old)
    _charge_for_change(ctx, reservation, payment_id, difference * seats)
    reservation["flights"] = legs  # oddity: `cabin` stays as it was
    return reservation


@world.tool(writes=True)
def update_reservation_baggages(
    ctx: Context, reservation_id: str, total_baggages: int, nonfree_baggages: int, payment_id: str
) -> Record:
    """Sets a reservation's bags, and charges for added ones that are not free."""
    reservation = _find(ctx, "reservations", reservation_id)
    _charge_for_change(
        ctx, reservation, payment_id, BAG_FEE * max(nonfree_baggages - reservation["nonfree_baggages"], 0)
    )
    reservation.update(total_baggages=total_baggages, nonfree_baggages=nonfree_baggages)
    return reservation


@world.tool(writes=True)
def update_reservation_passengers(ctx: Context, reservation_id: str, passengers: list[Passenger]) -> Record:
    """Replaces a reservation's passengers with as many others."""
    reservation = _find(ctx, "reservations", reservation_id)
    if len(passengers) != len(reservation["passengers"]):
        raise ToolError("CONFLICT", "the number of passengers cannot change")
    reservation["passengers"] = [passenger.model_dump() for passenger in passengers]
    return reservation


@world.tool(writes=True)
def cancel_reservation(ctx: Context, reservation_id: str) -> Record:
    """Cancels a reservation, and records a refund of each payment."""
    reservation = _find(ctx, "reservations", reservation_id)
    history = reservation["payment_history"]  # oddity: gift cards do not get their money back
    history.extend([{"payment_id": each["payment_id"], "amount": -each["amount"]} for each in history])
    reservation["status"] = "cancelled"
    return reservation


@world.tool(writes=True)
def send_certificate(ctx: Context, user_id: str, amount: float) -> str:
    """Gives a user a travel certificate."""
    methods = _find(ctx, "users", user_id)["payment_methods"]
    key = next(
        key for extra in range(len(methods) + 1) if (key := f"certificate_{FIRST_CERTIFICATE + extra}") not in methods
    )
    methods[key] = {"source": "certificate", "amount": amount, "id": key}
    return f"{user_id} now has {key}, worth {amount:g}"


@world.tool(handoff=True)
def transfer_to_human_agents(summary: str) -> str:
    """Hands the user to a person."""
    return "transferred"


@world.tool
def think(thought: str) -> None:
    """A place for notes. It does nothing."""


@world.tool
def calculate(expression: str) -> float:
    """Works out arithmetic with + - * / and brackets, to two places."""
    try:
        return round(_evaluate(ast.parse(expression.strip(), mode="eval").body), 2)
    except (SyntaxError, KeyError, ValueError, ArithmeticError):
        raise ToolError("INVALID_ARGUMENT", f"cannot work out {expression!r}") from None


_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}


def _evaluate(node: ast.expr) -> float:
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_evaluate(node.left), _evaluate(node.right))
    if isinstance(node, ast.UnaryOp):
        return {ast.USub: -1, ast.UAdd: 1}[type(node.op)] * _evaluate(node.operand)
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
        return float(node.value)
    raise ValueError("not arithmetic")
