"""A REST API made with FastAPI, which knows nothing of Everturn. It serves on a free port."""

import socket
from typing import Annotated, Any, Literal

import uvicorn
from fastapi import FastAPI, Form, Header, HTTPException, Query, Request, UploadFile
from pydantic import BaseModel, Field

app = FastAPI(title="Shop")
reached: list[str] = []


class Part(BaseModel):
    sku: str
    count: int = Field(default=1, gt=0)
    parts: list["Part"] = []


class Order(BaseModel):
    customer: str
    speed: Literal["slow", "fast"] = "slow"
    note: str | None = None
    part: Part


@app.middleware("http")
async def record(request: Request, serve: Any) -> Any:
    if request.url.path not in ("/openapi.json", "/reached"):
        reached.append(f"{request.method} {request.url.path}")
    return await serve(request)


@app.get("/reached", include_in_schema=False)
def list_reached() -> list[str]:
    return reached


@app.get("/orders/{order_id}")
def read_order(
    order_id: str,
    x_api_key: Annotated[str, Header()],
    fields: Annotated[list[str] | None, Query()] = None,
    x_locale: Annotated[str, Header()] = "en",
) -> dict[str, Any]:
    """Reads one order."""
    if x_api_key != "sesame-1234":
        raise HTTPException(401, "the key is wrong")
    return {"id": order_id, "fields": fields, "locale": x_locale, "key": x_api_key}


@app.post("/orders", operation_id="add_order", status_code=202)
def add_order(order: Order, notify: bool = False) -> dict[str, Any]:
    return {"inner": order.part.parts[0].sku, "speed": order.speed, "notify": notify}


@app.post("/orders/{order_id}/refunds", operation_id="refund")
def refund(order_id: str, cents: Annotated[int, Form()], reasons: Annotated[list[str], Form()]) -> list[Any]:
    return [order_id, cents, reasons]


@app.delete("/orders/{order_id}", operation_id="cancel", status_code=204)
def cancel(order_id: str) -> None:
    pass


@app.post("/photos", operation_id="upload")
def upload(photo: UploadFile) -> None:
    pass


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"listening on port {listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
