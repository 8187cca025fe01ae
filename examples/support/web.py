"""The shop's site. Its only dealing with Everturn is to issue each signed-in user's token. Usage: web.py PORT"""

import logging
import secrets
import sys

import everturn
from flask import Flask, abort, jsonify, redirect, render_template, request, session
from werkzeug import Response, run_simple

import shop

app = Flask(__name__)
app.config.update(SECRET_KEY=secrets.token_hex(), SESSION_COOKIE_SAMESITE="Lax")
client = everturn.Client()


def customer() -> everturn.Principal:
    if "user" not in session:
        abort(401)
    return everturn.Principal(user=session["user"], tenant=session["tenant"])


@app.get("/chat-token")
def chat_token() -> Response:
    """Gives the widget a token that reaches this customer's conversations and nothing else."""
    response = jsonify(client.issue_token("chat", agent="triage", principal=customer()))
    response.cache_control.no_store = True
    return response


@app.get("/")
def home() -> str:
    if "user" not in session:
        return render_template("sign_in.html", tenants=shop.TENANTS, users=shop.USERS)
    with shop.account_of(customer()) as account:
        orders, exports = account.orders(), account.exports()
    title = shop.TENANTS[session["tenant"]]
    return render_template("orders.html", title=title, orders=orders, exports=exports, gateway=client.url)


@app.get("/exports/<int:id>")
def export(id: int) -> Response:
    with shop.account_of(customer()) as account:
        csv = account.exports().get(id) or abort(404)
    return Response(csv, mimetype="text/csv", headers={"Content-Disposition": "attachment; filename=orders.csv"})


@app.post("/sign-in")
def sign_in() -> Response:
    """Believes whatever the visitor says. Put your real sign-in here."""
    tenant, user = request.form["tenant"], request.form["user"]
    if tenant not in shop.TENANTS or user not in shop.USERS:
        abort(400, "There is no such tenant or user.")
    session.update(tenant=tenant, user=user)
    return redirect("/", 303)


@app.post("/sign-out")
def sign_out() -> Response:
    session.clear()
    return redirect("/", 303)


if __name__ == "__main__":
    shop.create()
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    run_simple("127.0.0.1", int(sys.argv[1]), app, threaded=True)
