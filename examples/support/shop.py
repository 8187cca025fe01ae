"""The shop's own records, which stand in for your database. Every query is limited to one customer of one tenant."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from everturn import Principal

TENANTS = {"acme": "Acme Tools", "globex": "Globex Garden"}
USERS = ("customer-1", "customer-2")

# Both tenants have a `customer-1` and an order `A-17`, because ids are unique only within a tenant.
SCHEMA = """
CREATE TABLE IF NOT EXISTS orders (tenant, user, id, item, paid_cents, PRIMARY KEY (tenant, id));
CREATE TABLE IF NOT EXISTS refunds (key PRIMARY KEY, tenant, order_id, cents);
CREATE TABLE IF NOT EXISTS exports (id INTEGER PRIMARY KEY, key UNIQUE, tenant, user, csv);
INSERT OR IGNORE INTO orders VALUES
    ('acme', 'customer-1', 'A-17', 'Cordless drill', 12900),
    ('acme', 'customer-1', 'A-18', 'Tape measure', 1200),
    ('acme', 'customer-1', 'A-19', 'Workbench', 24000),
    ('acme', 'customer-2', 'A-20', 'Claw hammer', 2400),
    ('globex', 'customer-1', 'A-17', 'Watering can', 1800),
    ('globex', 'customer-2', 'A-21', 'Lawn mower', 31000);
"""


class Refused(Exception):
    """The shop will not do this. The model reads the message."""


@dataclass(frozen=True)
class Order:
    id: str
    item: str
    paid_cents: int
    refunded_cents: int


def create() -> None:
    with closing(sqlite3.connect(os.environ["SHOP_DATABASE"])) as database:
        database.executescript(SCHEMA)


@contextmanager
def account_of(customer: Principal | None) -> Iterator["Account"]:
    """Opens a customer's records in one transaction, which an exception undoes."""
    if customer is None or customer.tenant not in TENANTS:
        raise Refused("Nobody is signed in.")
    with closing(sqlite3.connect(os.environ["SHOP_DATABASE"])) as database, database:
        database.execute("BEGIN IMMEDIATE")
        yield Account(database, customer)


@dataclass(frozen=True)
class Account:
    database: sqlite3.Connection
    customer: Principal

    def orders(self) -> list[Order]:
        rows = self.database.execute(
            """SELECT id, item, paid_cents,
                   (SELECT coalesce(sum(cents), 0) FROM refunds WHERE tenant = orders.tenant AND order_id = orders.id)
               FROM orders WHERE tenant = ? AND user = ? ORDER BY id""",
            (self.customer.tenant, self.customer.user),
        )
        return [Order(*row) for row in rows]

    def order(self, id: str) -> Order:
        for order in self.orders():
            if order.id == id:
                return order
        raise Refused(f"This customer has no order {id}.")

    def has_refund(self, key: str) -> bool:
        return self.database.execute("SELECT 1 FROM refunds WHERE key = ?", (key,)).fetchone() is not None

    def refunded_after(self, id: str, cents: int) -> int:
        """Returns what an order's refunds would come to with one more, or refuses if that is more than was paid."""
        order = self.order(id)
        if cents > (left := order.paid_cents - order.refunded_cents):
            raise Refused(f"Only {left} cents of {id} are left to refund.")
        return order.refunded_cents + cents

    def add_refund(self, key: str, id: str, cents: int) -> None:
        self.database.execute("INSERT INTO refunds VALUES (?, ?, ?, ?)", (key, self.customer.tenant, id, cents))

    def add_export(self, key: str, csv: str) -> int:
        """Stores a file once for each key, and returns its id."""
        self.database.execute(
            "INSERT OR IGNORE INTO exports (key, tenant, user, csv) VALUES (?, ?, ?, ?)",
            (key, self.customer.tenant, self.customer.user, csv),
        )
        return int(self.database.execute("SELECT id FROM exports WHERE key = ?", (key,)).fetchone()[0])

    def exports(self) -> dict[int, str]:
        query = "SELECT id, csv FROM exports WHERE tenant = ? AND user = ? ORDER BY id"
        return dict(self.database.execute(query, (self.customer.tenant, self.customer.user)))
