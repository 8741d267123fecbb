"""Signing in to a remote server. The SDK speaks OAuth; this gives it a store, and the browser's answer."""

import asyncio
import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import parse_qs

from aiohttp import web
from mcp.client.oauth import (
    Challenge,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StoreKey,
    UserAuth,
)

from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.text import one_line
from bandstand.runtime.base.waiting import resolve
from bandstand.runtime.exceptions import BandstandError, ConfigError
from bandstand.runtime.features.mcp.spec import ServerSpec
from bandstand.runtime.features.mcp.tokens import TokenFile

MINUTES_TO_SIGN_IN = 10
# The SDK serves applications with many users and browser sessions. Here the settings folder stands for the one user.
_USER = _SESSION = "local"

# With no handler at all, Python would print the SDK's tracebacks to stderr.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class _Store:
    """The token file as the SDK's `OAuthStore`."""

    def __init__(self, file: TokenFile) -> None:
        self._file = file

    async def get(self, key: StoreKey) -> str | None:
        return await THREADS.run(self._file.get, str(key))

    async def compare_and_set(self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None) -> bool:
        return await THREADS.run(self._file.compare_and_set, str(key), expected, value, ttl)


def _auth(spec: ServerSpec, file: TokenFile, issuer: str = "") -> UserAuth:
    """A client id from the entry is used only with `issuer`, the one service to which its secret may go."""
    given, client = spec.oauth, None
    if given.client_id and issuer:
        client = RegisteredClient(issuer=issuer, client_id=given.client_id, client_secret=given.client_secret or None)
    settings = ServerSettings(client=client, scopes=given.scopes, allow_fixed_redirect_uri=bool(client))
    return OAuthApp("Bandstand", store=_Store(file), server_settings={spec.url: settings}).auth(spec.url, user_id=_USER)


def stored_auth(spec: ServerSpec, file: TokenFile) -> UserAuth | None:
    """What sends and refreshes the tokens for an expanded spec, if the user has signed in. It never opens a browser."""
    if not (tokens := file.sign_ins().get(spec.url)):
        return None
    return _auth(spec, file, tokens.get("authorization_server", {}).get("issuer", ""))


async def sign_out(spec: ServerSpec, file: TokenFile) -> str:
    """Forget the tokens and have them revoked. The result tells the user how far that went."""
    with _explained("Signing out"):
        if not (auth := stored_auth(spec, file)):
            return "You were not signed in."
        if await auth.delete_tokens():
            return "Signed out, and the tokens are revoked."
        return "Signed out. The service did not confirm that it revoked the tokens, so they may last until they expire."


class SignIn:
    """One attempt to sign in. The browser comes back to a loopback port or, from another machine, by a paste."""

    def __init__(self, spec: ServerSpec, file: TokenFile) -> None:
        if not spec.url:
            raise BandstandError('Only a server with a "url" has a sign-in. Give a local one its keys under "env".')
        if not spec.takes_sign_in:
            raise BandstandError("Its entry has credentials of its own, in a header or its address: remove them first.")
        self._spec, self._file = spec, file
        self._state = ""
        self._answer: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._runner = web.ServerRunner(web.Server(self._receive, access_log=None), shutdown_timeout=1)

    async def start(self, challenge: Challenge | None = None) -> str:
        """The address for the user's browser. `challenge` is the server's last refusal, which may name more scopes."""
        spec = self._spec
        self._file.sign_ins()  # The SDK would hide what is wrong with the file.
        try:
            listener = socket.create_server(("127.0.0.1", spec.oauth.callback_port))
        except OSError as error:
            raise BandstandError(
                f'Port {spec.oauth.callback_port} cannot be used ({error.strerror}): free it, or set "callbackPort".'
            ) from error
        port = listener.getsockname()[1]
        try:
            await self._runner.setup()
            await web.SockSite(self._runner, listener).start()
            with _explained("The sign-in"):
                self._auth = _auth(spec, self._file)
                redirect = f"http://127.0.0.1:{port}/{{issuer_hash}}/callback"
                if spec.oauth.client_id:
                    self._auth = _auth(spec, self._file, (await self._auth.discover()).authorization_server.issuer)
                    # A client that was made for Claude Code has this address registered.
                    redirect = f"http://localhost:{port}/callback"
                request = await self._auth.start_authorization(challenge, session_id=_SESSION, redirect_uri=redirect)
        except BaseException:
            await self._runner.cleanup()
            listener.close()
            raise
        self._state = request.state
        return request.url

    def paste(self, text: str) -> None:
        """Take the address at which the browser ended. A wrong one leaves the attempt open."""
        address = "".join(text.split()).strip("\"'<>")
        if not self._take(address if "://" in address else f"http://{address}"):
            raise BandstandError("That is not where this sign-in ended: paste the whole address, with its code=.")

    async def finish(self) -> None:
        """Wait for the browser's answer, and store the tokens. Cancelling gives the attempt up."""
        try:
            address = await asyncio.wait_for(self._answer, MINUTES_TO_SIGN_IN * 60)
            with _explained("The sign-in"):
                await self._auth.finish_authorization(address, session_id=_SESSION)
        except TimeoutError:
            raise BandstandError(
                f"The sign-in was not finished in {MINUTES_TO_SIGN_IN} minutes: start again."
            ) from None
        finally:
            await self._runner.cleanup()

    def _take(self, address: str) -> bool:
        # Some services end the address with a fragment, which is no part of their answer.
        address = address.partition("#")[0]
        query = parse_qs(address.partition("?")[2])
        if is_answer := query.get("state") == [self._state] and ("code" in query or "error" in query):
            resolve(self._answer, address)
        return is_answer

    async def _receive(self, request: web.BaseRequest) -> web.Response:
        if not self._take(f"http://127.0.0.1{request.raw_path}"):
            return web.Response(status=404, text="This is not the answer to Bandstand's sign-in.")
        return web.Response(text="You can close this tab. Bandstand shows how the sign-in went.")


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except OAuthError as error:
        raise BandstandError(f"{what} failed. {explain(error)}") from error
    except ValueError as error:
        raise ConfigError(f'{what} failed: {redact(one_line(str(error)))}. Check "oauth" in its entry.') from error


def explain(error: OAuthError) -> str:
    """The SDK's own words are for programmers, so the causes that a user can mend get others."""
    if isinstance(error.__cause__, ConfigError):
        return str(error.__cause__)
    if isinstance(error, PreRegistrationRequiredError):
        return (
            f'{one_line(error.issuer)} lets no client register itself. Register one there for "http://localhost:PORT/'
            'callback", and give its "clientId" and "callbackPort" under "oauth"; or give a token under "headers".'
        )
    if error.reason == "access_denied":
        return "Access was denied in the browser."
    if error.reason == "insecure_server_url":
        return "Tokens are sent only over https, or to this machine: correct its address."
    detail = f" ({error.description})" if error.description else ""
    return redact(one_line(f"{error}{detail}", 600)).rstrip(".") + "."
