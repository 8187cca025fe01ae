"""The agents' tools and their guard.

No tool takes a user or a tenant as an argument, because the model could then name anybody. Each reads
`context.principal`, which comes from the token that web.py issued.
"""

import csv
import io
import os
import re
from dataclasses import astuple, fields
from typing import Annotated

import everturn
from pydantic import Field

import shop

# The handbook tells customers of this limit too.
MOST_CENTS_WITHOUT_APPROVAL = 5000
EXPORT_SECONDS_PER_ORDER = 1
CARD_NUMBER = re.compile(r"\d(?:[ -]?\d){12,18}")

app = everturn.App()


@app.tool(repeatable=True)
def list_orders(context: everturn.Context) -> list[shop.Order]:
    """Lists the customer's orders, with what was paid and refunded for each."""
    with shop.account_of(context.principal) as account:
        return account.orders()


def needs_approval(order: str, cents: int, context: everturn.Context) -> bool:
    """Counts the order's earlier refunds too, so that several small ones cannot avoid the limit."""
    with shop.account_of(context.principal) as account:
        if account.has_refund(context.idempotency_key):
            return False
        return account.refunded_after(order, cents) > MOST_CENTS_WITHOUT_APPROVAL


@app.tool(approval=needs_approval, repeatable=True)
def refund(order: str, cents: Annotated[int, Field(gt=0)], context: everturn.Context) -> shop.Order:
    """Pays money back for one of the customer's orders.

    Args:
        order: The order's id, such as A-17.
        cents: How much to pay back.
    """
    with shop.account_of(context.principal) as account:
        # After a crash the call comes again with the same key, and must pay nothing more.
        if not account.has_refund(context.idempotency_key):
            # Another refund may have been paid since `needs_approval` looked.
            if account.refunded_after(order, cents) > MOST_CENTS_WITHOUT_APPROVAL and not context.approved:
                raise shop.Refused("This refund now needs approval. Ask for it again.")
            account.add_refund(context.idempotency_key, order, cents)
        return account.order(order)


@app.tool(background=True, show_result=True, repeatable=True, timeout_seconds=600)
def export_orders(context: everturn.Context) -> str:
    """Makes a CSV file of the customer's orders, and returns the link to it. This takes a while."""
    orders = list_orders(context)
    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow(field.name for field in fields(shop.Order))
    for done, order in enumerate(orders):
        context.progress(f"Exporting order {order.id}", fraction=done / len(orders))
        # This wait stands in for slow work.
        if context.cancelled.wait(EXPORT_SECONDS_PER_ORDER):
            return "The export was cancelled."
        writer.writerow(astuple(order))
    with shop.account_of(context.principal) as account:
        id = account.add_export(context.idempotency_key, file.getvalue())
    return f"{os.environ['SHOP_URL']}/exports/{id}"


@app.guard
def hide_card_numbers(text: str) -> everturn.Verdict:
    """Keeps card numbers from the model and its provider."""
    hidden = CARD_NUMBER.sub("[card number]", text)
    return everturn.Verdict.allow() if hidden == text else everturn.Verdict.rewrite(hidden)


if __name__ == "__main__":
    shop.create()
    app.run()
