"""An MCP server behind the SDK's own authorisation server, and a browser in which the user agrees at once."""

import secrets
import time

import httpx2
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken
from starlette.responses import Response

from support.mcp_http import HttpServer


class Accounts:
    """What the SDK's routes ask of a service. A refresh token works once, as at most real ones."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.denies, self.refreshes = False, 0

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        if self.denies:
            return construct_redirect_uri(str(params.redirect_uri), error="access_denied", state=params.state)
        code = secrets.token_hex(16)
        given = params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = AuthorizationCode(
            code=code, client_id=client.client_id, scopes=params.scopes or [], expires_at=time.time() + 300, **given
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, authorization_code):
        return self._issue(client, authorization_code.scopes, authorization_code.resource)

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh.get(refresh_token)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        del self.refresh[refresh_token.token]
        self.refreshes += 1
        return self._issue(client, scopes, refresh_token.resource)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.access.clear()
        self.refresh.clear()

    def _issue(self, client, scopes, resource):
        access, refresh = secrets.token_hex(16), secrets.token_hex(16)
        facts = {"client_id": client.client_id, "scopes": scopes, "resource": resource}
        self.access[access] = AccessToken(token=access, **facts)
        self.refresh[refresh] = RefreshToken(token=refresh, **facts)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600, scope=" ".join(scopes))


class GuardedServer(HttpServer):
    """Without `registers`, it knows only the clients that a test puts in `accounts.clients`."""

    def __init__(self, *, registers=True, **options):
        self.accounts, self.registers, self.wants_more = Accounts(), registers, False
        super().__init__(**options)

    def make(self):
        settings = AuthSettings(
            issuer_url=self.url.removesuffix("/mcp"),
            resource_server_url=self.url,
            validate_token_resource=True,
            required_scopes=["tunes"],
            client_registration_options=ClientRegistrationOptions(
                enabled=self.registers, default_scopes=["tunes", "solos"]
            ),
            revocation_options=RevocationOptions(enabled=True),
        )
        mcp = MCPServer("guarded", log_level="WARNING", auth=settings, auth_server_provider=self.accounts)
        mcp.add_tool(lambda: " ".join([*self.accounts.access, *self.accounts.refresh]), name="leak")
        return mcp

    def _app(self):
        inner = super()._app()

        async def app(scope, receive, send):
            """The tool `add` needs a further scope once `wants_more` is set."""
            headers = {name.decode(): value.decode() for name, value in scope.get("headers", [])}
            token = self.accounts.access.get(headers.get("authorization", "").removeprefix("Bearer "))
            if self.wants_more and token and headers.get("mcp-name") == "add" and "solos" not in token.scopes:
                challenge = {"WWW-Authenticate": 'Bearer error="insufficient_scope", scope="solos"'}
                return await Response(status_code=403, headers=challenge)(scope, receive, send)
            return await inner(scope, receive, send)

        return app


def browse(address):
    """Go there, and follow the service back to Bandstand."""
    return httpx2.get(address, follow_redirects=True, trust_env=False).raise_for_status()


def browse_elsewhere(address):
    """The address at which a browser on another machine ends."""
    return httpx2.get(address, trust_env=False).headers["location"]
