"""An MCP server that needs OAuth, with the official SDK's own authorization server.

oauth_server.py   serves streamable HTTP at /mcp on a free port, and prints that port

Its refresh tokens rotate, and a second use of one revokes the user's grant. The tests sign in at /sign-in, make tokens
lapse at /expire and /revoke-all, and read what has happened at /counts.
"""

import asyncio
import secrets
import socket
import time
from collections import Counter

import uvicorn
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizationParams,
    OAuthAuthorizationServerProvider,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

SCOPES = ["notes"]
# A refresh takes this long, so that a second worker arrives while the first is still waiting.
REFRESH_SECONDS = 0.3

listener = socket.create_server(("127.0.0.1", 0))
ORIGIN = f"http://127.0.0.1:{listener.getsockname()[1]}"
RESOURCE = f"{ORIGIN}/mcp"


class Provider(OAuthAuthorizationServerProvider[AuthorizationCode, RefreshToken, AccessToken]):
    def __init__(self) -> None:
        self.clients: dict[str, OAuthClientInformationFull] = {}
        self.requests: dict[str, tuple[str, AuthorizationParams]] = {}
        self.codes: dict[str, AuthorizationCode] = {}
        self.access_tokens: dict[str, AccessToken] = {}
        self.refresh_tokens: dict[str, RefreshToken] = {}
        self.spent: set[str] = set()
        self.counts: Counter[str] = Counter(refreshes=0, reuses=0)

    async def get_client(self, client_id: str) -> OAuthClientInformationFull | None:
        return self.clients.get(client_id)

    async def register_client(self, client_info: OAuthClientInformationFull) -> None:
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client: OAuthClientInformationFull, params: AuthorizationParams) -> str:
        request = secrets.token_hex()
        self.requests[request] = (client.client_id, params)
        return f"{ORIGIN}/sign-in?request={request}"

    async def load_authorization_code(
        self, client: OAuthClientInformationFull, authorization_code: str
    ) -> AuthorizationCode | None:
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(
        self, client: OAuthClientInformationFull, authorization_code: AuthorizationCode
    ) -> OAuthToken:
        return self.issue(authorization_code)

    async def load_refresh_token(self, client: OAuthClientInformationFull, refresh_token: str) -> RefreshToken | None:
        if refresh_token in self.spent:
            self.counts["reuses"] += 1
            self.revoke_all()
        self.spent.add(refresh_token)
        return self.refresh_tokens.pop(refresh_token, None)

    async def exchange_refresh_token(
        self, client: OAuthClientInformationFull, refresh_token: RefreshToken, scopes: list[str]
    ) -> OAuthToken:
        self.counts["refreshes"] += 1
        await asyncio.sleep(REFRESH_SECONDS)
        return self.issue(refresh_token)

    async def load_access_token(self, token: str) -> AccessToken | None:
        return self.access_tokens.get(token)

    async def revoke_token(self, token: AccessToken | RefreshToken) -> None:
        self.revoke_all()

    def revoke_all(self) -> None:
        self.access_tokens.clear()
        self.refresh_tokens.clear()

    def issue(self, grant: AuthorizationCode | RefreshToken) -> OAuthToken:
        access, refresh = f"access-{secrets.token_hex(8)}", f"refresh-{secrets.token_hex(8)}"
        fields = grant.model_dump(include={"client_id", "scopes", "resource", "subject"})
        self.access_tokens[access] = AccessToken(token=access, **fields)
        self.refresh_tokens[refresh] = RefreshToken(token=refresh, **fields)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


provider = Provider()
settings = AuthSettings.model_validate(
    {
        "issuer_url": ORIGIN,
        "resource_server_url": RESOURCE,
        "validate_token_resource": True,
        "required_scopes": SCOPES,
        "client_registration_options": ClientRegistrationOptions(enabled=True, valid_scopes=SCOPES),
    }
)
server = MCPServer("notes", auth_server_provider=provider, auth=settings)


@server.tool()
def whoami() -> str:
    """Says who has signed in, and with which token."""
    token = get_access_token()
    assert token is not None
    return f"{token.subject} with {token.token}"


async def sign_in(request: Request) -> Response:
    client_id, params = provider.requests.pop(request.query_params["request"])
    code = AuthorizationCode(
        code=secrets.token_hex(),
        client_id=client_id,
        subject=request.query_params["user"],
        expires_at=time.time() + 300,
        **params.model_dump(exclude={"state"}),
    )
    provider.codes[code.code] = code
    return RedirectResponse(construct_redirect_uri(str(params.redirect_uri), code=code.code, state=params.state))


async def control(request: Request) -> Response:
    if request.url.path == "/expire":
        provider.access_tokens.clear()
    elif request.url.path == "/revoke-all":
        provider.revoke_all()
    return JSONResponse(provider.counts)


if __name__ == "__main__":
    app = server.streamable_http_app()
    app.add_route("/sign-in", sign_in)
    for path in ["/expire", "/revoke-all", "/counts"]:
        app.add_route(path, control)
    print(f"listening on port {listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
